"""Time whole studies beside the peers, record them in timings.json, and rewrite the tables in docs/speed.md.

python -m experiments.benchmark --seed SEED [PART ...]

It needs Linux, the benchmark extra, and a machine that is otherwise idle.
"""

import argparse
import json
import tempfile
from dataclasses import astuple
from pathlib import Path
from statistics import mean
from typing import Any

from experiments.benchmark import summary
from experiments.benchmark.turns import Entry, answer_of, take_turns
from experiments.benchmark.workloads import MLPS, OWN_CODE, TINY, WIDE, Workload, drawn

RECORD = Path(__file__).with_name("timings.json")
PARTS = ("mlps", "convolutional", "others", "images", "waits")
WARM_TURNS = 2
# The peers get the memory settings that gemtheory's workers have.
HEAP = {"hugetlb": 1, "mmap_threshold": 32 << 20, "trim_threshold": 2**31 - 1}
PEER_ENVIRONMENT = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in HEAP.items())}


def contest(workload: Workload, rivals: list[str], title: str = "", **ours: Any) -> dict[str, Any]:
    """A cold turn each, and then warm ones. A rival is a peer, or gemtheory with "one worker"."""
    fields, entries, chosen = json.dumps(astuple(workload)), {}, {}
    with tempfile.TemporaryDirectory() as cache:
        for label in ["gemtheory", *rivals]:
            name, environment = label, PEER_ENVIRONMENT
            if label in ("gemtheory", "one worker"):
                name, environment = "ours", {"GEMTHEORY_CACHE": cache}
                chosen[label] = ours if label == "gemtheory" else {"jobs": 1}
            elif ours or workload is TINY:  # timed in full
                chosen[label] = {"width": TINY.networks // 2} if label == "jax" else {}
            else:
                chosen[label] = answer_of(Entry("contender", ("pilot", name, fields, "{}"), 1, environment))
            arguments = ("contend", name, fields, json.dumps(chosen[label]))
            entries[label] = Entry("contender", arguments, 1 + WARM_TURNS, environment)
        times = {label: chosen[label] | _timings(turns, workload) for label, turns in take_turns(entries).items()}
    print(
        title or workload.name,
        {label: (round(t["cold"], 1), round(t["warm"], 2)) for label, t in times.items()},
        flush=True,
    )
    return {"title": title or workload.name, "workload": astuple(workload), "times": times}


def _timings(turns: list[dict[str, Any]], workload: Workload) -> dict[str, Any]:
    """For the whole study, of which a slow peer trains a share."""
    cold, *rounds = (turn.pop("seconds") for turn in turns)
    scale, warm = workload.networks / turns[0]["networks"], mean(rounds)
    times = {"cold": cold - warm + warm * scale, "warm": warm * scale, "rounds": [scale * one for one in rounds]}
    return turns[0] | times | {"memory": max(turn["memory"] for turn in turns)}


def measured(part: str, seed: int) -> Any:
    workloads = drawn(seed)
    if part == "mlps":
        return [contest(workload, ["jax"]) for workload in workloads[:MLPS]]
    if part == "convolutional":
        return [contest(workload, ["jax", "loop"]) for workload in workloads[MLPS:]]
    if part == "others":
        return [
            contest(WIDE, ["loop"]),
            contest(TINY, ["jax", "loop"]),
            contest(workloads[0].lasting(8), ["one worker"], "two workers"),
            contest(OWN_CODE, ["loop"], "own loop", learner="own loop"),
            contest(OWN_CODE, ["forest"], "random forest", learner="forest"),
        ]
    if part == "images":
        return {model: answer_of(Entry("full_networks", [model])) for model in summary.FULL_NETWORKS}
    return answer_of(Entry("waits", []))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("parts", nargs="*", help=f"by default all of: {', '.join(PARTS)}")
    arguments, record = parser.parse_args(), json.loads(RECORD.read_text()) if RECORD.exists() else {}
    if record.get("seed") != arguments.seed:
        record = {"seed": arguments.seed}
    for part in arguments.parts or PARTS:
        record[part] = measured(part, arguments.seed)
        RECORD.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n")
    if record.keys() >= set(PARTS):
        summary.write(record)


if __name__ == "__main__":
    main()
