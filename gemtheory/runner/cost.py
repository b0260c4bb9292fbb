"""What a study will cost, before it is run."""

from dataclasses import dataclass

import torch

from gemtheory.runner.capacity import memory_bytes, stored_bytes
from gemtheory.runner.devices import chosen_device
from gemtheory.runner.job import Job
from gemtheory.runner.preparation import Prepared, prepare
from gemtheory.runner.torch_settings import torch_settings
from gemtheory.seeds import preserved_globals
from gemtheory.sharing import sharing
from gemtheory.study.study import Study
from gemtheory.study.sweeps import Sweep
from gemtheory.tables import Printable, Table, duration


@dataclass(frozen=True)
class PointCost:
    name: str
    runs: int
    steps: int  # of one run
    flops: float
    seconds: float | None
    memory_bytes: float
    stored_bytes: int
    how: dict[str, str]  # each arm is trained, in words
    untimed: tuple[str, ...]  # the arms that `seconds` and `flops` leave out


@dataclass(frozen=True, repr=False)
class Cost(Printable):
    """What a study will take. It prints as a table.

    Attributes
    ----------
    points
        For each point of a sweep, or for the one study: `runs`, `flops`, `seconds`, `memory_bytes`, `stored_bytes`, and
        `how` each arm is trained.
    device
        What the times are for.
    without_data
        Whether random examples of the same size stood in for a data set that is not on this machine.
    """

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
        if len(self.points) > 1:
            rows.append(row("all", "", self.points))
        notes = [f"Times are scaled up from a few steps on {self.device}; workers divide them."]
        notes += dict.fromkeys(f"{arm} is trained {how}." for point in self.points for arm, how in point.how.items())
        if untimed := dict.fromkeys(arm for point in self.points for arm in point.untimed):
            notes.append(f"The time and flops leave out {', '.join(untimed)}, whose cost cannot be foreseen.")
        if self.without_data:
            notes.append("With no folder at data.root, blank images of the data set's size stood in.")
        return Table("Cost", ["study", "runs", "steps of each", "flops", "time", "memory", "stored"], rows, notes)


def cost(study: Study | Sweep, device: str | None = None, timed: bool = True) -> Cost:
    """Runs, arithmetic, memory, disk and, if `timed`, the time on one worker of this machine.

    Parameters
    ----------
    study
        A `gt.Study` or a `gt.Sweep`.
    device
        As for `gt.run`.
    timed
        Whether to train for a moment, to foresee the time.

    Returns
    -------
    Cost
        The figures of each point.
    """
    chosen, points, without_data = chosen_device(device), [], False
    with sharing(), preserved_globals(), torch_settings(1):
        for point in study.studies.values() if isinstance(study, Sweep) else [study]:
            stand_in = point.data.stand_in()
            without_data |= stand_in is not None
            points.append(_point_cost(prepare(point, chosen, sampler=stand_in), timed))
    return Cost(tuple(points), "one core" if chosen.type == "cpu" else torch.cuda.get_device_name(chosen), without_data)


def _point_cost(prepared: Prepared, timed: bool) -> PointCost:
    jobs, each = list(prepared.jobs.values()), prepared.study.runs_per_objective
    seconds, rates = 0.0, dict[str, float]()  # arms that train in the same way on one model are timed once
    for job in jobs:
        needs, way = (
            job.learner.needs,
            f"{job.learner.needs.how} {job.learner.definition['model']} {job.learner.batch_size}",
        )
        if timed and way not in rates and (trial := job.learner.timed_seconds(prepared.problem)):
            rates[way] = trial / needs.flops
        seconds += each * _flops(job) * rates.get(way, 0.0)
    return PointCost(
        prepared.study.name,
        runs=each * len(jobs),
        steps=max(job.learner.needs.steps for job in jobs),
        flops=each * sum(map(_flops, jobs)),
        seconds=seconds or None,
        memory_bytes=max(map(memory_bytes, jobs)),
        stored_bytes=each * sum(map(stored_bytes, jobs)),
        how={name: job.learner.needs.how for name, job in prepared.jobs.items()},
        untimed=tuple(name for name, job in prepared.jobs.items() if not job.learner.needs.flops),
    )


def _flops(job: Job) -> float:
    """Of one run, with its measurements."""
    needs, measures, design = job.learner.needs, job.measures, job.sampler.design
    n, m = design.n or 0, design.test_size or 0
    return needs.flops + needs.example_flops * (max(len(measures.curve_epochs), 1) * (n + m) + len(measures.shifts) * m)
