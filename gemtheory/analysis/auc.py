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
        present = np.arange(labels.shape[1]) < sizes[rows, None]
        areas[rows], influence[rows] = _areas(scores, present & (labels[rows] == 1), present & (labels[rows] != 1))
    return replace(runs.with_columns(auc=areas), arrays={**runs.arrays, "auc": Rows.holding(influence)})


def _areas(scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's AUC, with ties counting half, and DeLong's influence of each example. NaN if a class is absent."""
    order = scores.argsort(axis=1)
    scores, positive, negative = (np.take_along_axis(values, order, axis=1) for values in (scores, positive, negative))
    positives, negatives = positive.sum(axis=1, keepdims=True), negative.sum(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        # The share of the other class that an example is on the right side of.
        ranked_right = np.where(
            positive, _below(scores, negative) / negatives, 1 - _below(scores, positive) / positives
        )
        areas = np.where(positive, ranked_right, 0).sum(axis=1, keepdims=True) / positives
        in_order = (ranked_right - areas) * (positives + negatives) / np.where(positive, positives, negatives)
    influence = np.zeros(scores.shape)
    np.put_along_axis(influence, order, np.where((positive | negative) & ~np.isnan(areas), in_order, 0), axis=1)
    return areas[:, 0], influence


def _below(ordered: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """For each of a row's sorted scores, how many of the `counted` ones are lower, plus half of those that tie."""
    up_to = counted.cumsum(axis=1)
    starts_a_tie = np.ones(ordered.shape, bool)
    starts_a_tie[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    ends_a_tie = np.roll(starts_a_tie, -1, axis=1)
    lower = np.maximum.accumulate(np.where(starts_a_tie, up_to - counted, 0), axis=1)
    not_higher = np.minimum.accumulate(np.where(ends_a_tie, up_to, ordered.shape[1])[:, ::-1], axis=1)[:, ::-1]
    return (lower + not_higher) / 2
