"""Everything else that a user waits for. The answer is seconds, by name."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import gemtheory as gt
from experiments.benchmark.turns import serve
from gemtheory.report.page import write_report


def seconds(work: Callable[[], Any], repeats: int = 2) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def command(*arguments: str) -> float:
    return seconds(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True), 3)


def analysis() -> dict[str, float]:
    waits = {}
    for count in (1000, 10_000):
        losses = np.random.default_rng(0).random((count, 10_000), np.float32)

        def work(losses: np.ndarray = losses) -> None:
            gt.decompose(gt.Runs.from_arrays(losses[:, 0], losses, shared_test=True))

        name, took = f"from_arrays and decompose, {count:,} runs × 10,000 shared examples", seconds(work)
        tracemalloc.start()
        work()
        waits[f"{name} ({tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB beyond the input)"] = took
        tracemalloc.stop()
    return waits


def many_runs(scratch: Path) -> dict[str, float]:
    model = gt.models.factory("linear", inputs=2, num_classes=2)
    study = gt.Study(
        "many", gt.data.Spirals(32, 32), model, gt.Recipe(epochs=1), {"erm": gt.ERM(), "gem": gt.GEM()}, draws=50_000
    )
    store = scratch / "many"
    waits = {
        "draw, initialise, step once, measure and store 100,000 runs": seconds(
            lambda: gt.run(study, store, progress=False), 1
        )
    }
    waits["resume them"] = seconds(lambda: gt.run(study, store, progress=False))
    waits["load them"] = seconds(lambda: gt.load(store))
    gt.load(store).to_frame().to_csv(scratch / "many.csv")
    for name, source in {"analyze": store, "status": store, "analyze, from CSV,": scratch / "many.csv"}.items():
        waits[f"gemtheory {name} on them"] = command("-m", "gemtheory", name.partition(",")[0], str(source))
    curves = gt.run(
        replace(study, draws=500, recipe=gt.Recipe(epochs=50), curve_every=1), scratch / "curves", progress=False
    )
    waits["a curve of 51 epochs and 1,000 runs, drawn"] = seconds(lambda: gt.plots.curves(curves).figure.canvas.draw())
    waits["the HTML report of that study"] = seconds(
        lambda: write_report(scratch / "curves", scratch / "report.html"), 1
    )
    return waits


def growth(scratch: Path) -> dict[str, float]:
    """Each size in a process of its own, for its peak memory."""
    code = (
        "import sys, time, gemtheory as gt; model = gt.models.factory('linear', inputs=2, num_classes=2); "
        "study = gt.Study('growth', gt.data.Spirals(32, 10_000), model, gt.Recipe(epochs=1), draws=int(sys.argv[1])); "
        "start = time.time(); gt.decompose(gt.run(study, sys.argv[2], 1, progress=False)); "
        "print(time.time() - start, open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    waits = {}
    for draws in (1000, 10_000):
        output = subprocess.check_output([sys.executable, "-c", code, str(draws), scratch / f"growth-{draws}"])
        took, kilobytes = map(float, output.split())
        waits[f"run and decompose {draws:,} draws × 10,000 test examples (peak {kilobytes / 1e3:.0f} MB)"] = took
    return waits


def measure(cifar: Path, scratch: Path) -> dict[str, float]:
    os.environ |= {"GEMTHEORY_CACHE": str(scratch), "MPLBACKEND": "Agg"}
    waits = {"gemtheory --help": command("-m", "gemtheory", "--help")}
    for code in (
        "import torch",
        "from gemtheory import GEMLoss",
        "from gemtheory import decompose",
        "from gemtheory import run",
    ):
        waits[code] = command("-c", code)
    waits["CIFAR-100 from WebP Parquet, the first time"] = seconds(gt.data.CIFAR100(cifar).open, 1)
    waits["CIFAR-100 again"] = seconds(gt.data.CIFAR100(cifar).open, 1)
    images = torch.from_numpy(gt.data.CIFAR100(cifar).open().test.inputs)
    for shift in (gt.data.JPEG(10), gt.data.Blur(3)):
        waits[f"{type(shift).__name__} of 10,000 CIFAR images"] = seconds(
            lambda shift=shift: [shift(part) for part in images.split(64)]
        )
    return waits | analysis() | many_runs(scratch) | growth(scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        serve(lambda: measure(Path(sys.argv[1]), Path(folder)))
