"""The names of what a run holds."""

import numpy as np

FINISHED, DIVERGED = "finished", "diverged"
UNNAMED = "runs"
IDENTITY = ("objective", "draw", "seed", "order")
LOSSES_AND_ACCURACIES = ("train_loss", "test_loss", "train_accuracy", "test_accuracy")
# One measurement of a network on D and T. Curves, shifts and metrics hold the same numbers, in this order.
SCORES = (*LOSSES_AND_ACCURACIES, "train_loss_spread", "test_loss_spread")
# Curves and shifts keep sums over bundles of test examples in place of every example's loss.
GROUPED = ("test_losses", "test_squares", "test_correct")
TRAIN_LOSSES_KEPT = 128


def mean_and_spread(losses: np.ndarray) -> np.ndarray:
    """The mean and unbiased variance of each row of `losses` [R, M], as [R, 2]."""
    with np.errstate(all="ignore"):  # diverged runs
        mean = losses.mean(axis=1, dtype=float)
        deviations = losses - mean[:, None]
        return np.stack([mean, np.einsum("rj,rj->r", deviations, deviations) / max(losses.shape[1] - 1, 1)], axis=1)
