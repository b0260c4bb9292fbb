"""Run the GPU tests on this machine's card, and time studies on it beside JAX and a plain PyTorch loop.

python -m experiments.card --seed SEED [--record]
python -m experiments.card --simulated

It needs the dev and benchmark extras, with JAX's CUDA build. --record rewrites the tables in docs/speed.md.
--simulated needs no card: it does the same at a tiny size on the simulated one, where the times mean nothing.
"""

import argparse
import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import torch
from joblib import cpu_count

from experiments.benchmark.summary import FULL_NETWORKS
from experiments.benchmark.workloads import MLPS, TINY, Workload, drawn
from experiments.card import timing
from experiments.card.simulation import simulated_card
from experiments.documents import replace_block
from gemtheory.tables import Table

ROOT = Path(__file__).parents[2]
CIFAR_NETWORKS, CIFAR_IMAGES = 10, 64 * 150


def tests_pass(simulated: bool) -> bool:
    chosen = ["-m", "gpu", "-n", str(min(cpu_count(), 8))]
    if simulated:
        chosen = ["-m", "simulated_card", "-k", "test_graphs_train"]
    return (
        subprocess.run([sys.executable, "-m", "pytest", "-q", *chosen, "tests/test_gpu.py"], cwd=ROOT).returncode == 0
    )


def mlp_table(workloads: list[Workload], seed: int) -> Table:
    rows, leads = [], {"warm": [], "cold": []}
    for workload in workloads:
        times = timing.mlp_contest(workload)
        row = [workload.name, str(workload.batch), f"{workload.networks:,} × {workload.steps:,}"]
        for kind, found in leads.items():
            ours, theirs = times["gemtheory"][kind], times["jax"][kind]
            found.append(theirs / ours)
            row += [f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}×"]
        rows.append(row)
    warm, cold = map(geometric_mean, leads.values())
    header = ["study", "batch", "networks × steps", "warm s", "JAX", "lead", "cold s", "JAX", "lead"]
    note = f"The geometric mean of the leads is {warm:.2f}× warm and {cold:.2f}× cold, with seed {seed}."
    return Table("", header, rows, [note])


def cifar_table(models: tuple[str, ...], networks: int, images: int, loaders: int) -> Table:
    rows = []
    for model in models:
        ours, loop = timing.cifar_contest(model, networks, images, loaders).values()
        rows.append([model, f"{ours:.1f}", f"{loop:.1f}", f"{ours / loop:.1f}×"])
    note = f"On one {torch.cuda.get_device_name()} with torch {torch.__version__}, in studies of {networks} networks."
    return Table("", ["model", "networks an hour", "plain loop", "lead"], rows, [note])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    only_one = parser.add_mutually_exclusive_group()
    only_one.add_argument("--record", action="store_true")
    only_one.add_argument("--simulated", action="store_true")
    arguments = parser.parse_args()
    if not (arguments.simulated or torch.cuda.is_available()):
        parser.error("this machine has no CUDA card; --simulated needs none")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX would keep most of the card
    passed = tests_pass(arguments.simulated)
    workloads, cifar = drawn(arguments.seed)[:MLPS], (FULL_NETWORKS, CIFAR_NETWORKS, CIFAR_IMAGES, min(cpu_count(), 8))
    if arguments.simulated:
        workloads, cifar = [replace(TINY, epochs=1, networks=2)], (("cnn",), 2, 4, 0)
    with simulated_card() if arguments.simulated else nullcontext():
        makers = {"card mlps": lambda: mlp_table(workloads, arguments.seed), "card images": lambda: cifar_table(*cifar)}
        for name, make in makers.items():
            text = make().markdown()
            print(text, flush=True)
            if arguments.record:
                replace_block("speed.md", name, text)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
