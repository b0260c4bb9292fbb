import itertools
from fractions import Fraction

import numpy as np
import pytest
from helpers import run, study

import gemtheory as gt
from gemtheory.oracles import EXAMPLES, Bank, Finite, GaussianMean

TERMS = ("gamma", "test_variance", "train_variance", "squared_bias", "var_train_loss", "proxy")
EXACT = {
    "G1": (0.2200000000, 0.1100000000, 0.09500000000, 0.01500000000, 0.09500000000, 1.217500000),
    "G2": (6.094500000, 0.9920000000, 2.880000000, 2.222500000, 3.000000000, 27.42200000),
    "O1": (0.2783838384, 0.05931818182, 0.05555555556, 0.1635101010, 0.05555555556, 1.542272727),
    "O2": (0.1960381192, 0.02792182663, 0.001562500000, 0.1665537926, 0.001562500000, 0.3071400929),
    "F1": (0.4692533333, 0.2376733333, 0.08253308484, 0.1490469152, 0.09994519000, 1.187573333),
    "F2": (0.4659176221, 0.2510093048, 0.1485593751, 0.06634894216, 0.1910308228, 1.296704640),
}
NOISY = GaussianMean(n=20, m=20, shrinkage=0.8, mu=1, shift=0.3, seed_noise=0.2, order_noise=0.1)


@pytest.mark.parametrize("name", EXACT)
def test_exact_values_to_ten_digits(name):
    exact = EXAMPLES[name].exact()
    assert [f"{getattr(exact, term):.9e}" for term in TERMS] == [f"{value:.9e}" for value in EXACT[name]]


def test_finite_gamma_by_enumeration_without_theorem_1():
    chances, losses, total = [Fraction(5, 10), Fraction(3, 10), Fraction(2, 10)], [(0, 1, 2), (1, 0, 3), (2, 2, 0)], 0
    for outcomes in itertools.product(range(3), repeat=7):
        scores = [(sum(row[z] for z in outcomes[:4]), sum(row[z] for z in outcomes[4:])) for row in losses]
        best = [pair for pair in scores if pair[0] == min(scores)[0]]
        squares = sum((Fraction(w, 4) - Fraction(t, 3)) ** 2 for w, t in best) / len(best)
        total += np.prod([chances[z] for z in outcomes]) * squares
    assert total == Fraction(17597, 37500)
    assert EXAMPLES["F1"].exact().gamma == pytest.approx(float(total), rel=1e-13)


@pytest.mark.parametrize("oracle", [*EXAMPLES.values(), NOISY], ids=[*EXAMPLES, "noisy"])
@pytest.mark.parametrize("seeds", [1, 3])
def test_fits_agree_with_every_exact_term(oracle, seeds):
    runs, exact = oracle.run(12_000 // seeds, seeds=seeds, test_size=7), oracle.exact()
    terms, apart = gt.decompose(runs, oracle.m, 0.9999), gt.check_proposition(runs, oracle.m, level=0.9999)
    for name in (*TERMS, "proxy_error", "squared_gap"):
        assert getattr(terms, name).covers(getattr(exact, name)), name
    for name in ("train_variance", "squared_bias", "slack"):
        assert isinstance(getattr(apart, name), gt.Estimate) and getattr(apart, name).covers(getattr(exact, name)), name
    assert terms.gamma.high - terms.gamma.low < 0.6 * exact.gamma


@pytest.mark.parametrize("shared", [False, True])
def test_variance_split_finds_each_source(shared):
    runs = NOISY.run(3000, seeds=3, orders=2, test_size=300 if shared else 5, shared_test=shared)
    split = gt.split_variance(runs, NOISY.m, 0.999)
    for name, truth in NOISY.exact_split().items():
        assert getattr(split, name).covers(truth), name
    assert split.batch_order.high < split.initialisation.low or shared


def test_a_bank_of_trained_networks_has_the_terms_of_its_loss_table():
    x, y = gt.data.Spirals().sample(212, np.random.default_rng(0))
    networks = run(study(data=gt.data.Arrays(x[12:], y[12:], x[:12], y[:12], n_train=20), draws=4))
    bank = Bank(networks, n=3, m=4, inverse_temperature=20)
    np.testing.assert_array_equal(bank.losses, networks.test_losses)
    check = gt.check_proposition(bank.run(40_000, test_size=12), 4, exact=bank.exact(), margin=0.25)
    assert {name: test.verdict for name, test in check.against_exact.items()} == dict.fromkeys(
        check.against_exact, "holds"
    )
    assert check.verdict == "holds strictly" and check.singleton_share == 0


def test_impossible_oracles_are_refused():
    with pytest.raises(gt.InputError, match="n > p \\+ 3"):
        gt.oracles.LeastSquares(n=8, m=2, p=5)
    with pytest.raises(gt.InputError, match="too many"):
        Finite(n=100, m=2, probabilities=np.full(50, 0.02), losses=np.ones((2, 50))).exact()
