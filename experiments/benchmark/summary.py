"""The tables of docs/speed.md, from the recorded timings."""

from statistics import geometric_mean
from typing import Any

from experiments.benchmark.workloads import Workload
from experiments.documents import replace_block
from gemtheory.tables import Table

FULL_NETWORKS = ("MobileNetV2", "resnet20", "vgg8")
RIVALS = {"jax": "JAX", "loop": "PyTorch loop", "forest": "scikit-learn", "one worker": "one worker"}
HEADER = ["study", "batch", "networks × steps", "rival", "warm s", "its warm s", "lead", "cold s", "its cold s", "lead"]


def _lead(contest: dict[str, Any], kind: str) -> float:
    """Over the best rival."""
    ours, *rivals = (times[kind] for times in contest["times"].values())
    return min(rivals) / ours


def _studies(contests: list[dict[str, Any]], notes: list[str]) -> Table:
    rows = []
    for contest in contests:
        workload, (ours, *_) = Workload(*contest["workload"]), contest["times"].values()
        size = f"{workload.networks:,} × {workload.steps:,}"
        for label, rival in list(contest["times"].items())[1:]:
            row = [contest["title"], str(workload.batch), size, RIVALS[label]]
            if label == "forest":
                row[1:3] = "", f"{workload.networks:,}"
            for kind in ("warm", "cold"):
                row += [f"{ours[kind]:.2f}", f"{rival[kind]:.2f}", f"{rival[kind] / ours[kind]:.2f}×"]
            rows.append(row)
    return Table("", HEADER, rows, notes)


def _disagreement(contest: dict[str, Any]) -> float:
    """Between gemtheory's Γ and JAX's, in standard errors."""
    ours, theirs = contest["times"]["gemtheory"], contest["times"]["jax"]
    return abs(ours["gamma"] - theirs["gamma"]) / (ours["gamma_error"] ** 2 + theirs["gamma_error"] ** 2) ** 0.5


def write(record: dict[str, Any]) -> None:
    warm, cold = (geometric_mean(_lead(contest, kind) for contest in record["mlps"]) for kind in ("warm", "cold"))
    notes = [
        f"The geometric mean of the leads is {warm:.2f}× warm and {cold:.2f}× cold, with seed {record['seed']}.",
        f"The two estimates of Γ differ by at most {max(map(_disagreement, record['mlps'])):.1f} standard errors.",
    ]
    images = [[model, *(f"{rate:,.0f}" for rate in record["images"][model].values())] for model in FULL_NETWORKS]
    tables = {
        "mlps": _studies(record["mlps"], notes),
        "convolutional": _studies(record["convolutional"], []),
        "others": _studies(record["others"], []),
        "images": Table("", ["model", *record["images"][FULL_NETWORKS[0]]], images),
        "waits": Table("", ["wait", "seconds"], [[name, f"{took:.2f}"] for name, took in record["waits"].items()]),
    }
    for name, table in tables.items():
        replace_block("speed.md", name, table.markdown())
