"""Pools, folds and groups, against their formulas and against statsmodels."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import gemtheory as gt
from gemtheory.rows import Rows

SYMMETRIC = 10 + np.linspace(-1, 1, 20)  # with no skewness, an interval is Student's


def half_width(ratio):
    return stats.t.ppf(0.975, 19) * SYMMETRIC.std(ddof=1) * np.sqrt(1 / 20 + ratio)


def two_arms(design=None, **options):
    scores = np.r_[np.full(20, 5.0), SYMMETRIC]
    runs = gt.Runs.from_arrays(
        scores, scores, objective=np.repeat(["erm", "new"], 20), draw=[*range(20)] * 2, **options
    )
    return replace(runs, design=replace(runs.design, **design or {}))


@pytest.mark.parametrize(
    ("runs", "of_test", "of_training"),
    [
        (two_arms(folds=10), 1 / 9, 9),
        (two_arms(test_share=0.2), 1 / 4, 4),
        (two_arms({"sampling": "resplit", "n": 75, "test_size": 25, "pool_size": 100}), 1 / 3, 3),
        (two_arms({"sampling": "resplit", "n": 100, "test_size": 20, "pool_size": 1000}), 1 / 9, 1 / 9),
    ],
)
def test_resplits_get_the_corrected_variance(runs, of_test, of_training):
    assert gt.compare(runs)["new", "test_loss"].difference.high == pytest.approx(5 + half_width(of_test))
    assert gt.estimate(runs["new"], "train_loss").high == pytest.approx(10 + half_width(of_training))


def test_a_pools_error_counts_in_an_estimate_and_not_in_a_comparison():
    runs = two_arms({"sampling": "pool", "n": 50, "pool_size": 200})
    assert gt.estimate(runs["new"], "test_loss").high == pytest.approx(10 + half_width(1 / 3))
    assert gt.decompose(runs["new"]).var_train_loss.value == pytest.approx(SYMMETRIC.var(ddof=1) / 0.75)
    comparison = gt.compare(runs)
    assert comparison["new", "test_loss"].difference.high == pytest.approx(5 + half_width(0))
    assert "about this data set" in " ".join(comparison.setting.cautions)
    assert gt.plan(runs["new"], 0.01, metric="test_loss").needs[0].advice.startswith("a larger pool")
    grouped = two_arms({"sampling": "pool", "n": 50, "pool_size": 200, "train_groups": 5, "pool_groups": 10})
    assert gt.estimate(grouped["new"], "test_loss").high == pytest.approx(10 + half_width(1))


def test_variance_from_seeds_is_not_scaled_up_for_a_pool():
    train = np.tile(SYMMETRIC, 8)
    runs = gt.Runs.from_arrays(train, train, draw=np.arange(8).repeat(20))
    pooled = replace(runs, design=replace(runs.design, sampling="pool", n=50, pool_size=100))
    assert gt.decompose(pooled).var_train_loss.value == pytest.approx(gt.decompose(runs).var_train_loss.value)


@pytest.mark.parametrize("shared", [True, False])
def test_copies_of_an_example_in_its_group_add_nothing(shared):
    rng = np.random.default_rng(0)
    train, test, order = rng.gamma(4, 0.1, 12), rng.gamma(2, 0.5, (12, 15)) + rng.gamma(2, 1, 15), rng.permutation(60)
    labels = {"draw": np.arange(6).repeat(2), "seed": [0, 1] * 6}
    groups = np.array([f"patient {index // 4}" for index in order])
    copied = gt.Runs.from_arrays(train, test.repeat(4, axis=1)[:, order], shared, groups=groups, **labels)
    alone = gt.Runs.from_arrays(train, test, shared, **labels)
    for name in ("gamma", "test_variance", "squared_gap"):
        assert vars(getattr(gt.decompose(copied), name)) == pytest.approx(vars(getattr(gt.decompose(alone), name)))
    if shared:
        assert vars(gt.split_variance(copied).seed) == pytest.approx(vars(gt.split_variance(alone).seed))


def test_unequal_groups_are_close_to_the_cluster_robust_variance():
    rng = np.random.default_rng(0)
    groups = np.sort(rng.integers(80, size=600))
    test = rng.normal(size=80)[groups] + rng.normal(size=600)
    fitted = sm.OLS(test, np.ones(600)).fit(cov_type="cluster", cov_kwds={"groups": groups})
    found = gt.decompose(gt.Runs.from_arrays([0], [test], groups=groups)).test_variance.value
    assert found == pytest.approx(fitted.bse[0] ** 2, rel=0.01)


def test_curves_of_grouped_examples_do_not_take_them_for_independent():
    runs = gt.Runs.from_arrays(np.zeros(3), np.eye(3, 4), groups=[0, 0, 1, 1])
    with_curves = {**runs.arrays, "curve_scores": Rows.holding(np.ones((3, 1, 6)))}
    runs = replace(runs, arrays=with_curves, design=replace(runs.design, epochs=(1,)))
    assert gt.decompose(runs.at(1)).test_variance.value is None


def test_folds_of_unequal_size_with_groups():
    rows, groups = [[1.0, 1, 3, 3], [2.0, 6, 6, 2, 4, 4]], [[0, 0, 1, 1], [2, 3, 3, 2, 4, 4]]
    runs = gt.Runs.from_arrays([0, 0], rows, groups=groups, folds=2)
    spreads = [4 * stats.sem([1, 3]) ** 2, 6 * stats.sem([2, 6, 4]) ** 2]
    assert gt.decompose(runs, m=10).test_variance.value == pytest.approx(np.mean(spreads) / 10)
