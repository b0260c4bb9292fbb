"""A workload as a gemtheory study."""

from functools import partial
from typing import Any

import numpy as np

import gemtheory as gt
from experiments.benchmark.torch_peer import network, train
from experiments.benchmark.workloads import BETA, LAM, LR, Workload, pool_and_test

CRD = {
    "optimizer": "sgd",
    "lr": 0.01,
    "momentum": 0.9,
    "weight_decay": 5e-4,
    "batch_size": 64,
    "augmentation": {"crop": "padded", "padding": 4, "flip": True},
}


def own_loop(model: Any, run: Any) -> None:
    train(model, run.epochs())


def study(workload: Workload, learner: str = "network") -> gt.Study:
    """`learner` is "network", "own loop" or "forest"."""
    pool, test = pool_and_test(workload)
    data, model = gt.data.Arrays(*pool, *test, n_train=workload.n), partial(network, workload)
    if learner == "forest":
        from experiments.benchmark.forest_peer import forest

        return gt.Study("benchmark", data, forest(), draws=workload.networks)
    recipe = gt.Recipe(lr=LR, epochs=workload.epochs, batch_size=workload.batch)
    method = gt.Method(fit=own_loop) if learner == "own loop" else gt.GEM(LAM, BETA)
    return gt.Study("benchmark", data, model, recipe, {"gem": method}, draws=workload.networks)


def cifar_study(model: str, networks: int, images: int, epochs: int) -> gt.Study:
    from experiments.benchmark.plain_cifar import random_split  # it imports torchvision, which the MLPs do not need

    (x, y), (u, v) = random_split(images), random_split(64)
    x, u = (np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)) for pixels in (x, u))
    data, factory = gt.data.Arrays(x, y, u, v, images=True), gt.models.factory(model, num_classes=100)
    return gt.Study("benchmark", data, factory, gt.Recipe(**CRD, epochs=epochs), draws=networks)
