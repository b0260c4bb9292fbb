"""The CRD recipe on CIFAR-100, augmentation included, with one network on each core."""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from joblib import Parallel, cpu_count, delayed

import gemtheory as gt
from experiments.benchmark import plain_cifar
from experiments.benchmark.turns import serve

TRAIN, TEST, EPOCHS = 64 * 40, 256, 2
CRD = {
    "optimizer": "sgd",
    "lr": 0.01,
    "momentum": 0.9,
    "weight_decay": 5e-4,
    "augmentation": {"crop": "padded", "flip": True},
}
STATISTICS = {"mean": (0.5071, 0.4867, 0.4408), "std": (0.2675, 0.2565, 0.2761)}


def one_plain(model: str, train: plain_cifar.Split, test: plain_cifar.Split, epochs: int) -> None:
    network = gt.models.build(model, 100)
    list(plain_cifar.train(network, train, 0.01, epochs))
    plain_cifar.measure(network, train), plain_cifar.measure(network, test)


def plain(model: str, train: plain_cifar.Split, test: plain_cifar.Split, epochs: int) -> None:
    train, test = ((np.ascontiguousarray(x.transpose(0, 2, 3, 1)), y) for x, y in (train, test))
    Parallel(-1)(delayed(one_plain)(model, train, test, epochs) for _ in range(cpu_count()))


def ours(model: str, train: plain_cifar.Split, test: plain_cifar.Split, epochs: int, precision: str = "model") -> None:
    recipe = gt.Recipe(**CRD | {"augmentation": CRD["augmentation"] | STATISTICS}, epochs=epochs, precision=precision)
    data, factory = gt.data.Arrays(*train, *test, images=True), gt.models.factory(model, num_classes=100)
    with tempfile.TemporaryDirectory() as store:
        gt.run(gt.Study("benchmark", data, factory, recipe, draws=cpu_count()), store, -1, device="cpu", progress=False)


def gem_overhead(model: str, train: plain_cifar.Split, test: plain_cifar.Split) -> float:
    """The median ratio of GEM's step to ERM's, taken in turn."""
    from gemtheory.harness.preparation import prepare
    from gemtheory.training.loop import Training
    from gemtheory.training.processor import training_settings

    data, cpu = gt.data.Arrays(*train, *test, images=True), torch.device("cpu")
    study = gt.Study(
        "pair", data, gt.models.factory(model, num_classes=100), gt.Recipe(**CRD), {"erm": gt.ERM(), "gem": gt.GEM()}
    )
    with training_settings(1):
        loops = [
            Training(job, np.zeros((1, 3), int), cpu).steps() for job in prepare(study, data.open(), cpu).jobs.values()
        ]
        clock = [time.perf_counter()] + [next(loop) and time.perf_counter() for _ in range(80) for loop in loops]
    erm, gem = np.diff(clock).reshape(-1, 2).T
    return float(np.median(gem / erm))


def images_a_second(work: Callable[[int], None]) -> float:
    """In training. A run of no epochs is subtracted, as real runs have 240 to spread that over."""
    clock = [time.perf_counter()] + [work(epochs) or time.perf_counter() for epochs in (0, EPOCHS)]
    return cpu_count() * TRAIN * EPOCHS / float(np.diff(clock, 2)[0])


def main(contender: str, model: str, root: str) -> None:
    sampler = gt.data.CIFAR100(root).open()
    train, test = (
        (s.inputs[rows], s.targets[rows])
        for s, rows in ((sampler.train, np.arange(TRAIN)), (sampler.test, np.arange(TEST)))
    )
    if contender == "gem":
        serve(lambda: {"value": gem_overhead(model, train, test)})
        return
    work = {"ours": ours, "plain": plain, "bf16": partial(ours, precision="bfloat16")}[contender]
    work(model, train, test, 0)  # starts the workers
    serve(lambda: {"value": images_a_second(partial(work, model, train, test))})


if __name__ == "__main__":
    main(*sys.argv[1:])
