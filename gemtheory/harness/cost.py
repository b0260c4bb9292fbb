"""What a study will cost, before it is run."""

import time
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch

from gemtheory.harness.capacity import memory_bytes, stored_bytes
from gemtheory.harness.devices import chosen_device
from gemtheory.harness.execution import batch_size, run_flops, steps
from gemtheory.harness.preparation import Prepared, prepare
from gemtheory.seeds import preserved_globals
from gemtheory.study import Study
from gemtheory.sweeps import Sweep
from gemtheory.tables import Printable, Table, duration
from gemtheory.training.loop import Training
from gemtheory.training.processor import training_settings

TIMED_SECONDS = 0.3
TIMED_FLOPS = {"cpu": 2e10, "cuda": 1e13}  # a larger batch is timed on a part of it


@dataclass(frozen=True)
class PointCost:
    name: str
    runs: int
    steps: int  # of one run
    flops: float
    seconds: float | None
    memory_bytes: float
    stored_bytes: int


@dataclass(frozen=True, repr=False)
class Cost(Printable):
    points: tuple[PointCost, ...]
    device: str
    without_data: bool

    def table(self) -> Table:
        def row(name: str, steps: str, some: tuple[PointCost, ...]) -> list[str]:
            seconds = [point.seconds for point in some if point.seconds is not None]
            amounts = [f"{sum(p.runs for p in some):,}", steps, f"{sum(p.flops for p in some):.1e}"]
            sizes = [
                f"{max(p.memory_bytes for p in some) / 1e6:,.0f} MB",
                f"{sum(p.stored_bytes for p in some) / 1e6:,.1f} MB",
            ]
            return [name, *amounts, duration(sum(seconds)) if seconds else "not timed", *sizes]

        rows = [row(point.name, f"{point.steps:,}", (point,)) for point in self.points]
        rows += [row("all", "", self.points)] * (len(self.points) > 1)
        notes = [f"Times are scaled up from a few uncompiled steps on {self.device}; workers divide them."]
        notes += ["With no folder at data.root, blank images of the data set's size stood in."] * self.without_data
        return Table("Cost", ["study", "runs", "steps of each", "flops", "time", "memory", "stored"], rows, notes)


def cost(study: Study | Sweep, device: str | None = None, timed: bool = True) -> Cost:
    """Runs, arithmetic, memory, disk and, if `timed`, the time on one worker of this machine."""
    chosen, points, without_data = chosen_device(device), [], False
    for point in study.studies.values() if isinstance(study, Sweep) else [study]:
        with preserved_globals(), training_settings(1):
            stand_in = point.data.stand_in()
            without_data |= stand_in is not None
            prepared = prepare(point, stand_in or point.data.open(), chosen)
            rate = _flops_per_second(prepared, chosen) if timed and point.recipe.epochs else None
        jobs, each = list(prepared.jobs.values()), point.runs_per_objective
        flops = each * sum(run_flops(job, prepared.anatomy) for job in jobs)
        memory, stored = memory_bytes(jobs[0], prepared), each * sum(stored_bytes(job, prepared) for job in jobs)
        points.append(
            PointCost(point.name, each * len(jobs), steps(jobs[0]), flops, rate and flops / rate, memory, stored)
        )
    return Cost(tuple(points), "one core" if chosen.type == "cpu" else torch.cuda.get_device_name(chosen), without_data)


def _flops_per_second(prepared: Prepared, device: torch.device) -> float:
    job = next(iter(prepared.jobs.values()))
    per_example = 3 * prepared.anatomy.flops * job.execution.width * (1 if job.objective.shift is None else 2)
    size = max(min(batch_size(job), int(TIMED_FLOPS[device.type] / per_example)), 2)
    recipe = replace(job.recipe, batch_size=size, micro_batches=1, drop_last=True, epochs=10**6)
    job = replace(job, recipe=recipe, curve_epochs=(), execution=replace(job.execution, compiled=False))
    members = np.arange(job.execution.width)[:, None] * np.array([1, 0, 0])
    training = Training(job, members, device).steps()
    list(islice(training, 2))  # these choose kernels and allocate
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < TIMED_SECONDS:
        next(training)
        count += 1
    if device.type == "cuda":
        torch.cuda.synchronize()
    return count * job.batch_edges[1] * per_example / (time.perf_counter() - start)
