"""Paired differences from laws with a known mean."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

import gemtheory as gt
from experiments.calibration.observations import Observation
from experiments.calibration.tally import tally

LAWS = {
    "normal": {"normal": stats.norm()},
    "long tails": {"Laplace": stats.laplace(), "Student, 4": stats.t(4)},
    "skewed": {
        "gamma, 1.5": stats.gamma(1.5),
        "Weibull, 0.85": stats.weibull_min(0.85),
        "inverse Gaussian, 0.5": stats.invgauss(0.5),
    },
}
PAIRS = (2, 3, 5, 10, 30, 100)
STUDIES = {"normal": 4000, "long tails": 1500, "skewed": 2000}


def studies(law: Any, pairs: int, count: int, rng: np.random.Generator) -> Iterator[Observation]:
    labels = {"objective": np.repeat(["erm", "new"], pairs), "draw": np.tile(np.arange(pairs), 2)}
    truth = law.mean()
    for changes in law.rvs((count, pairs), random_state=rng):
        runs = gt.Runs.from_arrays(None, np.concatenate([np.zeros(pairs), changes]), **labels)
        # With one arm, `compare` gives a verdict exactly when this interval leaves out zero.
        yield Observation("paired test loss", gt.difference(runs, "new", "test_loss"), truth, changes)


def measure(family: str, name: str, pairs: int) -> list[dict[str, Any]]:
    rng = np.random.default_rng([pairs, *name.encode()])
    observations = studies(LAWS[family][name], pairs, STUDIES[family], rng)
    return list(tally(observations, design=f"{family} differences", learner=name, draws=pairs))


def cells() -> list[tuple[Any, ...]]:
    return [(measure, family, name, pairs) for family, laws in LAWS.items() for name in laws for pairs in PAIRS]
