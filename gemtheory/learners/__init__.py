"""What fits a model to a draw: our training loop, a loop of the user, or a scikit-learn estimator."""
