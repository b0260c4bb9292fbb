"""Studies whose runs or test examples are dependent: pools, folds, repeated splits and groups.

Each study gets new data. The truth is that of the population, from many fresh training and test sets of those sizes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

import gemtheory as gt
from experiments.calibration import observations
from experiments.calibration.observations import Observation
from experiments.calibration.tally import tally
from gemtheory.rows import Rows

STUDIES, FRESH_DRAWS, FEATURES = 400, 40_000, 4
LEARNERS = ("ridge", "classifier")
BASELINE, NESTED = "erm", "fewer inputs"
ARMS = {  # what each makes of the inputs, and its penalty
    BASELINE: (lambda x: x, 2),
    NESTED: (lambda x: x[..., :-1], 2),
    "coarse inputs": (np.sign, 2),
    "larger penalty": (lambda x: x, 30),
}


@dataclass(frozen=True)
class Plan:
    """Sizes count groups. A group has `rows` examples that share part of their inputs and noise."""

    family: str
    train: int
    test: int
    draws: int
    pool: int | None = None  # of training examples; the table, if draws split it anew
    resplit: bool = False
    folds: int | None = None
    rows: int = 1


PLANS = {
    "2% of a pool": Plan("pool", 60, 300, 30, pool=3000),
    "10% of a pool": Plan("pool", 60, 300, 30, pool=600),
    "50% of a pool": Plan("pool", 60, 300, 30, pool=120),
    "10% of a pool, many draws": Plan("pool", 60, 300, 100, pool=600),
    "50% of a pool, many draws": Plan("pool", 60, 300, 100, pool=120),
    "10 folds": Plan("folds", 135, 15, 10, pool=150, resplit=True, folds=10),
    "6 × 5 folds": Plan("folds", 120, 30, 30, pool=150, resplit=True, folds=5),
    "10 × 10 folds": Plan("folds", 135, 15, 100, pool=150, resplit=True, folds=10),
    "repeated splits": Plan("folds", 105, 45, 30, pool=150, resplit=True),
    "small training sets, 10 splits": Plan("small splits", 30, 200, 10, pool=800, resplit=True),
    "small training sets, 30 splits": Plan("small splits", 60, 150, 30, pool=500, resplit=True),
    "small training sets, 100 splits": Plan("small splits", 40, 400, 100, pool=800, resplit=True),
    "15 shared groups": Plan("groups", 20, 15, 10, rows=8),
    "40 shared groups": Plan("groups", 20, 40, 30, rows=8),
    "10% of a pool of groups": Plan("groups", 20, 40, 30, pool=200, rows=8),
    "6 × 5 folds of groups": Plan("groups", 40, 10, 30, pool=50, resplit=True, folds=5, rows=8),
}


def sample(rng: np.random.Generator, sets: int, groups: int, rows: int) -> np.ndarray:
    """[sets, groups, rows, features + 1], with the target last."""
    values = rng.normal(size=(sets, groups, 1, FEATURES + 1)) + rng.normal(size=(sets, groups, rows, FEATURES + 1))
    values[..., -1] += values[..., :-1] @ [1, -0.7, 0.5, 0.3]
    return values / np.sqrt(2)


def runs_of(learner: str, rival: str, train: np.ndarray, test: np.ndarray, shared_test: bool) -> gt.Runs:
    """Ridge regression of the target under squared loss, or of its sign under the logistic loss."""
    groups = np.arange(test.shape[1]).repeat(test.shape[2]) if test.shape[2] > 1 else None
    train, test = (examples.reshape(len(examples), -1, FEATURES + 1) for examples in (train, test))
    y_train, y_test = (one[..., -1:] if learner == "ridge" else np.sign(one[..., -1:]) for one in (train, test))
    parts = {}
    for arm in (BASELINE, rival):
        seen, penalty = ARMS[arm]
        x = seen(train[..., :-1])
        weights = np.linalg.solve(x.mT @ x + penalty * np.eye(x.shape[-1]), x.mT @ y_train)
        losses = []
        for inputs, y in ((x, y_train), (seen(test[..., :-1]), y_test)):
            output = inputs @ weights
            losses.append(((output - y) ** 2 if learner == "ridge" else np.logaddexp(0, -3 * output * y))[..., 0])
        parts[arm] = gt.Runs.from_arrays(losses[0].mean(1), losses[1], shared_test, draw=range(len(x)), groups=groups)
    return gt.Runs.concatenate(parts)


def study(learner: str, rival: str, plan: Plan, rng: np.random.Generator) -> gt.Runs:
    test = sample(rng, 1, plan.test, plan.rows)
    if plan.pool is None:
        return runs_of(learner, rival, sample(rng, plan.draws, plan.train, plan.rows), test, True)
    pool = sample(rng, 1, plan.pool, plan.rows)[0]
    orders = np.stack([rng.permutation(plan.pool) for _ in range(plan.draws)])
    if plan.folds:
        repeats = orders[: plan.draws // plan.folds]
        orders = np.stack([np.roll(order, fold * plan.test) for order in repeats for fold in range(plan.folds)])
    tested = orders[:, plan.train : plan.train + plan.test]
    if plan.resplit:
        test = pool[tested]
    runs = runs_of(learner, rival, pool[orders[:, : plan.train]], test, not plan.resplit)
    design = replace(runs.design, sampling="resplit" if plan.resplit else "pool", folds=plan.folds)
    design = replace(design, n=plan.train * plan.rows, pool_size=plan.pool * plan.rows)
    if plan.rows > 1:
        design = replace(design, train_groups=plan.train, pool_groups=plan.pool)
    elif plan.resplit:
        runs = replace(runs, arrays={**runs.arrays, "test_rows": Rows.holding(np.tile(tested, (2, 1)))})
    return replace(runs, design=design)


@cache
def true_values(learner: str, rival: str, train: int, test: int, rows: int) -> dict[str, dict[str, float]]:
    """Computed from the losses alone, without the estimators that are on trial."""
    rng, losses = np.random.default_rng([train, test, rows]), {BASELINE: [], rival: []}
    for _ in range(FRESH_DRAWS // 2000):
        runs = runs_of(learner, rival, sample(rng, 2000, train, rows), sample(rng, 2000, test, rows), False)
        for arm in losses:
            losses[arm].append((runs[arm].train_loss, runs[arm].test_loss))
    truth = {}
    for arm in losses:
        w, loss = np.concatenate(losses[arm], axis=1)
        truth[arm] = {"gamma": np.mean((loss - w) ** 2), "gap": np.mean(loss - w), "var_train_loss": w.var()}
        truth[arm] |= {"train_loss": w.mean(), "test_loss": loss.mean()}
    return truth


def studies(learner: str, rival: str, plan: Plan, count: int, rng: np.random.Generator) -> Iterator[Observation]:
    baseline, other = true_values(learner, rival, plan.train, plan.test, plan.rows).values()
    for _ in range(count):
        runs = study(learner, rival, plan, rng)
        if rival == NESTED:  # once is enough
            yield from observations.of_means(runs[BASELINE], None, baseline)
        if plan.resplit or plan.pool is None:  # a comparison on a pool is about that pool, by design
            yield from observations.of_a_pair(runs, None, {name: other[name] - baseline[name] for name in baseline})


def measure(learner: str, rival: str, name: str) -> list[dict[str, Any]]:
    plan, rng = PLANS[name], np.random.default_rng([*learner.encode(), *name.encode()])
    cell = {"design": plan.family, "learner": f"{learner}, {name}", "draws": plan.draws}
    if rival != NESTED:
        cell |= {"design": "folds and splits, other rivals", "learner": f"{learner} against {rival}, {name}"}
    return list(tally(studies(learner, rival, plan, STUDIES, rng), **cell))


def cells() -> list[tuple[Any, ...]]:
    rivals = {name: list(ARMS)[1:] if plan.resplit else [NESTED] for name, plan in PLANS.items()}
    return [(measure, learner, rival, name) for name in PLANS for rival in rivals[name] for learner in LEARNERS]
