"""An oracle of trained networks: every subset of a small pool is trained, so the posterior of D is a finite sum."""

import copy
import itertools
import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from gemtheory.errors import InputError
from gemtheory.oracles.base import Exact, Oracle
from gemtheory.oracles.released import Released, as_examples

MAX_NETWORKS = 100_000
VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True, kw_only=True, eq=False)
class PoolNetworks(Released, Oracle):
    """Networks trained on `n` examples of a small pool, whose weights are released with Gaussian noise.

    Every subset is trained from every initialisation. For a released θ̂, the probability that each of them was the
    source is then known exactly, and with it J, K and the three terms of equation 6. `run` gives runs that carry J
    and B, so that `gt.check_theorem` and `gt.check_proposition` have the three terms apart.

    Parameters
    ----------
    pool
        (x, y). D is any `n` of these examples, all subsets being equally likely.
    population
        (x, y). A test set is `m` of these examples, drawn with replacement.
    noise
        The standard deviation of the noise on each weight.
    learner
        A `SmallNetwork` by default, or anything with its methods `train` and `losses`.
    initialisations
        How many seeds a run chooses from.

    Examples
    --------
    >>> rng, spirals = np.random.default_rng(0), gt.data.Spirals(turns=1.0)
    >>> pool, population = spirals.sample(8, rng), spirals.sample(100, rng)
    >>> oracle = gt.oracles.PoolNetworks(pool=pool, population=population, n=4, m=10, noise=1.0)
    >>> gt.check_proposition(oracle.run(2000), m=10).verdict
    'holds strictly'
    """

    pool: Any = field(repr=False)
    population: Any = field(repr=False)
    subsets: np.ndarray = field(init=False, repr=False)  # [S, n], rows of the pool
    weights: np.ndarray = field(init=False, repr=False)  # [initialisations × S, P], before the noise

    def __post_init__(self) -> None:
        super().__post_init__()
        size = len(self._pool)
        if self._pool.shape[1] != self._population.shape[1]:
            raise InputError("the pool and the population must have the same number of inputs")
        if self.n >= size:
            raise InputError(f"n = {self.n} leaves no choice of training set in a pool of {size}")
        if math.comb(size, self.n) * self.initialisations > MAX_NETWORKS:
            raise InputError(
                f"training every {self.n} of {size} examples from each initialisation takes over {MAX_NETWORKS:,} "
                "networks; use a smaller pool, or FreshNetworks for bounds"
            )
        subsets = np.array(list(itertools.combinations(range(size), self.n)))
        train = self._pool[subsets]
        weights = [self._trained(train, np.full(len(train), seed)) for seed in range(self.initialisations)]
        object.__setattr__(self, "subsets", subsets)
        object.__setattr__(self, "weights", np.concatenate(weights))

    def with_noise(self, noise: float) -> Self:
        """The same networks, released with another noise. Nothing is trained again."""
        other = copy.copy(self)
        object.__setattr__(other, "noise", noise)
        Released.__post_init__(other)
        return other

    def conditional_terms(self, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """J = E[Ω(D,θ̂)|θ̂] and Var(Ω(D,θ̂)|θ̂), exactly, for released weights [R, P]."""
        shares = np.zeros((len(self._pool), len(self.subsets)))
        np.put_along_axis(shares, self.subsets.T, 1 / self.n, axis=0)
        losses, half_norms = self.losses_of(fitted, self._pool[None]), (self.weights**2).sum(axis=1) / 2
        means, variances = np.empty((2, len(fitted)))
        for part in _parts(len(fitted), len(self.weights)):
            posterior = softmax((fitted[part] @ self.weights.T - half_norms) / self.noise**2, axis=1)
            of_subsets = posterior.reshape(len(posterior), self.initialisations, -1).sum(axis=1)
            train_losses = losses[part] @ shares
            means[part] = np.vecdot(of_subsets, train_losses)
            variances[part] = np.vecdot(of_subsets, (train_losses - means[part, None]) ** 2)
        return means, variances

    def exact(self, releases: int = 20_000) -> Exact:
        """The terms, exact for each θ̂ and averaged over at least `releases` of them, as many from each network.

        The average has a sampling error, which is about 1% by default, and more for a B far below V.
        """
        sources = self.weights.repeat(max(math.ceil(releases / len(self.weights)), 1), axis=0)
        fitted = self._released(np.random.default_rng(0), sources)
        j, b = self.conditional_terms(fitted)
        k, spread = np.empty((2, len(fitted)))
        for part in _parts(len(fitted), len(self._population)):
            losses = self.losses_of(fitted[part], self._population[None])
            k[part], spread[part] = losses.mean(axis=1), losses.var(axis=1)
        a = float(spread.mean()) / self.m
        return Exact(
            test_variance=a,
            train_variance=float(b.mean()),
            squared_bias=float(np.mean((j - k) ** 2)),
            var_train_loss=float(b.mean() + j.var()),
            proxy=a + float(np.mean(k**2)),
            train_loss=float(j.mean()),
            test_loss=float(k.mean()),
        )

    def sample(self, rng: np.random.Generator, sets: int, size: int, test: bool) -> np.ndarray:
        if test:
            return rng.choice(self._population, (sets, size))
        return self._pool[rng.choice(self.subsets, sets)]

    def fit(self, rng: np.random.Generator, train: np.ndarray, orders: int) -> np.ndarray:
        # Trained anew and not looked up, so that a check also shows that `weights` is the learner's.
        return self._released(rng, self._trained(train, self._seeds(rng, len(train), orders)))

    def repeats(self, rng: np.random.Generator, train: np.ndarray, fitted: np.ndarray) -> dict[str, np.ndarray]:
        means, variances = self.conditional_terms(fitted)
        return {"posterior_train_mean": means, "posterior_train_variance": variances}

    @property
    def _pool(self) -> np.ndarray:
        return as_examples(self.pool, "the pool")

    @property
    def _population(self) -> np.ndarray:
        return as_examples(self.population, "the population")


def _parts(rows: int, width: int) -> list[slice]:
    step = max(VALUES_AT_ONCE // width, 1)
    return [slice(start, start + step) for start in range(0, rows, step)]
