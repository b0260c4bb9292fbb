"""Bounds on B for networks trained on fresh data, from a Markov chain over the training sets that could give θ̂."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import trange

from gemtheory.errors import InputError
from gemtheory.oracles.released import Released, as_examples


@dataclass(frozen=True, kw_only=True, eq=False)
class FreshNetworks(Released):
    """Networks trained on `n` fresh examples, whose weights are released with Gaussian noise.

    `gt.decompose` brackets B and C for the runs that `run` gives. B's upper bound is a regression on the weights,
    which needs many runs. Its lower bound comes from Metropolis chains over D given θ̂: one example is replaced by a
    fresh one, and the network is trained again. A chain starts at the true D, which is a draw from the posterior, and
    is reversible. So half the mean squared change in Ω(D,θ̂) over an even number of steps is at most B, however short
    the chain, and rises towards B as it grows. Each step trains a network, so this suits small ones only.
    The bracket is narrow where training is smooth in the data. Where one new example can send it to a distant minimum,
    as with much momentum, chains hardly move and the bracket stays wide.

    Parameters
    ----------
    law
        `law(count, rng)` returns that many independent examples as (x, y).
    noise
        The standard deviation of the noise on each weight.
    learner
        A `SmallNetwork` by default, or anything with its methods `train` and `losses`.
    initialisations
        How many seeds a run chooses from. A chain keeps its run's.
    chains, steps
        The first `chains` runs each get a chain of `steps` steps.

    Examples
    --------
    >>> law = gt.data.Spirals(turns=1.0).sample
    >>> networks = gt.oracles.FreshNetworks(law=law, n=10, m=10, noise=0.5, chains=50, steps=20)
    >>> gt.decompose(networks.run(500)).train_variance.high < 0.2
    True
    """

    law: Callable[[int, np.random.Generator], Any]
    chains: int = 100
    steps: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.law):
            raise InputError("law must be a function of (count, rng), such as gt.data.Spirals().sample")
        if self.chains < 0 or self.steps < 2:
            raise InputError("FreshNetworks needs chains ≥ 0 and steps ≥ 2")

    def sample(self, rng: np.random.Generator, sets: int, size: int, test: bool) -> np.ndarray:
        examples = as_examples(self.law(sets * size, rng), "what the law returns")
        if len(examples) != sets * size:
            raise InputError(f"the law was asked for {sets * size} examples and gave {len(examples)}")
        # A law may return its examples sorted, as by class.
        return rng.permutation(examples).reshape(sets, size, -1)

    def fit(self, rng: np.random.Generator, train: np.ndarray, orders: int) -> np.ndarray:
        return self._released(rng, self._trained(train, self._seeds(rng, len(train), orders)))

    def repeats(self, rng: np.random.Generator, train: np.ndarray, fitted: np.ndarray) -> dict[str, np.ndarray]:
        if not self.chains:
            return {}
        losses = self.chain(rng, train[: self.chains], fitted[: self.chains])
        # Every pair that lies half a chain apart gives a lower bound, and their mean is steadier than any one.
        lag = 2 * max(self.steps // 4, 1)
        floors = np.full(len(train), np.nan)
        floors[: self.chains] = np.mean((losses[:, lag:] - losses[:, :-lag]) ** 2, axis=1) / 2
        return {"chain_variance_floor": floors}

    def chain(self, rng: np.random.Generator, train: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Ω(D,θ̂) along each chain [R, steps + 1], from the training sets that gave the released weights `fitted`."""
        seeds, runs = self._seeds_given(rng, train, fitted), np.arange(len(train))
        log_likelihood = self._log_likelihood(train, seeds, fitted)
        losses = [self.losses_of(fitted, train).mean(axis=1)]
        for _ in trange(self.steps, desc="Chains", delay=5, mininterval=2, leave=False):
            proposed = train.copy()
            proposed[runs, rng.integers(self.n, size=len(runs))] = self.sample(rng, len(runs), 1, test=False)[:, 0]
            proposed_likelihood = self._log_likelihood(proposed, seeds, fitted)
            accepted = proposed_likelihood - log_likelihood > -rng.standard_exponential(len(runs))
            train = np.where(accepted[:, None, None], proposed, train)
            log_likelihood = np.where(accepted, proposed_likelihood, log_likelihood)
            losses.append(self.losses_of(fitted, train).mean(axis=1))
        return np.column_stack(losses)

    def _seeds_given(self, rng: np.random.Generator, train: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """A draw of each run's seed from its posterior given D and θ̂, which serves as well as the true seed."""
        seeds = range(self.initialisations)
        scores = np.array([self._log_likelihood(train, np.full(len(train), seed), fitted) for seed in seeds])
        return np.argmax(scores + rng.gumbel(size=scores.shape), axis=0)

    def _log_likelihood(self, train: np.ndarray, seeds: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return -np.sum((fitted - self._trained(train, seeds)) ** 2, axis=1) / (2 * self.noise**2)
