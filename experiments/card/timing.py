"""Whole studies on one card: MLPs beside JAX, and CIFAR networks beside a plain PyTorch loop."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import gemtheory as gt
from experiments.benchmark import ours, plain_cifar
from experiments.benchmark.workloads import Workload

CIFAR_IMAGES, CIFAR_EPOCHS = 50_000, 240
TURNS = 3  # the first is cold


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run_ours(study: gt.Study) -> gt.Runs:
    with tempfile.TemporaryDirectory() as store:
        return gt.run(study, store, device="cuda", progress=False)


def mlp_contest(workload: Workload) -> dict[str, Any]:
    """Cold and warm seconds. JAX trains all networks as one stack, and both multiply in full float32."""
    from experiments.benchmark.jax_peer import on_card

    contenders = {"gemtheory": partial(run_ours, ours.study(workload)), "jax": partial(on_card, workload)}
    turns = [{name: seconds(work) for name, work in contenders.items()} for _ in range(TURNS)]
    return {name: {"cold": turns[0][name], "warm": np.mean([turn[name] for turn in turns[1:]])} for name in contenders}


def cifar_contest(model: str, networks: int, images: int, loaders: int) -> dict[str, float]:
    """Networks an hour with the whole CRD recipe, from the time of an epoch."""
    # The first study lets cuDNN choose its algorithms. A short one is subtracted, as a real run has 240 epochs.
    studies = [ours.cifar_study(model, networks, images, epochs) for epochs in (1, 1, 4)]
    _, short, long = (seconds(partial(run_ours, study)) for study in studies)
    network, split = gt.models.build(model, 100).cuda(), plain_cifar.random_split(images)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True):
        epochs = plain_cifar.train(network, split, ours.CRD["lr"], 3, loaders=loaders)
        plain = min(seconds(lambda: (next(epochs), torch.cuda.synchronize())) for _ in range(3))
    whole_run = CIFAR_EPOCHS * CIFAR_IMAGES / images
    return {"gemtheory": 3600 * networks / (whole_run * (long - short) / 3), "loop": 3600 / (whole_run * plain)}
