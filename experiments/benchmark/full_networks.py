"""The CRD recipe on CIFAR-100, augmentation included, with one network on each core. It prints one line of JSON."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, cpu_count, delayed

import gemtheory as gt
from experiments.benchmark import plain_cifar

TRAIN, TEST = 64 * 40, 256
REPEATS = 2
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


def measure(model: str, root: Path) -> dict[str, float]:
    """Images a second in training. A run of no epochs is subtracted, as real runs have 240 to spread that over."""
    sampler = gt.data.CIFAR100(root).open()
    train, test = (
        (s.inputs[rows], s.targets[rows])
        for s, rows in ((sampler.train, np.arange(TRAIN)), (sampler.test, np.arange(TEST)))
    )
    contenders = {"ours": ours, "plain": plain, "bf16": lambda *arguments: ours(*arguments, precision="bfloat16")}
    result = {}
    for name, work in contenders.items():
        seconds: dict[int, list[float]] = {0: [], 1: []}
        for epochs in [0, 1] * REPEATS:
            start = time.perf_counter()
            work(model, train, test, epochs)
            seconds[epochs].append(time.perf_counter() - start)
        result[name] = cpu_count() * TRAIN / (min(seconds[1]) - min(seconds[0]))
    return result | ({"gem": gem_overhead(model, train, test)} if model == "MobileNetV2" else {})


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]))))
