"""The tables of docs/speed.md, from the recorded timings."""

from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

from experiments.benchmark.workloads import MLPS, WORKLOADS
from experiments.documents import replace_block
from gemtheory.tables import Table

FORWARD_FLOPS = {"MobileNetV2": 2 * 6_523_648, "resnet20": 2 * 40_818_944, "vgg8": 2 * 96_192_512}
PEERS = ("jax", "vmap", "loop")


def studies(record: dict[str, Any]) -> Iterator[list[str]]:
    for name, workload in WORKLOADS.items():
        for label, one in record[name].items():
            share = workload.networks * workload.flops / one["warm"] / record["peak"]
            timed = f" ({one['networks']} timed)" * (one["networks"] < workload.networks)
            contender = label + f", {one.get('width')} wide" * (label in ("jax", "vmap")) + timed
            times = [
                f"{one['cold']:.1f}",
                f"{one['warm']:.1f}"
                + f" ({min(one['rounds']):.1f} to {max(one['rounds']):.1f})" * (len(one["rounds"]) > 1),
                f"{one['warm'] / record[name]['gemtheory']['warm']:.2f}",
            ]
            agreement = f"{one['gamma']:.3g} ± {one['gamma_error']:.1g}"
            yield [name * (label == "gemtheory"), contender, *times, f"{one['memory']:,.0f}", f"{share:.0%}", agreement]


def targets(record: dict[str, Any]) -> Iterator[list[str]]:
    def lead(workload: str, other: str, ours: str = "gemtheory", kind: str = "warm") -> float:
        return record[workload][other][kind] / record[workload][ours][kind]

    def row(work: str, reached: float, target: float, unit: str = "×", at_most: bool = False) -> list[str]:
        met = reached <= target if at_most else reached >= target
        return [work, f"{'≤ ' * at_most}{target:g}{unit}", f"{reached:.3g}{unit}", "yes" if met else "no"]

    for peer, target in zip(PEERS, (2, 3, 10), strict=True):
        yield row(f"MLPs against {peer}, geometric mean", geometric_mean(lead(name, peer) for name in MLPS), target)
    yield row("MLPs against jax, the least lead", min(lead(name, "jax") for name in MLPS), 1)
    yield row(
        "The user's own class: its time over the built-in's, at worst",
        max(lead(n, "own class") for n in MLPS),
        1.1,
        at_most=True,
    )
    yield row("cnn against the best peer", min(lead("cnn", peer) for peer in PEERS), 1.5)
    yield row("4x1024 against the best peer", min(lead("4x1024", peer) for peer in PEERS), 1)
    wide, vgg = WORKLOADS["4x1024"], record["vgg8"]
    yield row(
        "4x1024, share of the peak",
        100 * wide.networks * wide.flops / record["4x1024"]["gemtheory"]["warm"] / record["peak"],
        75,
        "%",
    )
    yield row("4x1024 in bf16 against the float32 loop", lead("4x1024", "loop", "bf16"), 2)
    yield row("vgg8, share of the peak", 100 * 3 * FORWARD_FLOPS["vgg8"] * vgg["ours"] / record["peak"], 75, "%")
    yield row("vgg8 in bf16 against the float32 loop", vgg["bf16"] / vgg["plain"], 2)
    for model, target in (("vgg8", 1), ("MobileNetV2", 2), ("resnet20", 2)):
        yield row(f"{model} against the loop", record[model]["ours"] / record[model]["plain"], target)
    yield row("GEM's step over ERM's, MobileNetV2", record["MobileNetV2"]["gem"], 1.02, at_most=True)
    yield row("Two workers against one, 2-64-64-2", lead("2-64-64-2", "one worker"), 1.8)
    yield row(
        "20 tiny networks, cold, against the faster loop",
        min(lead("20 tiny", o, kind="cold") for o in ("loop", "loop in one process")),
        1,
    )


def write(record: dict[str, Any]) -> None:
    images = [
        [model, *(f"{record[model][name]:,.0f}" for name in ("ours", "plain", "bf16"))] for model in FORWARD_FLOPS
    ]
    header = ["workload", "contender", "cold s", "warm s", "× gemtheory's", "peak MB", "of matrix peak", "Γ ± s.e."]
    tables = {
        "targets": Table("", ["work", "target", "reached", "met"], list(targets(record))),
        "studies": Table(
            "", header, list(studies(record)), [f"The matrix peak is {record['peak'] / 1e9:.0f} GFLOP/s."]
        ),
        "images": Table("", ["model", "gemtheory", "plain loop", "gemtheory in bf16"], images),
        "waits": Table("", ["wait", "seconds"], [[name, f"{took:.2f}"] for name, took in record["waits"].items()]),
    }
    for name, table in tables.items():
        replace_block("speed.md", name, table.markdown())
