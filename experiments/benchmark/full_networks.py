"""The CRD recipe on images of CIFAR's size, augmentation included, with one network on each core."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from joblib import Parallel, cpu_count, delayed

import gemtheory as gt
from experiments.benchmark import ours, plain_cifar
from experiments.benchmark.turns import serve
from gemtheory.runner import heap
from gemtheory.runner.preparation import prepare
from gemtheory.runner.torch_settings import fastest_libraries

IMAGES, EPOCHS, SECONDS = 64 * 10, 1000, 15
CPU = torch.device("cpu")


def images_a_second(epochs_done: Iterator[float]) -> float:
    """From the second epoch on, as a real run has 240 to spread its start over."""
    first = next(done for done in epochs_done if done >= 1)
    start = time.perf_counter()
    last = next(done for done in epochs_done if time.perf_counter() - start > SECONDS)
    return IMAGES * (last - first) / (time.perf_counter() - start)


def plain_rate(model: str) -> float:
    network, split = gt.models.build(model, 100), plain_cifar.random_split(IMAGES)
    return images_a_second(plain_cifar.train(network, split, ours.CRD["lr"], EPOCHS))


def our_rate(model: str) -> float:
    """With the settings of gemtheory's own workers."""
    heap.keep_freed_memory()
    (job,) = prepare(ours.cifar_study(model, cpu_count(), IMAGES, EPOCHS), CPU).jobs.values()
    with fastest_libraries(CPU, job.learner.needs.large_products):
        fit = job.learner.start(job.group(np.zeros((1, 3), int), CPU))
        return images_a_second(share * EPOCHS for share in fit.steps(None))


def on_every_core(rate: Callable[[str], float], model: str) -> float:
    return sum(Parallel(-1)(delayed(rate)(model) for _ in range(cpu_count())))


def rates(model: str) -> dict[str, float]:
    plain = on_every_core(plain_rate, model)  # first, as the other changes how the workers keep memory
    return {"gemtheory": on_every_core(our_rate, model), "PyTorch loop": plain}


if __name__ == "__main__":
    serve(partial(rates, sys.argv[1]))
