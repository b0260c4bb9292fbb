"""A large study of spiral networks as the truth, cut into small ones."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gemtheory as gt
from experiments.calibration import observations
from experiments.calibration.observations import Observation
from experiments.calibration.tally import tally

DRAWS, M = 20_000, 40
METRICS = ("gamma", "gap", "error_gap", "train_loss", "test_loss", "test_accuracy")


def train(store: str) -> gt.Runs:
    settings = {"name": "calibration", "draws": DRAWS, "data.n_test": 200, "objectives.gem": {}}
    return gt.run(gt.read_study(Path(__file__).parents[1] / "parts" / "small_spirals.toml", settings), store)


def studies(runs: gt.Runs, draws: int) -> Iterator[Observation]:
    """The small studies share no draw."""
    erm, gem = (runs[name].in_memory() for name in ("erm", "gem"))
    whole = gt.decompose(erm, M)
    truth = {name: getattr(whole, name).value for name in (*observations.MEANS, "var_train_loss")}
    truth |= {metric: gt.estimate(erm, metric, M).value for metric in METRICS}
    truth["training_proxy"] = gt.audit_proxy(erm, M).training_proxy.value
    differences = {metric: gt.estimate(gem, metric, M).value - truth[metric] for metric in METRICS}
    for rows in np.arange(DRAWS // draws * draws).reshape(-1, draws):
        yield from observations.of_one_objective(erm.select(rows), M, truth)
        yield from observations.of_a_pair(gt.Runs.concatenate([erm.select(rows), gem.select(rows)]), M, differences)


def measure(store: str, draws: int) -> list[dict[str, Any]]:
    cell = {"learner": "spirals", "design": "spiral networks", "draws": draws}
    return [cell | record for record in tally(studies(gt.load(store, "calibration"), draws))]
