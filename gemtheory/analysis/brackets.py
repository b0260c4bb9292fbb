"""Bounds on the two terms that trained networks do not identify: B = E Var(Ω(D,θ̂)|θ̂) and C = E(J − K)²."""

from dataclasses import dataclass

import numpy as np

from gemtheory.analysis import estimators
from gemtheory.analysis.estimates import Bracket
from gemtheory.analysis.evidence import Evidence, PerRun
from gemtheory.analysis.uncertainty import Uncertain
from gemtheory.intervals import MIN_VALUES_FOR_VARIANCE

MIN_UNITS_FOR_REGRESSION = 40
MAX_SHARE_FOR_REGRESSION = 0.1
MAX_FEATURES = 64
RIDGE_PENALTIES = np.logspace(-3, 2, 6)


@dataclass(frozen=True)
class Brackets:
    train_variance: Bracket
    squared_bias: Bracket
    method: str


def bracket_terms(evidence: Evidence, squared_gap: Uncertain, alpha: float) -> Brackets:
    """B ≤ the least of several upper limits, among which α/2 is split; C = S − B follows."""
    if not squared_gap.has_interval:
        missing = Bracket(None, None, "bounds need at least 2 independent runs", evidence.diverged)
        return Brackets(missing, missing, "")

    # Given one D, the variance between runs says nothing of the variance between training sets.
    use_variance = not evidence.conditional and evidence.units >= MIN_VALUES_FOR_VARIANCE
    residuals = _held_out_residuals(evidence) if use_variance else None
    floors = None if evidence.conditional else lower_values(evidence)
    share = alpha / (1 + use_variance + (residuals is not None))

    gap_low = squared_gap.interval(share)[0]
    uppers = {"the mean squared gap": squared_gap.interval(share)[1]}
    if use_variance:
        uppers["Var(Ω(D,θ̂))"] = estimators.train_loss_variance(evidence, share).high or 0.0
    if residuals is not None:
        uppers["held-out regression on features of θ̂"] = evidence.over_draws(residuals).interval(share)[1]
    best = min(uppers, key=uppers.__getitem__)
    high = max(uppers[best], 0.0)

    low, bias_high, below = 0.0, squared_gap.interval(alpha)[1], "zero"
    if floors is not None:
        floor = evidence.mean(PerRun(floors))
        low, bias_high = max(floor.interval(alpha)[0], 0.0), (squared_gap - floor).interval(alpha)[1]
        below = "symmetry" if "train_variance_floor" in evidence.runs.columns else "repeated draws of D for one θ̂"
    bias_high = max(bias_high, 0.0)
    # Only sampling error makes limits cross; they are then swapped, never hidden in a point.
    return Brackets(
        Bracket(min(low, high), max(low, high), diverged=evidence.diverged),
        Bracket(min(max(gap_low - high, 0.0), bias_high), bias_high, diverged=evidence.diverged),
        f"B is bounded from above by {best}, and from below by {below}.",
    )


def lower_values(evidence: Evidence) -> np.ndarray | None:
    """Per-run values whose mean is at most B, if the runs have any."""
    columns = evidence.runs.columns
    if "train_variance_floor" in columns:
        return columns["train_variance_floor"]
    if "twin_train_loss" in columns:
        return (columns["train_loss"] - columns["twin_train_loss"]) ** 2 / 2
    if "hypothesis" in columns:
        return deviations_within_hypothesis(evidence)[0] ** 2
    return None


def deviations_within_hypothesis(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """W less the mean W of other draws that chose the same θ̂, scaled so that its square is unbiased for B.

    Also a mask of the runs whose θ̂ no other draw chose; their deviation is zero.
    """
    train = evidence.runs.train_loss
    hypothesis, cell = evidence.groups("hypothesis"), evidence.groups("hypothesis", "draw")
    # Seeds of one draw are not independent, so the mean is worth fewer runs than went into it.
    siblings = np.bincount(cell)[cell]
    others = np.bincount(hypothesis)[hypothesis] - siblings
    mean = (np.bincount(hypothesis, train)[hypothesis] - np.bincount(cell, train)[cell]) / np.maximum(others, 1)
    effective = others**2 / np.maximum(np.bincount(hypothesis, siblings)[hypothesis] - siblings**2, 1)
    return (train - mean) * np.sqrt(effective / (effective + 1)), others == 0


def _held_out_residuals(evidence: Evidence) -> np.ndarray | None:
    """Each held-out unit's squared error in a ridge regression of W on features of θ̂, fitted on the other units."""
    if evidence.units < MIN_UNITS_FOR_REGRESSION or evidence.spread is None:
        return None
    if evidence.overlap.train_share > MAX_SHARE_FOR_REGRESSION or evidence.design.sampling == "resplit":
        return None  # the held-out draws would share much of their data with the others
    features, train, fitted = _features(evidence), evidence.runs.train_loss, evidence.unit % 2 == 0
    scale = features[fitted].std(axis=0)
    features = (features - features[fitted].mean(axis=0)) / np.where(scale > 0, scale, np.inf)
    target = train - train[fitted].mean()

    u, singular, vt = np.linalg.svd(features[fitted], full_matrices=False)
    projected = u.T @ target[fitted]
    shrinkages = singular**2 / (singular**2 + fitted.sum() * RIDGE_PENALTIES[:, None])
    leverages = shrinkages @ (u**2).T + 1 / fitted.sum()
    leave_one_out = ((target[fitted] - (shrinkages * projected) @ u.T) / (1 - leverages)) ** 2
    penalty = fitted.sum() * RIDGE_PENALTIES[leave_one_out.mean(axis=1).argmin()]
    coefficients = vt.T @ (singular / (singular**2 + penalty) * projected)
    return evidence.unit_means((target - features @ coefficients) ** 2)[1::2]


def _features(evidence: Evidence) -> np.ndarray:
    """Functions of θ̂ and of test data, which is independent of D. Never of D, the seed or the training curve."""
    runs = evidence.runs
    features = [
        runs.columns[name] for name in ("test_loss", "test_loss_spread", "test_accuracy") if name in runs.columns
    ]
    if "features" in runs.arrays:
        stored = np.asarray(runs.arrays["features"], float)
        features.append(stored[:, :: -(-stored.shape[1] // MAX_FEATURES)])
    if "hypothesis" in runs.columns:
        hypothesis = evidence.groups("hypothesis")
        features.append(hypothesis[:, None] == np.argsort(-np.bincount(hypothesis))[:MAX_FEATURES])
    return np.nan_to_num(np.column_stack(features), posinf=0, neginf=0)
