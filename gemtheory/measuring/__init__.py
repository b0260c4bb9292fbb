"""From the outputs of fitted models to per-example scores, in the same way for every kind of learner."""
