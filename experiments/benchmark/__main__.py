"""Time whole studies beside the peers, record them in timings.json, and rewrite the tables in docs/speed.md.

python -m experiments.benchmark --fashion IDX_FOLDER --cifar CIFAR100_FOLDER [PART ...]

It needs Linux, the benchmark extra, and a machine that is otherwise idle.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from experiments.benchmark import summary
from experiments.benchmark.workloads import MLPS, WORKLOADS, unpack_fashion

RECORD = Path(__file__).with_name("timings.json")
FULL_NETWORKS = ("MobileNetV2", "resnet20", "vgg8")
PARTS = ("peak", *WORKLOADS, *FULL_NETWORKS, "waits")
# The fastest peer gets the memory settings that gemtheory makes for itself.
HEAP = {"hugetlb": 1, "mmap_threshold": 32 << 20, "trim_threshold": 2**31 - 1}
ENVIRONMENTS = {"jax": {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in HEAP.items())}}


def call(module: str, *arguments: Any, **environment: str) -> tuple[Any, float]:
    """What a child prints, and the peak memory of it and its workers in MB."""
    command = [sys.executable, "-m", f"experiments.benchmark.{module}", *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as child:
        peak = 0
        while child.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(process.memory_info().rss for process in [child, *child.children()]))
            time.sleep(0.2)
        return json.loads(child.stdout.readline()), peak / 1e6


def contest(workload: str, scratch: Path) -> dict[str, Any]:
    results, cache = {}, tempfile.mkdtemp(dir=scratch)  # empty, so that our cold time counts all compiling

    def enter(label: str, name: str, repeats: int = 1, **options: Any) -> None:
        arguments = ("contend", name, workload, scratch, json.dumps(options | {"repeats": repeats}))
        result, memory = call("contender", *arguments, TORCHINDUCTOR_CACHE_DIR=cache, **ENVIRONMENTS.get(name, {}))
        results[label] = result | options | {"memory": memory}
        print(workload, label, results[label], flush=True)

    enter("gemtheory", "ours", 2)
    for peer in ("jax", "vmap", "loop"):
        best = call("contender", "pilot", peer, workload, scratch, "{}", **ENVIRONMENTS.get(peer, {}))[0]
        enter(peer, peer, 2 if peer == "jax" else 1, **best)
    if workload == "20 tiny":  # workers take longer to start than they save
        enter("loop in one process", "loop", width=1, networks=20, jobs=1)
    if workload in MLPS:
        enter("own class", "ours", own_class=True)
    if workload in ("784-128-10", "4x1024"):
        enter("bf16", "ours", precision="bfloat16")
    if workload == "2-64-64-2":
        enter("one worker", "ours", jobs=1)
    return results


def matrix_peak() -> float:
    """The best float32 flops of all cores on large products, through torch's fastest route."""
    import torch

    from gemtheory.training.processor import training_settings

    best, left, right = 0.0, torch.randn(2048, 2048), torch.randn(2048, 2048)
    with training_settings(psutil.cpu_count(logical=False)):
        for _ in range(30):
            start = time.perf_counter()
            left @ right
            best = max(best, 2 * 2048**3 / (time.perf_counter() - start))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", type=Path, required=True)
    parser.add_argument("--cifar", type=Path, required=True)
    parser.add_argument("parts", nargs="*", help=f"by default all of: {', '.join(PARTS)}")
    arguments, record = parser.parse_args(), json.loads(RECORD.read_text()) if RECORD.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        unpack_fashion(arguments.fashion, Path(scratch))
        for part in arguments.parts or PARTS:
            if part == "peak":
                record[part] = matrix_peak()
            elif part in WORKLOADS:
                record[part] = contest(part, Path(scratch))
            else:
                record[part] = call(*(["waits"] if part == "waits" else ["full_networks", part]), arguments.cifar)[0]
                print(part, record[part], flush=True)
            RECORD.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n")
    if record.keys() >= set(PARTS):
        summary.write(record)


if __name__ == "__main__":
    main()
