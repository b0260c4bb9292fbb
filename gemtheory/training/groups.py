"""A shared test set's losses in a few groups: far smaller, and still enough for that set's own error."""

from functools import cache

import numpy as np

from gemtheory.seeds import derive

TEST_GROUPS = 128


def grouped_test_set(losses: np.ndarray, correct: np.ndarray) -> dict[str, np.ndarray]:
    with np.errstate(all="ignore"):  # diverged runs
        squares = (losses - losses.mean(axis=1, dtype=float, keepdims=True)) ** 2
        return {"test_losses": _grouped(losses), "test_squares": _grouped(squares), "test_correct": _grouped(correct)}


def _grouped(values: np.ndarray) -> np.ndarray:
    """[R, M] to [R, groups], with the same mean and, in expectation, the same standard error of that mean."""
    order, starts = _groups(values.shape[1])
    mean = values.mean(axis=1, dtype=float, keepdims=True)
    sums = np.add.reduceat(values[:, order] - mean, starts, axis=1)
    return (mean + sums * len(starts) / values.shape[1]).astype(np.float32)


@cache
def _groups(size: int) -> tuple[np.ndarray, np.ndarray]:
    count = min(size, TEST_GROUPS)
    return derive(0, np.arange(size)).argsort(), np.arange(count) * size // count
