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
from experiments.benchmark.workloads import WORKLOADS, Workload

CORES = sorted(os.sched_getaffinity(0))
PEERS = {"jax": ("jax_peer", "scanned"), "vmap": ("torch_peers", "vmapped"), "loop": ("torch_peers", "plain")}
PILOT_TURNS = {"jax": 5, "vmap": 2, "loop": 2}
PEER_SECONDS = 6  # a slower peer is timed on a share of the networks, and scaled up


def share_of_peer(peer: str, workload: Workload, scratch: Path, core: int, stacks: list[range]) -> np.ndarray:
    """Each worker keeps to one core, where JAX is at its fastest on small networks."""
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), {core})
    module, name = PEERS[peer]
    train, gaps = getattr(import_module(f"experiments.benchmark.{module}"), name), []
    for stack in stacks:
        train_loss, test_losses = train(workload, scratch, stack)
        np.savez(scratch / f"peer-{core}", train_loss, test_losses)
        gaps.append(np.stack([train_loss, test_losses.mean(axis=1)], axis=1))
    return np.concatenate(gaps)


def run_peer(peer: str, workload: Workload, scratch: Path, width: int, networks: int, jobs: int) -> np.ndarray:
    stacks = [range(start, start + width) for start in range(0, networks, width)]
    shares = (delayed(share_of_peer)(peer, workload, scratch, CORES[i], stacks[i::jobs]) for i in range(jobs))
    return np.concatenate(Parallel(jobs)(shares))


def run_ours(workload: Workload, scratch: Path, jobs: int | None = None, **options: Any) -> np.ndarray:
    import gemtheory as gt
    from experiments.benchmark.ours import study

    with tempfile.TemporaryDirectory(dir=scratch) as store:
        runs = gt.run(study(workload, scratch, **options), store, jobs, device="cpu", progress=False)
        return np.stack([runs.train_loss, runs.test_loss], axis=1)


def timed(work: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    losses = work()
    return time.perf_counter() - start, losses


def pilot(peer: str, workload: Workload, scratch: Path) -> dict[str, int]:
    """The peer's best width, and as many networks as it trains in about PEER_SECONDS."""
    jobs, each = len(CORES), dict.fromkeys(workload.widths if peer != "loop" else (1,), math.inf)
    for width in list(each) * PILOT_TURNS[peer]:
        # About a second of work, or the cost of one call to the workers would count against narrow stacks.
        networks = jobs * width * max(round(1 / (each[width] * jobs * width)), 1)
        seconds, _ = timed(partial(run_peer, peer, workload, scratch, width, networks, jobs))
        each[width] = min(each[width], seconds / networks)
    width = min(each, key=each.get)
    rounds = max(round(PEER_SECONDS / each[width] / (jobs * width)), 1)
    return {"width": width, "networks": min(rounds * jobs * width, workload.networks), "jobs": jobs}


def contend(name: str, workload: Workload, scratch: Path, **options: Any) -> dict[str, Any]:
    """One whole study. The first counts imports, workers and compiling."""
    work = partial(run_peer, name) if name in PEERS else run_ours
    seconds, losses = timed(lambda: work(workload, scratch, **options))
    squares = (losses[:, 0] - losses[:, 1]).astype(float) ** 2
    agreement = {"gamma": squares.mean(), "gamma_error": squares.std(ddof=1) / np.sqrt(len(squares))}
    return {"seconds": seconds, "networks": len(losses), **agreement}


if __name__ == "__main__":
    task, name, workload, scratch, options = sys.argv[1:]
    chosen = {"pilot": pilot, "contend": contend}[task]
    serve(partial(chosen, name, WORKLOADS[workload], Path(scratch), **json.loads(options)))
