"""Time whole studies beside the peers, record them in timings.json, and rewrite the tables in docs/speed.md.

python -m experiments.benchmark --fashion IDX_FOLDER --cifar CIFAR100_FOLDER [PART ...]

It needs Linux, the benchmark extra, and a machine that is otherwise idle.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from experiments.benchmark import summary
from experiments.benchmark.turns import ROUNDS, Entry, answer_of, take_turns
from experiments.benchmark.workloads import MLPS, WORKLOADS, unpack_fashion

RECORD = Path(__file__).with_name("timings.json")
FULL_NETWORKS = ("MobileNetV2", "resnet20", "vgg8")
PARTS = ("peak", *WORKLOADS, *FULL_NETWORKS, "waits")
# The fastest peer gets the memory settings that gemtheory makes for itself.
HEAP = {"hugetlb": 1, "mmap_threshold": 32 << 20, "trim_threshold": 2**31 - 1}
ENVIRONMENTS = {"jax": {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in HEAP.items())}}


def contest(workload: str, scratch: Path) -> dict[str, Any]:
    """A cold turn each, then warm ones: several where the contest is close, and one for the rest."""
    cache = {"TORCHINDUCTOR_CACHE_DIR": tempfile.mkdtemp(dir=scratch)}  # empty, so that cold counts all compiling
    entries, chosen = {}, {}

    def enter(label: str, name: str, close: bool = True, **options: Any) -> None:
        arguments = ("contend", name, workload, scratch, json.dumps(options))
        entries[label] = Entry("contender", arguments, 1 + (ROUNDS if close else 1), ENVIRONMENTS.get(name, cache))
        chosen[label] = options

    enter("gemtheory", "ours")
    for peer in ("jax", "vmap", "loop"):
        pilot = Entry("contender", ("pilot", peer, workload, scratch, "{}"), 1, ENVIRONMENTS.get(peer, {}))
        enter(peer, peer, peer == "jax" or (peer == "loop" and workload not in MLPS), **answer_of(pilot))
    if workload == "20 tiny":  # workers take longer to start than they save
        enter("loop in one process", "loop", width=1, networks=20, jobs=1)
    if workload in MLPS:
        enter("own class", "ours", own_class=True)
    if workload in ("784-128-10", "4x1024"):
        enter("bf16", "ours", workload not in MLPS, precision="bfloat16")
    if workload == "2-64-64-2":
        enter("one worker", "ours", jobs=1)
    networks = WORKLOADS[workload].networks
    return {label: _timings(turns, networks) | chosen[label] for label, turns in take_turns(entries).items()}


def _timings(turns: list[dict[str, Any]], networks: int) -> dict[str, Any]:
    """For the whole study, of which a slow peer trains a share."""
    cold, *rounds = (turn.pop("seconds") for turn in turns)
    scale, warm = networks / turns[0]["networks"], median(rounds)
    times = {"cold": max(cold - warm, 0) + warm * scale, "warm": warm * scale, "rounds": [scale * r for r in rounds]}
    return turns[0] | times | {"memory": max(turn["memory"] for turn in turns)}


def full_network(model: str, cifar: Path) -> dict[str, float]:
    entries = {name: Entry("full_networks", (name, model, cifar), ROUNDS) for name in ("ours", "plain", "bf16")}
    if model == "MobileNetV2":
        entries["gem"] = Entry("full_networks", ("gem", model, cifar))
    return {name: median(turn["value"] for turn in turns) for name, turns in take_turns(entries).items()}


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
            elif part in FULL_NETWORKS:
                record[part] = full_network(part, arguments.cifar)
            else:
                record[part] = answer_of(Entry("waits", [arguments.cifar]))
            print(part, record[part], flush=True)
            RECORD.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n")
    if record.keys() >= set(PARTS):
        summary.write(record)


if __name__ == "__main__":
    main()
