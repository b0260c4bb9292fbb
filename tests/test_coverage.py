"""Quick versions of the calibration study. 300 studies have a standard error of 1.3 points."""

import numpy as np
import pytest

import gemtheory as gt
from gemtheory.analysis import estimators
from gemtheory.analysis.independent_runs import IndependentRuns, PerRun
from gemtheory.oracles import EXAMPLES

STUDIES, LEAST = 300, 0.91
DESIGNS = {"independent": {"test_size": 8}, "shared": {"shared_test": True, "test_size": 200}, "nested": {"seeds": 5}}


def coverage(name, design, draws=30, terms=("gamma",)):
    oracle = EXAMPLES[name]
    exact, results = oracle.exact(), (oracle.run(draws, root_seed=seed, **DESIGNS[design]) for seed in range(STUDIES))
    results = [gt.decompose(runs, oracle.m) for runs in results]
    return min(np.mean([getattr(result, term).covers(getattr(exact, term)) for result in results]) for term in terms)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("name", ["G1", "F2"])
def test_coverage(name, design):
    terms = ("gamma", "var_train_loss", "proxy", "proxy_error", "squared_gap", "train_variance", "squared_bias")
    assert coverage(name, design, terms=terms) >= LEAST


def test_coverage_when_a_small_shared_test_set_dominates():
    assert coverage("G1", "shared", draws=200) >= LEAST


@pytest.mark.parametrize("design", DESIGNS)
def test_coverage_of_paired_differences(design):
    pair = {"erm": EXAMPLES["F1"], "gem": EXAMPLES["F2"]}
    truth, covered = pair["gem"].exact().gamma - pair["erm"].exact().gamma, 0
    for seed in range(STUDIES):
        runs = gt.Runs.concatenate({name: one.run(30, root_seed=seed, **DESIGNS[design]) for name, one in pair.items()})
        covered += gt.difference(runs, "gem", "gamma", m=3).covers(truth)
    assert covered / STUDIES >= LEAST


def test_coverage_of_two_draws_that_vary_more_than_their_shared_test_set():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        # The draws give 90% of the mean's variance. Satterthwaite's interval alone covers 87% here.
        losses = 50 + rng.normal(0, np.sqrt(0.9 * 2), (2, 1)) + rng.normal(0, np.sqrt(0.1 * 100), 100)
        covered.append(gt.estimate(gt.Runs.from_arrays(np.zeros(2), losses, True), "test_loss").covers(50))
    assert 0.93 < np.mean(covered) < 0.98


def test_coverage_fails_without_the_correction_for_test_size(monkeypatch):
    monkeypatch.setattr(estimators, "_square", lambda sample, difference, m: PerRun(difference**2, 2 * difference))
    assert coverage("G1", "independent") < 0.85


def test_theorem_check_fails_without_the_correction_for_evaluation_size(monkeypatch):
    runs = EXAMPLES["G1"].run(20_000, test_size=400)
    assert gt.check_theorem(runs, 20, margin=0.025).verdict == "holds"
    monkeypatch.setattr(estimators, "_square", lambda sample, difference, m: PerRun(difference**2, 2 * difference))
    assert gt.check_theorem(runs, 20, margin=0.025).verdict == "violated"


def test_coverage_fails_without_the_shared_test_sets_error(monkeypatch):
    monkeypatch.setattr(
        IndependentRuns, "_influence", lambda self, statistics, _: (np.zeros((len(statistics), self.units, 2)), 0)
    )
    assert coverage("G1", "shared", draws=100) < 0.8


def test_coverage_fails_when_seeds_count_as_draws(monkeypatch):
    monkeypatch.setattr(IndependentRuns, "groups", lambda self, *names: np.arange(len(self.runs)))
    assert coverage("G1", "nested") < 0.8
