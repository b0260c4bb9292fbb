from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import norm

import gemtheory as gt
from gemtheory.network_checks import SPIRALS, network_checks, noise_figure, spiral_pool, terms_by_noise
from gemtheory.oracles import FreshNetworks, GaussianMean, PoolNetworks, SmallNetwork


class ShrunkMean:
    """GaussianMean as a bulk learner, so that its closed forms can judge the chain."""

    def train(self, x, y, seeds):
        return 0.5 * y.mean(axis=1, keepdims=True)

    def losses(self, weights, x, y):
        return (y - weights) ** 2


def normal(count, rng):
    return np.zeros((count, 1)), rng.normal(6, 1, count)


def test_a_small_network_trains_as_torch_does():
    learner, (x, y) = SmallNetwork(width=5, steps=25), SPIRALS.sample(36, np.random.default_rng(0))
    x, y, seeds = x.reshape(3, 12, 2), y.reshape(3, 12), np.array([4, 1, 4])
    trained = learner.train(x, y, seeds)
    for run, seed in enumerate(seeds):
        weights = torch.tensor(learner.initial_weights(2, seed), requires_grad=True)
        optimizer = torch.optim.SGD([weights], learner.lr, learner.momentum)
        for _ in range(learner.steps + 1):
            hidden = torch.tanh(torch.tensor(x[run]).double() @ weights[:10].view(2, 5) + weights[10:15])
            losses = torch.nn.functional.binary_cross_entropy_with_logits(
                hidden @ weights[15:20] + weights[20], torch.tensor(y[run]).double(), reduction="none"
            )
            final = weights.detach().clone()
            optimizer.zero_grad()
            losses.mean().backward()
            optimizer.step()
        np.testing.assert_allclose(trained[run], final, atol=1e-4)
        np.testing.assert_allclose(learner.losses(trained, x, y)[run], losses.detach(), atol=1e-4)


def test_the_posterior_is_bayes_rule_over_every_subset_and_seed():
    rng = np.random.default_rng(1)
    x, y = SPIRALS.sample(5, rng)
    oracle = PoolNetworks(pool=(x, y), population=(x, y), n=3, m=2, noise=1.5, initialisations=2)
    released, learner = oracle.weights[7:8] + 1.5 * rng.standard_normal(33), oracle.learner
    odds, train_losses = [], []
    for mask in (mask for mask in np.ndindex((2,) * 5) if sum(mask) == 3):
        data = x[None, np.array(mask, bool)], y[None, np.array(mask, bool)]
        for seed in (0, 1):
            odds.append(norm.pdf(released, learner.train(*data, np.array([seed])), 1.5).prod())
            train_losses.append(learner.losses(released, *data).mean())
    expected = np.average(train_losses, weights=odds), float(np.cov(train_losses, aweights=odds, ddof=0))
    assert np.ravel(oracle.conditional_terms(released)) == pytest.approx(expected, rel=1e-3)


def test_the_pools_terms_are_what_its_runs_show():
    oracle = spiral_pool().with_noise(2.0)
    runs, exact = oracle.run(3000, test_size=40, root_seed=2), oracle.exact(10_000)
    terms = gt.decompose(runs, oracle.m, 0.999)
    for name in ("gamma", "test_variance", "train_variance", "squared_bias", "var_train_loss", "proxy"):
        assert getattr(terms, name).covers(getattr(exact, name)), name
    assert terms.train_variance.high < 1.5 * terms.train_variance.low
    observed = np.mean((runs.train_loss - runs.columns["posterior_train_mean"]) ** 2)
    assert observed == pytest.approx(exact.train_variance, rel=0.15)


def test_the_checks_pass_and_a_wrong_posterior_fails_them(monkeypatch):
    assert [check.label for check in network_checks() if not check.passed] == []
    right = PoolNetworks.conditional_terms
    monkeypatch.setattr(PoolNetworks, "conditional_terms", lambda self, fitted: right(self.with_noise(1e3), fitted))
    assert not next(network_checks()).passed


def test_b_grows_with_the_noise_and_stays_below_v():
    terms = terms_by_noise(releases=1)
    assert terms["train_variance"].is_monotonic_increasing
    assert (terms["train_variance"] < terms["var_train_loss"]).all()
    assert len(noise_figure(terms).axes) == 2


@pytest.mark.parametrize(("steps", "least", "most"), [(4, 0.05, 0.5), (400, 0.85, 1.0)])
def test_the_chain_stays_below_the_exact_b_and_rises_to_it(steps, least, most):
    exact = GaussianMean(n=8, m=8, mu=6, shrinkage=0.5, seed_noise=0.1).exact()
    networks = FreshNetworks(law=normal, learner=ShrunkMean(), n=8, m=8, noise=0.1, chains=1500, steps=steps)
    terms = gt.decompose(networks.run(4000), level=0.99)
    assert least < terms.train_variance.low / exact.train_variance < most
    assert exact.train_variance < terms.train_variance.high < 1.25 * exact.train_variance < exact.var_train_loss
    assert terms.squared_bias.covers(exact.squared_bias) and "Markov chains" in terms.bracket_method


def test_a_chain_keeps_the_law_of_the_training_loss_with_several_initialisations():
    rng = np.random.default_rng(0)
    networks = FreshNetworks(law=SPIRALS.sample, n=6, m=2, noise=0.4, initialisations=3, steps=20)
    train = networks.sample(rng, 500, 6, test=False)
    losses = networks.chain(rng, train, networks.fit(rng, train, 1))
    change = losses[:, -1] - losses[:, 0]
    assert np.mean(change != 0) > 0.5 and abs(change.mean()) < 3.5 * change.std() / np.sqrt(500)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"noise": 0}, "noise above 0"),
        ({"n": 12}, "no choice"),
        ({"pool": (np.zeros((40, 2)), np.zeros(40)), "n": 20}, "smaller pool"),
        ({"pool": (np.zeros((8, 2)), np.arange(8))}, "two classes"),
        ({"pool": (np.zeros((8, 3)), np.zeros(8))}, "same number of inputs"),
        ({"pool": (np.full((8, 2), np.nan), np.zeros(8))}, "NaN"),
        ({"pool": np.zeros((8, 2))}, "a pair"),
    ],
)
def test_bad_pools_are_refused(changes, message):
    with pytest.raises(gt.InputError, match=message):
        replace(spiral_pool(), **changes)
