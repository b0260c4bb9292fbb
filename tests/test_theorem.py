from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import run, study

import gemtheory as gt
from gemtheory.oracles import EXAMPLES


def fitted(name, draws=2000, **options):
    oracle = EXAMPLES[name]
    return oracle.run(draws, test_size=20 * oracle.m, **options), oracle.m


@pytest.mark.parametrize("name", ["G1", "G2", "O1", "F1", "F2"])
def test_clean_oracles_hold(name):
    assert gt.check_theorem(*fitted(name)).verdict == "holds"


@pytest.mark.parametrize(
    ("name", "control", "discrepancy"),
    [
        ("G1", "overlap", -0.52),
        ("G1", "duplicates", 0.5),
        ("G1", "drop A", 1.0),
        ("G1", "drop B", 0.76),
        ("F1", "drop C", 0.4655),
    ],
)
def test_controls_are_violated_by_the_expected_amount(name, control, discrepancy):
    check = gt.check_theorem(*fitted(name, 4000), control=control)
    assert check.verdict == "violated" and check.test.discrepancy.value == pytest.approx(discrepancy, abs=0.1)


def test_a_contaminated_test_set_is_caught_by_clean_evaluation_data():
    rng = np.random.default_rng(0)
    train, test, clean = (rng.normal(size=(3000, size)) for size in (20, 20, 200))
    mean = train.mean(1, keepdims=True)

    def runs(examples):
        return gt.Runs.from_arrays(((train - mean) ** 2).mean(1), (examples - mean) ** 2)

    assert gt.check_theorem(runs(test), evaluation=runs(clean)).verdict == "holds"
    assert (
        gt.check_theorem(runs(np.hstack([train[:, :10], test[:, :10]])), evaluation=runs(clean)).verdict == "violated"
    )
    with pytest.raises(gt.InputError, match="200 evaluation"):  # at M = m the two sides would be one statistic
        gt.check_theorem(runs(test), evaluation=runs(test))


def test_few_runs_are_inconclusive_and_the_stated_number_decides():
    check = gt.check_theorem(*fitted("G1", 60))
    assert check.verdict == "inconclusive" and "would decide" in str(check)
    verdicts = [
        gt.check_theorem(*fitted("G1", check.test.draws_needed, root_seed=seed)).verdict for seed in range(1, 21)
    ]
    assert verdicts.count("holds") >= 12 and "violated" not in verdicts


def test_a_small_shared_test_set_cannot_decide():
    verdicts = [gt.check_theorem(*fitted("G1", 1000, shared_test=True, root_seed=seed)) for seed in range(10)]
    assert {check.verdict for check in verdicts} == {"inconclusive"} and "more test data" in str(verdicts[0])


def test_equation_6_within_each_hypothesis():
    runs, m = fitted("F2", 10_000)
    assert [check.verdict for check in gt.check_conditional(runs, m).values()] == ["holds"] * 3
    assert [check.verdict for check in gt.check_conditional(runs, m, control="drop A").values()] == ["violated"] * 3


@pytest.mark.parametrize(
    ("name", "verdict"), [("G1", "equality"), ("O1", "equality"), ("F1", "strictly"), ("F2", "strictly")]
)
def test_proposition_1_is_strict_or_equal(name, verdict):
    assert verdict in gt.check_proposition(EXAMPLES[name].run(10_000, root_seed=3)).verdict


def test_proposition_1_can_be_violated_and_confusing_b_with_v_is_caught():
    oracle = EXAMPLES["F2"]
    runs, exact = oracle.run(20_000), oracle.exact()
    confused = runs.with_columns(hypothesis=np.zeros(len(runs)))
    assert gt.check_proposition(confused, exact=exact).against_exact["train_variance"].verdict == "violated"
    assert gt.check_proposition(runs, exact=exact).against_exact["train_variance"].verdict == "holds"
    impossible = runs.with_columns(twin_train_loss=runs.train_loss + 1)
    assert gt.check_proposition(impossible).verdict == "violated"


def test_regression_tightens_the_upper_bound_when_weights_determine_the_loss():
    oracle = gt.oracles.GaussianMean(n=10, m=10, mu=5, shrinkage=0.3)
    runs, exact = oracle.run(2000), oracle.exact()
    runs = replace(runs, columns={name: values for name, values in runs.columns.items() if name != "twin_train_loss"})
    result = gt.decompose(runs)
    assert exact.train_variance < result.train_variance.high < 1.5 * exact.train_variance < exact.var_train_loss / 5
    assert isinstance(gt.check_proposition(runs).train_variance, gt.Bracket)


def test_symmetry_gives_trained_networks_a_lower_bound():
    symmetric = study(data=gt.data.Spirals(40, 30, symmetric=True), draws=60, keep_weights=True)
    runs = run(symmetric, "store")
    train = symmetric.data.open().draw(0, 0).train
    x, y = torch.tensor(train.examples.inputs[train.rows]), torch.tensor(train.examples.targets[train.rows])
    network, loss = next(gt.networks(symmetric, "store", "erm")), torch.nn.CrossEntropyLoss(reduction="none")
    expected = ((loss(network(x), y) - loss(network(-x), 1 - y)) ** 2).sum().item() / (4 * 40**2)
    assert runs.columns["train_variance_floor"][0] == pytest.approx(expected, rel=1e-4)
    result = gt.decompose(runs)
    assert 0 < result.train_variance.low < result.train_variance.high and "symmetry" in str(result)
