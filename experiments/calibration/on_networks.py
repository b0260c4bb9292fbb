"""A large study of trained networks as the truth, cut into small ones."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gemtheory as gt
from experiments.calibration import observations
from experiments.calibration.observations import Observation
from experiments.calibration.tally import tally

DRAWS, M = 12_000, 40
SIZES = (10, 30, 100)
NETWORKS = ("rings", "spirals")
METRICS = ("gamma", "gap", "error_gap", "train_loss", "test_loss", "test_accuracy")


def rings(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Three noisy rings about one centre, with two more inputs that say nothing."""
    labels, angles = rng.integers(3, size=count), rng.uniform(0, 2 * np.pi, count)
    points = rng.normal(0, 0.3, (count, 4))
    points[:, :2] += (0.3 + labels[:, None]) * np.column_stack([np.cos(angles), np.sin(angles)])
    return points.astype(np.float32), labels


def study(name: str) -> gt.Study:
    if name == "spirals":
        settings = {"name": name, "draws": DRAWS, "data.n_test": 200, "objectives.gem": {}}
        return gt.read_study(Path(__file__).parents[1] / "parts" / "small_spirals.toml", settings)
    return gt.Study(
        name=name,
        data=gt.data.Generator(rings, n_train=90, n_test=200),
        model=gt.models.factory("mlp", inputs=4, width=20, depth=1, activation="tanh", num_classes=3),
        recipe=gt.Recipe(optimizer="adam", lr=0.03, epochs=60, batch_size=30),
        objectives={"erm": gt.ERM(), "gem": gt.GEM(lam=0.05, beta=0.2)},
        draws=DRAWS,
    )


def studies(runs: gt.Runs, draws: int) -> Iterator[Observation]:
    """The small studies share no draw."""
    erm, gem = (runs[name].in_memory() for name in ("erm", "gem"))
    whole = gt.decompose(erm, M)
    truth = {name: getattr(whole, name).value for name in (*observations.TERMS, "var_train_loss")}
    truth |= {metric: gt.estimate(erm, metric, M).value for metric in METRICS}
    truth["training_proxy"] = gt.audit_proxy(erm, M).training_proxy.value
    differences = {metric: gt.estimate(gem, metric, M).value - truth[metric] for metric in METRICS}
    for rows in np.arange(DRAWS // draws * draws).reshape(-1, draws):
        yield from observations.of_one_objective(erm.select(rows), M, truth)
        yield from observations.of_a_pair(gt.Runs.concatenate([erm.select(rows), gem.select(rows)]), M, differences)


def measure(store: str, name: str, draws: int) -> list[dict[str, Any]]:
    return list(tally(studies(gt.load(store, name), draws), design="networks", learner=name, draws=draws))


def cells(store: str, jobs: int) -> list[tuple[Any, ...]]:
    for name in NETWORKS:
        gt.run(study(name), store, jobs)
    return [(measure, store, name, draws) for name in NETWORKS for draws in SIZES]
