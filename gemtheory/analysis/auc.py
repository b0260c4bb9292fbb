"""The area under the ROC curve of a task with two classes, and each test example's part in it."""

from dataclasses import replace

import numpy as np

from gemtheory.analysis.noise import sizes_of_test_sets
from gemtheory.rows import Rows
from gemtheory.runs import Runs


def has_auc(runs: Runs) -> bool:
    if "auc" in runs.columns:
        return True
    return len(runs.design.classes) == 2 and {"test_outputs", "test_labels"} <= runs.arrays.keys()


def with_auc(runs: Runs) -> Runs:
    """With a column "auc" and an array of that name, which stands to it as test losses do to their mean."""
    if "auc" in runs.columns:
        return runs
    labels, sizes = np.asarray(runs.arrays["test_labels"]), sizes_of_test_sets(runs)
    areas, influence = np.zeros(len(runs)), np.zeros(labels.shape, np.float32)
    for rows, outputs in runs.arrays["test_outputs"].blocks():
        outputs = outputs.reshape(len(rows), labels.shape[1], -1).astype(float)
        with np.errstate(invalid="ignore"):  # padding
            scores = outputs[..., 1] - outputs[..., 0] if outputs.shape[2] == 2 else outputs[..., 0]
        for row, score, size in zip(rows, scores, sizes[rows], strict=True):
            areas[row], influence[row, :size] = _area(score[:size], labels[row, :size] == 1)
    return replace(runs.with_columns(auc=areas), arrays={**runs.arrays, "auc": Rows.holding(influence)})


def _area(scores: np.ndarray, positive: np.ndarray) -> tuple[float, np.ndarray]:
    """The AUC, with ties counting half, and DeLong's influence of each example. NaN if a class is absent."""
    if positive.all() or not positive.any():
        return np.nan, np.zeros(len(scores))
    ranked_right = np.empty(len(scores))  # the share of the other class that an example is on the right side of
    ranked_right[positive] = _share_below(scores[positive], scores[~positive])
    ranked_right[~positive] = 1 - _share_below(scores[~positive], scores[positive])
    area = float(ranked_right[positive].mean())
    return area, (ranked_right - area) / np.where(positive, positive.mean(), 1 - positive.mean())


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    ordered = np.sort(others)
    return (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / (2 * len(others))
