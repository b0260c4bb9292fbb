"""One contender on one workload, in a process of its own. It prints one line of JSON."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from experiments.benchmark.workloads import WORKLOADS, Workload

CORES = sorted(os.sched_getaffinity(0))
PEERS = {"jax": ("jax_peer", "scanned"), "vmap": ("torch_peers", "vmapped"), "loop": ("torch_peers", "plain")}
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
    jobs, each = len(CORES), {}
    for width in workload.widths if peer != "loop" else (1,):
        seconds = [timed(lambda w=width: run_peer(peer, workload, scratch, w, jobs * w, jobs))[0] for _ in range(2)]
        each[width] = min(seconds) / (jobs * width)
    width = min(each, key=each.get)
    rounds = max(round(PEER_SECONDS / each[width] / (jobs * width)), 1)
    return {"width": width, "networks": min(rounds * jobs * width, workload.networks), "jobs": jobs}


def contend(name: str, workload: Workload, scratch: Path, repeats: int, **options: Any) -> dict[str, Any]:
    """Cold counts imports, workers and compiling. Warm is the best of the runs that follow in the same process."""

    def work() -> np.ndarray:
        return run_peer(name, workload, scratch, **options) if name in PEERS else run_ours(workload, scratch, **options)

    cold, losses = timed(work)
    warm = min(timed(work)[0] for _ in range(repeats))
    whole, squares = warm * workload.networks / len(losses), (losses[:, 0] - losses[:, 1]).astype(float) ** 2
    agreement = {"gamma": squares.mean(), "gamma_error": squares.std(ddof=1) / np.sqrt(len(squares))}
    return {"cold": max(cold - warm, 0) + whole, "warm": whole, "networks": len(losses), **agreement}


if __name__ == "__main__":
    task, name, workload, scratch, options = sys.argv[1:]
    print(
        json.dumps(
            {"pilot": pilot, "contend": contend}[task](name, WORKLOADS[workload], Path(scratch), **json.loads(options))
        )
    )
