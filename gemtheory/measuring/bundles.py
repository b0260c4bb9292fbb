"""A shared test set's losses in a few bundles: far smaller, and still enough for that set's own error."""

import numpy as np

from gemtheory.seeds import derive

TEST_BUNDLES = 128


def bundled_test_set(
    losses: np.ndarray, correct: np.ndarray, groups: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """From values [R, M] to [R, bundles]. Examples of one of the user's `groups` [M] stay in one bundle."""
    order, starts = _bundles(np.arange(losses.shape[1]) if groups is None else groups)
    with np.errstate(all="ignore"):  # diverged runs
        squares = (losses - losses.mean(axis=1, dtype=float, keepdims=True)) ** 2
        values = {"test_losses": losses, "test_squares": squares, "test_correct": correct}
        return {name: _bundled(array, order, starts) for name, array in values.items()}


def _bundled(values: np.ndarray, order: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The result has the same mean and, in expectation, the same standard error of that mean."""
    mean = values.mean(axis=1, dtype=float, keepdims=True)
    sums = np.add.reduceat(values[:, order] - mean, starts, axis=1)
    return (mean + sums * len(starts) / values.shape[1]).astype(np.float32)


def _bundles(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The examples with their groups in a fixed random order, and where each bundle starts in that order."""
    shuffled = derive(0, groups)
    order = shuffled.argsort(kind="stable")
    group_starts = np.append(0, np.flatnonzero(np.diff(shuffled[order])) + 1)
    count = min(len(group_starts), TEST_BUNDLES)
    return order, group_starts[np.arange(count) * len(group_starts) // count]
