"""Repeated studies of the oracles, in each design."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import gemtheory as gt
from experiments.calibration import observations
from experiments.calibration.observations import Observation
from experiments.calibration.tally import tally
from gemtheory.oracles import EXAMPLES, GaussianMean, Oracle

DESIGNS: dict[str, dict[str, Any]] = {
    "independent": {},
    "shared test": {"shared_test": True, "test_size": 2000},
    "nested": {"seeds": 3, "orders": 2},
    "small shared test": {"shared_test": True, "test_size": 200},
}
# G3 has a seed that matters, as a network does.
ORACLES = EXAMPLES | {"G3": GaussianMean(n=20, m=20, shrinkage=0.8, mu=1, shift=0.3, seed_noise=0.2, order_noise=0.1)}
RIVALS = {
    "G1": replace(ORACLES["G1"], shrinkage=0.5),
    "G2": replace(ORACLES["G2"], shrinkage=0.8),
    "G3": replace(ORACLES["G3"], shrinkage=1.0, seed_noise=0.1),
    "F1": ORACLES["F2"],
}


def true_values(oracle: Oracle) -> dict[str, float]:
    exact = oracle.exact()
    truth = {name: getattr(exact, name) for name in observations.LABELS if hasattr(exact, name)}
    # This one has no closed form here; its standard error is below 0.2% of it.
    runs = oracle.run(200_000, test_size=2, root_seed=1)
    return truth | {"training_proxy": gt.audit_proxy(runs, oracle.m).training_proxy.value}


def studies(name: str, design: str, draws: int, repetitions: int, seed: int) -> Iterator[Observation]:
    oracle, rival, options = ORACLES[name], RIVALS.get(name), DESIGNS[design]
    truth = true_values(oracle)
    if rival:
        differences = {key: getattr(rival.exact(), key) - truth[key] for key in ("gamma", "gap", "test_loss")}
    cell = [seed, list(ORACLES).index(name), list(DESIGNS).index(design), draws]
    for root_seed in np.random.SeedSequence(cell).spawn(repetitions):
        runs = oracle.run(draws, root_seed=root_seed, **options)
        yield from observations.of_one_objective(runs, oracle.m, truth)
        if rival:
            pair = gt.Runs.concatenate({"baseline": runs, "rival": rival.run(draws, root_seed=root_seed, **options)})
            yield from observations.of_a_pair(pair, oracle.m, differences)
        if design == "nested" and name == "G3":
            yield from observations.of_a_split(runs, oracle.m, oracle.exact_split())


def measure(name: str, design: str, draws: int, repetitions: int, seed: int = 0) -> list[dict[str, Any]]:
    cell = {"learner": name, "design": design, "draws": draws}
    return [cell | record for record in tally(studies(name, design, draws, repetitions, seed))]
