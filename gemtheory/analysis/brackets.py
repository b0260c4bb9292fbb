"""Bounds on the two terms that trained networks do not identify: B = E Var(Ω(D,θ̂)|θ̂) and C = E(J − K)²."""

from dataclasses import dataclass

import numpy as np

from gemtheory.analysis import estimators
from gemtheory.analysis.estimates import Bracket
from gemtheory.analysis.independent_runs import IndependentRuns, PerRun
from gemtheory.analysis.regression import held_out_residuals
from gemtheory.analysis.uncertainty import Uncertain
from gemtheory.intervals import MIN_VALUES_FOR_VARIANCE

MIN_CHAINS = 10


@dataclass(frozen=True)
class Brackets:
    train_variance: Bracket
    squared_bias: Bracket
    method: str


def bracket_terms(sample: IndependentRuns, squared_gap: Uncertain, alpha: float) -> Brackets:
    """B ≤ the least of several upper limits, among which α/2 is split; C = S − B follows."""
    if not squared_gap.has_interval:
        missing = Bracket(None, None, "bounds need at least 2 independent runs", sample.diverged)
        return Brackets(missing, missing, "")

    # Given one D, the variance between runs says nothing of the variance between training sets.
    use_variance = not sample.conditional and sample.units >= MIN_VALUES_FOR_VARIANCE
    residuals = held_out_residuals(sample) if use_variance else None
    share = alpha / (1 + use_variance + (residuals is not None))

    gap_low = squared_gap.interval(share)[0]
    uppers = {"the mean squared gap": squared_gap.interval(share)[1]}
    if use_variance:
        uppers["Var(Ω(D,θ̂))"] = estimators.train_loss_variance(sample, share).high or 0.0
    if "posterior_train_variance" in sample.runs.columns and use_variance:
        exact = sample.mean(PerRun(sample.runs.columns["posterior_train_variance"]))
        uppers = {"the exact posterior of D given θ̂": exact.interval(share)[1]}
    elif residuals is not None:
        uppers["held-out regression on features of θ̂"] = sample.over_draws(residuals).interval(share)[1]
    best = min(uppers, key=uppers.__getitem__)
    high = max(uppers[best], 0.0)

    low, below = lower_limit(sample, alpha)
    floors, _ = lower_values(sample)
    if floors is None:
        bias_high = squared_gap.interval(alpha)[1]
    elif np.isnan(floors).any():  # the floor is from other runs than B + C, so their errors cannot be paired
        bias_high = squared_gap.interval(alpha / 2)[1] - lower_limit(sample, alpha / 2)[0]
    else:
        bias_high = (squared_gap - sample.mean(PerRun(floors))).interval(alpha)[1]
    bias_high = max(bias_high, 0.0)
    # Only sampling error makes limits cross; they are then swapped, never hidden in a point.
    return Brackets(
        Bracket(min(low, high), max(low, high), diverged=sample.diverged),
        Bracket(min(max(gap_low - high, 0.0), bias_high), bias_high, diverged=sample.diverged),
        f"B is bounded from above by {best}, and from below by {below}.",
    )


def lower_limit(sample: IndependentRuns, alpha: float) -> tuple[float, str]:
    """B's lower limit, and where it comes from."""
    floors, origin = lower_values(sample)
    if floors is None:
        return 0.0, origin
    known = ~np.isnan(floors)
    if not known.all():
        sample = IndependentRuns(sample.runs.select(known), sample.m, sample.population)
    return max(sample.mean(PerRun(floors[known])).interval(alpha)[0], 0.0), origin


def lower_values(sample: IndependentRuns) -> tuple[np.ndarray | None, str]:
    """Per-run values whose mean is at most B, if there are any, and where they come from. NaN marks a run without."""
    columns, repeated = sample.runs.columns, "repeated draws of D for one θ̂"
    if sample.conditional:
        return None, "zero"
    if "posterior_train_variance" in columns:
        return columns["posterior_train_variance"], "the exact posterior of D given θ̂"
    if "chain_variance_floor" in columns:
        floors = columns["chain_variance_floor"]
        if len(np.unique(sample.unit[~np.isnan(floors)])) >= MIN_CHAINS:
            return floors, "Markov chains over D given θ̂"
    if "train_variance_floor" in columns:
        return columns["train_variance_floor"], "symmetry"
    if "twin_train_loss" in columns:
        return (columns["train_loss"] - columns["twin_train_loss"]) ** 2 / 2, repeated
    if "hypothesis" in columns:
        return deviations_within_hypothesis(sample)[0] ** 2, repeated
    return None, "zero"


def deviations_within_hypothesis(sample: IndependentRuns) -> tuple[np.ndarray, np.ndarray]:
    """W less the mean W of other draws that chose the same θ̂, scaled so that its square is unbiased for B.

    Also a mask of the runs whose θ̂ no other draw chose; their deviation is zero.
    """
    train = sample.runs.train_loss
    hypothesis, cell = sample.groups("hypothesis"), sample.groups("hypothesis", "draw")
    # Seeds of one draw are not independent, so the mean is worth fewer runs than went into it.
    siblings = np.bincount(cell)[cell]
    others = np.bincount(hypothesis)[hypothesis] - siblings
    mean = (np.bincount(hypothesis, train)[hypothesis] - np.bincount(cell, train)[cell]) / np.maximum(others, 1)
    effective = others**2 / np.maximum(np.bincount(hypothesis, siblings)[hypothesis] - siblings**2, 1)
    return (train - mean) * np.sqrt(effective / (effective + 1)), others == 0
