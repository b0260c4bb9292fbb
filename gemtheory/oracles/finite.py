"""Learners that choose among finitely many hypotheses, so that θ̂ repeats."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from gemtheory.errors import InputError
from gemtheory.oracles.base import Exact, Oracle
from gemtheory.runs import Runs

MAX_ENUMERATED = 10_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Finite(Oracle):
    """Outcomes have `probabilities` [Z], and hypotheses `losses` [H, Z].

    A hypothesis is chosen with probability ∝ exp(−inverse_temperature·W). At infinity that is ERM, with even ties.
    """

    probabilities: Any
    losses: Any
    inverse_temperature: float = math.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "probabilities", np.asarray(self.probabilities, float))
        object.__setattr__(self, "losses", np.asarray(self.losses, float))
        if self.losses.ndim != 2 or self.losses.shape[1:] != self.probabilities.shape:
            raise InputError("losses needs one row for each hypothesis and one column for each probability")
        if (self.probabilities < 0).any() or not math.isclose(self.probabilities.sum(), 1):
            raise InputError("probabilities must not be negative and must add up to 1")

    def exact(self) -> Exact:
        outcomes = len(self.probabilities)
        if math.comb(self.n + outcomes - 1, self.n) * max(self.losses.shape) > MAX_ENUMERATED:
            raise InputError(f"there are too many training sets of {self.n} from {outcomes} outcomes to enumerate")
        multisets = itertools.combinations_with_replacement(range(outcomes), self.n)
        counts = np.array([np.bincount(multiset, minlength=outcomes) for multiset in multisets])
        chance = np.exp(gammaln(self.n + 1) + (xlogy(counts, self.probabilities) - gammaln(counts + 1)).sum(axis=1))
        w = counts @ self.losses.T / self.n
        joint = chance[:, None] * self._choice_probabilities(w)
        chosen = joint.sum(axis=0)
        j = (joint * w).sum(axis=0) / np.where(chosen > 0, chosen, 1)
        k = self.losses @ self.probabilities
        a = float(chosen @ (self.losses**2 @ self.probabilities - k**2)) / self.m
        return Exact(
            test_variance=a,
            train_variance=float((joint * (w - j) ** 2).sum()),
            squared_bias=float(chosen @ (j - k) ** 2),
            var_train_loss=float((joint * (w - chosen @ j) ** 2).sum()),
            proxy=a + float(chosen @ k**2),
            train_loss=float(chosen @ j),
            test_loss=float(chosen @ k),
        )

    def _choice_probabilities(self, train_loss: np.ndarray) -> np.ndarray:
        excess = train_loss - train_loss.min(axis=1, keepdims=True)
        odds = excess < 1e-12 if math.isinf(self.inverse_temperature) else np.exp(-self.inverse_temperature * excess)
        return odds / odds.sum(axis=1, keepdims=True)

    def sample(self, rng: np.random.Generator, sets: int, size: int, test: bool) -> np.ndarray:
        return rng.choice(len(self.probabilities), (sets, size), p=self.probabilities)

    def fit(self, rng: np.random.Generator, train: np.ndarray, orders: int) -> np.ndarray:
        train_loss = np.stack([row[train].mean(axis=1) for row in self.losses], axis=1)
        thresholds = self._choice_probabilities(train_loss).cumsum(axis=1)[:, :-1]
        return (rng.random((len(train), 1)) >= thresholds).sum(axis=1)

    def losses_of(self, fitted: np.ndarray, examples: np.ndarray) -> np.ndarray:
        return self.losses[fitted[:, None], examples]

    def repeats(self, rng: np.random.Generator, train: np.ndarray, fitted: np.ndarray) -> dict[str, np.ndarray]:
        return {"hypothesis": fitted}


class Bank(Finite):
    """A learner that picks one of several really trained networks by its loss on D.

    The networks' shared test set, which none was trained on, serves as the population for D and T. The result
    describes this selector, not SGD.
    """

    def __init__(self, networks: Runs, *, n: int, m: int, inverse_temperature: float = math.inf) -> None:
        if not networks.design.shared_test or networks.diverged.all():
            raise InputError("a bank needs finished networks that were all scored on one shared test set")
        losses = networks.select(~networks.diverged).test_losses
        uniform = np.full(losses.shape[1], 1 / losses.shape[1])
        super().__init__(n=n, m=m, probabilities=uniform, losses=losses, inverse_temperature=inverse_temperature)
