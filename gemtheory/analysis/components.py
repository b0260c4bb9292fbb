"""Where the variance of the gap comes from: data, initialisation, batch order or the test sample."""

from dataclasses import dataclass

import numpy as np

from gemtheory.analysis import estimators
from gemtheory.analysis.estimates import Estimate, Result
from gemtheory.analysis.independent_runs import IndependentRuns, draw_columns
from gemtheory.analysis.noise import noise_blocks
from gemtheory.analysis.setting import Setting
from gemtheory.analysis.uncertainty import Uncertain, alpha_of, two_way_table
from gemtheory.errors import InputError
from gemtheory.runs import Runs
from gemtheory.tables import Table

LABELS = {
    "data": "training set",
    "seed": "seed (initialisation and batch order)",
    "initialisation": "  initialisation",
    "batch_order": "  batch order, dropout and augmentation",
    "test_sample": "test sample",
}


@dataclass(frozen=True, repr=False)
class VarianceSplit(Result):
    """The variance of the gap = data + seed + test sample, and seed = initialisation + batch order.

    Attributes
    ----------
    data, seed, test_sample
        The variance from drawing the training set, from training on it, and from drawing the test set.
    initialisation, batch_order
        The two parts of `seed`. They need a study with at least two `orders`.
    setting
        The objective, the runs and the confidence level that this rests on.
    """

    data: Estimate
    seed: Estimate
    initialisation: Estimate
    batch_order: Estimate
    test_sample: Estimate
    setting: Setting

    def table(self) -> Table:
        return Table(
            f"Variance of the gap for {self.setting.objective}, by source",
            ["source", "variance", f"{100 * self.setting.level:g}% interval"],
            [[label, *getattr(self, name).cells()] for name, label in LABELS.items()],
            [*self.setting.notes(), *self.reasons()],
        )


def split_variance(runs: Runs, m: int | None = None, level: float = 0.95) -> VarianceSplit:
    """A nested analysis of variance: batch orders within seeds within draws. Draws that lack a run are left out.

    Parameters
    ----------
    runs
        One objective's runs, as in `runs["erm"]`. The study needs at least two `seeds`.
    m
        The size of the test sets that Γ is for; by default the runs' own.
    level
        The confidence level.

    Returns
    -------
    VarianceSplit
        The variance of the gap, by its source.
    """
    alpha, whole = alpha_of(level), IndependentRuns(runs, m, population=False)
    if whole.conditional:
        raise InputError("splitting the variance needs several training sets, and these runs share one")
    setting = whole.setting(level)
    seeds, orders = (len(np.unique(runs.columns[name])) for name in ("seed", "order"))
    if seeds < 2:
        raise InputError("splitting the variance needs at least 2 seeds in each draw; set the study's seeds")
    complete = np.flatnonzero(whole.unit_sizes[whole.unit] == seeds * orders)
    if whole.obstacle or len(complete) < 2 * seeds * orders:
        none = whole.unavailable(whole.obstacle or f"fewer than 2 draws have all of their {seeds * orders} runs")
        return VarianceSplit(none, none, none, none, none, setting)

    in_order = complete[np.argsort(whole.groups(*draw_columns(runs), "seed", "order")[complete])]
    sample = IndependentRuns(whole.runs.select(in_order), m, population=False)
    gaps = (sample.runs.test_loss - sample.runs.train_loss).reshape(-1, seeds, orders)
    data, initialisation, batch_order = _components(sample, gaps)
    diverged, needs_orders = whole.diverged, whole.unavailable("this split needs the study's orders to be at least 2")
    if sample.spread is None:
        test_sample = whole.unavailable("without each test example's loss, the test sample's part stays in the others")
    else:
        test_sample = sample.mean(estimators.testing_variance(sample)).estimate(alpha, diverged, floor=0)
    return VarianceSplit(
        data=estimators.variance_estimate(data, gaps.mean(axis=(1, 2)), alpha, diverged),
        seed=(initialisation + batch_order).estimate(alpha, diverged, floor=0),
        initialisation=initialisation.estimate(alpha, diverged, floor=0) if orders > 1 else needs_orders,
        batch_order=batch_order.estimate(alpha, diverged, floor=0) if orders > 1 else needs_orders,
        test_sample=test_sample,
        setting=setting,
    )


def _components(sample: IndependentRuns, gaps: np.ndarray) -> list[Uncertain]:
    """Test noise adds to every sum of squares, and the same sums over single examples' losses measure by how much."""
    per_draw = _products(gaps[..., None], gaps[..., None])[..., 0]
    tables = None
    if sample.runs.has_example_losses:
        noise = np.zeros((0, 0))
        for rows, block in noise_blocks(sample.runs, shared=sample.shared_test):
            noise = noise if noise.size else np.empty((gaps.size, block.shape[1]))
            noise[rows] = block
        width, nested = noise.shape[1], noise.reshape(*gaps.shape, -1)
        per_draw = per_draw - _products(nested, nested).sum(axis=2)
        if sample.shared_test:
            tables = 2 * np.sqrt(width * (width - 1)) * _products(gaps[..., None], nested)
    components = [sample.over_draws(values, "term") for values in per_draw]
    if tables is None:
        return components
    return [one.on_shared_test_set(two_way_table(table)) for one, table in zip(components, tables, strict=True)]


def _products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each draw's unbiased covariance components [3, draws, M] of two arrays [draws, seeds, orders, M]."""
    draws, seeds, orders = left.shape[:3]

    def covariance(a: np.ndarray, b: np.ndarray, axis: int) -> np.ndarray:
        products = (a - a.mean(axis, keepdims=True)) * (b - b.mean(axis, keepdims=True))
        return products.sum(axis) / max(a.shape[axis] - 1, 1)

    of_orders = covariance(left, right, axis=2).mean(axis=1)
    left, right = left.mean(axis=2), right.mean(axis=2)
    of_seeds = covariance(left, right, axis=1)
    left, right = left.mean(axis=1), right.mean(axis=1)
    of_draws = (left - left.mean(axis=0)) * (right - right.mean(axis=0)) * draws / (draws - 1)
    return np.stack([of_draws - of_seeds / seeds, of_seeds - of_orders / orders, of_orders])
