"""Trained networks. A large study stands for the population, and small studies are sampled from it."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

import gemtheory as gt
from experiments.calibration import observations
from experiments.calibration.observations import Observation
from experiments.calibration.tally import tally

DRAWS, STUDIES, M = 8000, 1000, 40
SIZES = (2, 3, 5, 10, 30, 100)
PAIRS_ONLY_BELOW = 10
METRICS = ("gamma", "gap", "error_gap", "train_loss", "test_loss", "test_accuracy")
# The networks of "waves" are all scored on one large test set, from which each small study takes its own.
WAVES_TEST_POOL, WAVES_TEST_SET = 2000, 300
DESIGNS = {"rings": "networks", "spirals": "networks", "waves": "networks, shared test"}


def rings(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Three noisy rings about one centre, with two more inputs that say nothing."""
    labels, angles = rng.integers(3, size=count), rng.uniform(0, 2 * np.pi, count)
    points = rng.normal(0, 0.3, (count, 4))
    points[:, :2] += (0.3 + labels[:, None]) * np.column_stack([np.cos(angles), np.sin(angles)])
    return points.astype(np.float32), labels


def waves(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A noisy wave of three inputs, to be fitted under squared error."""
    points = rng.uniform(-1, 1, (count, 3))
    targets = np.sin(3 * points[:, :1]) + points[:, 1:2] * points[:, 2:] + rng.normal(0, 0.3, (count, 1))
    return points.astype(np.float32), targets.astype(np.float32)


def study(name: str) -> gt.Study:
    if name == "spirals":
        return gt.Study(
            name=name,
            data=gt.data.Spirals(n_train=100, n_test=200, noise=0.12, turns=1.0),
            model=gt.models.factory("mlp", inputs=2, width=16, depth=2, num_classes=2),
            recipe=gt.Recipe(optimizer="adam", lr=0.01, epochs=75, batch_size=25),
            objectives={"erm": gt.ERM(), "gem": gt.GEM()},
            draws=DRAWS,
        )
    if name == "waves":
        rng = np.random.default_rng(0)
        return gt.Study(
            name=name,
            data=gt.data.Arrays(*waves(50_000, rng), *waves(WAVES_TEST_POOL, rng), n_train=60),
            model=gt.models.factory("mlp", inputs=3, width=24, depth=1, num_classes=1),
            recipe=gt.Recipe(optimizer="adam", lr=0.02, epochs=80, batch_size=20),
            objectives={"erm": gt.ERM(), "gem": gt.GEM(lam=0.1, beta=0.5)},
            loss="mse",
            draws=DRAWS // 2,
        )
    return gt.Study(
        name=name,
        data=gt.data.Generator(rings, n_train=90, n_test=200),
        model=gt.models.factory("mlp", inputs=4, width=20, depth=1, activation="tanh", num_classes=3),
        recipe=gt.Recipe(optimizer="adam", lr=0.03, epochs=60, batch_size=30),
        objectives={"erm": gt.ERM(), "gem": gt.GEM(lam=0.05, beta=0.2)},
        draws=DRAWS,
    )


@cache
def population(store: str, name: str) -> tuple[gt.Runs, gt.Runs]:
    runs = gt.run(study(name), store, jobs=1, progress=False)
    return runs["erm"].in_memory(), runs["gem"].in_memory()


def with_own_test_sets(erm: gt.Runs, gem: gt.Runs, draws: int, rng: np.random.Generator) -> Iterator[Observation]:
    whole = gt.decompose(erm, M)
    truth = {name: getattr(whole, name).value for name in (*observations.TERMS, "var_train_loss")}
    truth |= {metric: gt.estimate(erm, metric, M).value for metric in METRICS}
    truth["training_proxy"] = gt.audit_proxy(erm, M).training_proxy.value
    differences = {metric: gt.estimate(gem, metric, M).value - truth[metric] for metric in METRICS}
    for rows in rng.integers(len(erm), size=(STUDIES, draws)):
        arms = [runs.select(rows).with_columns(draw=np.arange(draws)) for runs in (erm, gem)]
        if draws >= PAIRS_ONLY_BELOW:
            yield from observations.of_one_objective(arms[0], M, truth)
        yield from observations.of_a_pair(gt.Runs.concatenate(arms), M, differences)


def with_a_shared_test_set(erm: gt.Runs, gem: gt.Runs, draws: int, rng: np.random.Generator) -> Iterator[Observation]:
    losses = {"erm": (erm.train_loss, erm.test_losses), "gem": (gem.train_loss, gem.test_losses)}
    truths = []
    for train, test in losses.values():
        gap = test.mean(axis=1, dtype=float) - train
        gamma = np.mean(gap**2 + test.var(axis=1, dtype=float) / M)
        truths.append({"gamma": gamma, "gap": gap.mean(), "test_loss": (gap + train).mean()})
    truth = truths[0] | {"train_loss": erm.train_loss.mean(), "var_train_loss": erm.train_loss.var()}
    differences = {metric: truths[1][metric] - truth[metric] for metric in truths[1]}
    for rows in rng.integers(len(erm), size=(STUDIES, draws)):
        cells = np.ix_(rows, rng.integers(WAVES_TEST_POOL, size=WAVES_TEST_SET))
        arms = {
            name: gt.Runs.from_arrays(train[rows], test[cells], shared_test=True, draw=range(draws))
            for name, (train, test) in losses.items()
        }
        if draws >= PAIRS_ONLY_BELOW:
            yield from observations.of_means(arms["erm"], M, truth)
        yield from observations.of_a_pair(gt.Runs.concatenate(arms), M, differences)


def measure(store: str, name: str, draws: int) -> list[dict[str, Any]]:
    studies = with_a_shared_test_set if name == "waves" else with_own_test_sets
    seen = studies(*population(store, name), draws, np.random.default_rng([draws, *name.encode()]))
    return list(tally(seen, design=DESIGNS[name], learner=name, draws=draws))


def cells(store: str) -> list[tuple[Any, ...]]:
    return [(measure, store, name, draws) for name in DESIGNS for draws in SIZES]
