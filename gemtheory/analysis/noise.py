"""How far a run's mean test score would move with another test set, example by example or group by group."""

from collections.abc import Iterator

import numpy as np

from gemtheory.runs import Runs


def has_groups(runs: Runs) -> bool:
    return bool(runs.design.test_groups) or "test_groups" in runs.arrays


def sizes_of_test_sets(runs: Runs) -> np.ndarray:
    """Each run's number of test examples. Where folds differ in size, per-example arrays are padded to the largest."""
    return runs.columns.get("test_size", np.full(len(runs), runs.design.test_size or 0))


def noise_blocks(runs: Runs, of: str = "test_losses", shared: bool = False) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Row numbers, and the `noise` of those runs' array `of`."""
    is_bundled = "test_squares" in runs.arrays
    groups = None if is_bundled or "test_groups" not in runs.arrays else np.asarray(runs.arrays["test_groups"])
    for rows, block in runs.arrays[of].blocks():
        sizes = None if is_bundled or "test_size" not in runs.columns else runs.columns["test_size"][rows]
        yield rows, noise(block, None if groups is None else groups[rows], sizes, shared)


def noise(
    values: np.ndarray, groups: np.ndarray | None = None, sizes: np.ndarray | None = None, shared: bool = False
) -> np.ndarray:
    """Each independent part's contribution to the error of a row's mean, scaled so that its squares add up to the
    mean's estimated variance.

    `values` and `groups` are [R, M], and `sizes` [R] says how many of each row's entries count. The result has a
    column for each example, or if the rows are `shared` for each group. Rows with fewer parts are padded with zeros.
    """
    count = values.shape[1]
    if groups is None and sizes is None:
        deviations = values - values.mean(axis=1, dtype=float, keepdims=True)
        deviations /= np.sqrt(count * max(count - 1, 1))
        return deviations
    result, parts = np.zeros(values.shape), count
    for row, size in enumerate([count] * len(values) if sizes is None else sizes.astype(int).tolist()):
        group = np.arange(size) if groups is None else np.unique(groups[row, :size], return_inverse=True)[1]
        sums = np.bincount(group, values[row, :size] - values[row, :size].mean(dtype=float))
        # A large group pulls the mean towards itself, so its deviation is scaled up (Bell and McCaffrey's correction).
        parts = len(sums)
        result[row, :parts] = sums / np.sqrt(size * np.maximum(size - np.bincount(group), 1))
    return result[:, :parts] if shared else result


def spread_of_test_losses(runs: Runs) -> np.ndarray | None:
    """s², such that s²/M is the variance of a run's mean of M test losses; None if the runs do not tell it."""
    if not has_groups(runs):
        return runs.columns.get("test_loss_spread")
    if "test_losses" not in runs.arrays or not runs.arrays.keys() & {"test_groups", "test_squares"}:
        return None
    variances = np.zeros(len(runs))
    for rows, block in noise_blocks(runs):
        variances[rows] = np.einsum("rj,rj->r", block, block)
    return variances * sizes_of_test_sets(runs)
