"""One contender on one workload, in a process of its own."""

import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from experiments.benchmark.turns import serve
from experiments.benchmark.workloads import Workload

CORES = sorted(os.sched_getaffinity(0))
PEERS = {"jax": ("jax_peer", "scanned"), "loop": ("torch_peer", "looped"), "forest": ("forest_peer", "fitted")}
PEER_SECONDS = 4  # a peer that would take longer is timed on a share of the networks, and scaled up
PILOT_SECONDS = 0.3


def share_of_peer(peer: str, workload: Workload, folder: str, core: int, stacks: list[range]) -> np.ndarray:
    """Each worker keeps to one core, where JAX is at its fastest on small networks."""
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), {core})
    module, name = PEERS[peer]
    train, gaps = getattr(import_module(f"experiments.benchmark.{module}"), name), []
    for stack in stacks:
        train_loss, test_losses = train(workload, stack)
        np.savez(Path(folder, f"{stack[0]}"), train_loss, test_losses)
        gaps.append(np.stack([train_loss, test_losses.mean(axis=1)], axis=1))
    return np.concatenate(gaps)


def run_peer(peer: str, workload: Workload, folder: str, width: int = 1, networks: int | None = None) -> np.ndarray:
    stacks, jobs = [range(start, start + width) for start in range(0, networks or workload.networks, width)], len(CORES)
    shares = (delayed(share_of_peer)(peer, workload, folder, CORES[i], stacks[i::jobs]) for i in range(jobs))
    return np.concatenate(Parallel(jobs)(shares))


def run_ours(workload: Workload, folder: str, jobs: int | None = None, learner: str = "network") -> np.ndarray:
    import gemtheory as gt
    from experiments.benchmark.ours import study

    runs = gt.run(study(workload, learner), folder, jobs, device="cpu", progress=False)
    return np.stack([runs.train_loss, runs.test_loss], axis=1)


def timed(work: Callable[[str], np.ndarray]) -> tuple[float, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        losses = work(folder)
        return time.perf_counter() - start, losses


def widths_to_try(peer: str, workload: Workload) -> list[int]:
    """JAX does best when a stack's weights and activations about fill the cache."""
    if peer != "jax" or workload.channels:
        return [1]
    numbers = sum(4 * a * b + 2 * workload.batch * b for a, b in workload.dense)
    widths = (2 ** round(math.log2(max(total / numbers, 1))) for total in (2**17, 2**19, 2**21))
    return sorted({min(width, workload.networks // len(CORES)) for width in widths})


def pilot(peer: str, workload: Workload) -> dict[str, int]:
    """The peer's best width, and as many networks as it trains in about PEER_SECONDS."""
    each = dict.fromkeys(widths_to_try(peer, workload), math.inf)

    def networks(width: int, seconds: float) -> int:
        at_once = len(CORES) * width
        return at_once * max(round(min(seconds / each[width], workload.networks) / at_once), 1)

    for width in list(each) * (3 if len(each) > 1 else 2):  # the first turn compiles
        count = networks(width, PILOT_SECONDS)
        seconds, _ = timed(partial(run_peer, peer, workload, width=width, networks=count))
        each[width] = min(each[width], seconds / count)
    best = min(each, key=each.get)
    return {"width": best, "networks": networks(best, PEER_SECONDS)}


def contend(name: str, workload: Workload, **options: Any) -> dict[str, Any]:
    """One whole study. The first counts imports, workers and compiling."""
    work = partial(run_peer, name) if name in PEERS else run_ours
    seconds, losses = timed(partial(work, workload, **options))
    squares = (losses[:, 0] - losses[:, 1]).astype(float) ** 2
    agreement = {"gamma": squares.mean(), "gamma_error": squares.std(ddof=1) / np.sqrt(len(squares))}
    return {"seconds": seconds, "networks": len(losses), **agreement}


if __name__ == "__main__":
    task, name, fields, options = sys.argv[1:]
    workload = Workload(*(tuple(field) if isinstance(field, list) else field for field in json.loads(fields)))
    serve(partial({"pilot": pilot, "contend": contend}[task], name, workload, **json.loads(options)))
