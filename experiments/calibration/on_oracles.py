"""Repeated studies of oracles, in each design. None is one of `EXAMPLES`, on which constants were chosen."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

import gemtheory as gt
from experiments.calibration import observations
from experiments.calibration.observations import Observation
from experiments.calibration.tally import tally
from gemtheory.oracles import Finite, GaussianMean, LeastSquares

DESIGNS: dict[str, dict[str, Any]] = {
    "independent": {},
    "shared test": {"shared_test": True, "test_size": 1000},
    "nested": {"seeds": 3, "orders": 2},
}
STUDIES = {10: 1000, 30: 1000, 100: 300}  # repetitions, by the number of draws in each
ORACLES = {
    # Its seed matters, as a network's does.
    "Gaussian mean": GaussianMean(
        n=15, m=30, sigma=1.5, mu=0.5, shrinkage=0.7, shift=-0.2, seed_noise=0.15, order_noise=0.1
    ),
    "least squares": LeastSquares(n=50, m=25, p=8, sigma=2),
    "finite": Finite(
        n=6,
        m=5,
        probabilities=(0.4, 0.3, 0.2, 0.1),
        losses=((0, 1, 1, 3), (1, 0, 2, 1), (1.5, 1, 0, 0.5), (0.5, 2, 0.5, 0)),
        inverse_temperature=4,
    ),
}
RIVALS = {
    "Gaussian mean": replace(ORACLES["Gaussian mean"], shrinkage=1.0, seed_noise=0.05),
    "finite": replace(ORACLES["finite"], inverse_temperature=1),
}


@cache
def true_values(name: str) -> dict[str, float]:
    oracle = ORACLES[name]
    exact = oracle.exact()
    truth = {name: getattr(exact, name) for name in observations.LABELS if hasattr(exact, name)}
    # This one has no closed form here; its standard error is below 0.3% of it.
    runs = oracle.run(200_000, test_size=2, root_seed=1)
    return truth | {"training_proxy": gt.audit_proxy(runs, oracle.m).training_proxy.value}


def studies(name: str, design: str, draws: int) -> Iterator[Observation]:
    oracle, rival, options, truth = ORACLES[name], RIVALS.get(name), DESIGNS[design], true_values(name)
    if rival:
        exact = rival.exact()
        differences = {key: getattr(exact, key) - truth[key] for key in ("gamma", "gap", "test_loss")}
    for root_seed in np.random.SeedSequence([*name.encode(), *design.encode(), draws]).spawn(STUDIES[draws]):
        runs = oracle.run(draws, root_seed=root_seed, **options)
        yield from observations.of_one_objective(runs, oracle.m, truth)
        if rival:
            pair = gt.Runs.concatenate({"baseline": runs, "rival": rival.run(draws, root_seed=root_seed, **options)})
            yield from observations.of_a_pair(pair, oracle.m, differences)
        if design == "nested" and isinstance(oracle, GaussianMean):
            yield from observations.of_a_split(runs, oracle.m, oracle.exact_split())


def measure(name: str, design: str, draws: int) -> list[dict[str, Any]]:
    return list(tally(studies(name, design, draws), design=design, learner=name, draws=draws))


def cells() -> list[tuple[Any, ...]]:
    return [(measure, name, design, draws) for design in DESIGNS for name in ORACLES for draws in STUDIES]
