"""The CRD recipe on images of CIFAR's size, augmentation included, with one network on each core."""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from joblib import Parallel, cpu_count, delayed

import gemtheory as gt
from experiments.benchmark import ours, plain_cifar
from experiments.benchmark.turns import serve

IMAGES = 64 * 20
SHARES = 1000  # it times one share of a study that is long enough to be compiled, as a real one is


def one_plain(model: str, epochs: int) -> None:
    list(plain_cifar.train(gt.models.build(model, 100), plain_cifar.random_split(IMAGES), ours.CRD["lr"], epochs))


def train_plain(model: str, epochs: int) -> None:
    Parallel(-1)(delayed(one_plain)(model, epochs) for _ in range(cpu_count()))


def train_ours(model: str, epochs: int) -> None:
    with tempfile.TemporaryDirectory() as store:
        study = ours.cifar_study(model, SHARES * cpu_count(), IMAGES, epochs)
        gt.run(study, store, -1, device="cpu", part=(1, SHARES), progress=False)


def images_a_second(train: Callable[[int], None]) -> float:
    """In training. A shorter run is subtracted, as real ones have 240 epochs to spread their start over."""
    short, long = 1, 3
    train(short)  # starts the workers, and compiles
    clock = [time.perf_counter()]
    for epochs in (short, long):
        train(epochs)
        clock.append(time.perf_counter())
    return cpu_count() * IMAGES * (long - short) / float(np.diff(clock, 2)[0])


def rates(model: str) -> dict[str, float]:
    trainers = {"gemtheory": train_ours, "PyTorch loop": train_plain}
    return {name: images_a_second(partial(train, model)) for name, train in trainers.items()}


if __name__ == "__main__":
    serve(partial(rates, sys.argv[1]))
