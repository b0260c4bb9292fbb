"""An upper bound on B: no function of θ̂ predicts the training loss W with a mean squared error below it."""

from typing import NamedTuple

import numpy as np
from scipy.special import entr, softmax

from gemtheory.analysis.independent_runs import IndependentRuns

MIN_UNITS = 40
MAX_TRAIN_SHARE = 0.1
MAX_FEATURES = 64
MAX_PRODUCTS = 1000
RUNS_PER_PRODUCT = 2
PENALTIES = np.logspace(-6, 2, 9)


class Prediction(NamedTuple):
    values: np.ndarray  # for every run
    leave_one_out_error: float  # on the fitted runs


def held_out_residuals(sample: IndependentRuns) -> np.ndarray | None:
    """Each held-out unit's squared error in a ridge regression of W on features of θ̂, fitted on the other units.

    With enough runs the regression may also use the features' products. The fitted units alone decide that.
    """
    if sample.units < MIN_UNITS or sample.spread is None:
        return None
    if sample.overlap.train_share > MAX_TRAIN_SHARE or sample.design.sampling == "resplit":
        return None  # the held-out draws would share much of their data with the others
    train, fitted = sample.runs.train_loss, sample.unit % 2 == 0
    features = _standardised(_features(sample), fitted)
    candidates = [features]
    first, second = np.triu_indices(features.shape[1])
    if len(first) <= min(MAX_PRODUCTS, sample.units / 2 / RUNS_PER_PRODUCT):
        # A product would magnify a run that lies far from the fitted ones.
        inside = features.clip(features[fitted].min(axis=0), features[fitted].max(axis=0))
        candidates.append(np.hstack([features, _standardised(inside[:, first] * inside[:, second], fitted)]))
    best = min((_ridge(one, train, fitted) for one in candidates), key=lambda one: one.leave_one_out_error)
    return sample.unit_means((train - best.values) ** 2)[1::2]


def _standardised(features: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    scale = features[fitted].std(axis=0)
    return (features - features[fitted].mean(axis=0)) / np.where(scale > 0, scale, np.inf)


def _ridge(features: np.ndarray, target: np.ndarray, fitted: np.ndarray) -> Prediction:
    """With the penalty whose leave-one-out error is least."""
    known, mean = features[fitted], target[fitted].mean()
    centred = target[fitted] - mean
    eigenvalues, axes = np.linalg.eigh(known.T @ known)
    rotated = known @ axes
    inverses = 1 / (eigenvalues[:, None] + len(known) * PENALTIES)
    coefficients = inverses * (centred @ rotated)[:, None]
    leverages = rotated**2 @ inverses + 1 / len(known)
    errors = np.mean(((centred[:, None] - rotated @ coefficients) / (1 - leverages)) ** 2, axis=0)
    return Prediction(mean + features @ (axes @ coefficients[:, errors.argmin()]), float(errors.min()))


def _features(sample: IndependentRuns) -> np.ndarray:
    """Functions of θ̂ and of test data, which is independent of D. Never of D, the seed or the training curve."""
    runs = sample.runs
    features = [
        runs.columns[name] for name in ("test_loss", "test_loss_spread", "test_accuracy") if name in runs.columns
    ]
    if "test_outputs" in runs.arrays and "test_labels" in runs.arrays:
        features.append(runs.arrays["test_outputs"].map(_confidence))
    if "features" in runs.arrays:
        stored = np.asarray(runs.arrays["features"], float)
        features.append(stored[:, :: -(-stored.shape[1] // MAX_FEATURES)])
    if "hypothesis" in runs.columns:
        hypothesis = sample.groups("hypothesis")
        features.append(hypothesis[:, None] == np.argsort(-np.bincount(hypothesis))[:MAX_FEATURES])
    return np.nan_to_num(np.column_stack(features), posinf=0, neginf=0)


def _confidence(logits: np.ndarray) -> np.ndarray:
    """From test logits [R, M, classes], each run's mean entropy. A network that fitted D closely is sure of itself."""
    if logits.shape[2] == 1:
        logits = np.concatenate([np.zeros_like(logits), logits], axis=2)
    with np.errstate(invalid="ignore"):  # an estimator may rule a class out with a logit of −∞
        return entr(softmax(logits, axis=2)).sum(axis=2).mean(axis=1, dtype=float)
