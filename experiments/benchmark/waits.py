"""Everything else that a user waits for. The answer is seconds, by name."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import nbformat
import numpy as np
from nbclient import NotebookClient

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


def python(*arguments: Any) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def command(*arguments: str) -> float:
    return seconds(lambda: python(*arguments))


def analysis() -> dict[str, float]:
    losses = np.random.default_rng(0).random((10_000, 10_000), np.float32)
    took = seconds(lambda: gt.decompose(gt.Runs.from_arrays(losses[:, 0], losses, shared_test=True)))
    return {"decompose 10,000 runs × 10,000 shared examples": took}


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


def small_study(scratch: Path) -> dict[str, float]:
    """One study through each interface, with the imports."""
    study, stores = Path(__file__).parents[1] / "parts" / "small_spirals.toml", (scratch / str(n) for n in count())

    def code() -> str:
        runs = f"gt.run(gt.read_study({str(study)!r}, {{'draws': 1000}}), {str(next(stores))!r})"
        return f"import gemtheory as gt; print(gt.summarize({runs}))"

    def notebook() -> None:
        NotebookClient(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code())])).execute()

    ways = {
        "a script": lambda: python("-c", code()),
        "the command line": lambda: python(
            "-m", "gemtheory", "run", study, "--set=draws=1000", "--store", next(stores)
        ),
        "a new notebook": notebook,
    }
    return {f"train and summarise 1,000 small networks from {name}": seconds(work) for name, work in ways.items()}


def measure(scratch: Path) -> dict[str, float]:
    os.environ |= {"GEMTHEORY_CACHE": str(scratch), "MPLBACKEND": "Agg"}
    waits = {"gemtheory --help": command("-m", "gemtheory", "--help")}
    for code in ("import torch", "from gemtheory import decompose", "from gemtheory import run"):
        waits[code] = command("-c", code)
    return waits | small_study(scratch) | analysis() | many_runs(scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        serve(lambda: measure(Path(folder)))
