"""`run`: train what a store lacks of a study, and return all of its runs."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from os import PathLike
from typing import Any

import torch

from gemtheory.data.sampling import Sampler
from gemtheory.errors import InputError
from gemtheory.harness import capacity, dispatch, interrupts
from gemtheory.harness.assignments import assignments_for, checkpointed, group_count, missing_runs
from gemtheory.harness.collection import Collector
from gemtheory.harness.devices import chosen_device, cores
from gemtheory.harness.execution import rough_seconds
from gemtheory.harness.identity import differences
from gemtheory.harness.preparation import Prepared, prepare
from gemtheory.harness.progress import Progress, say
from gemtheory.harness.worker import Assignment, Resources
from gemtheory.seeds import preserved_globals
from gemtheory.store.layout import Store
from gemtheory.store.loading import has_runs, runs_of, versions
from gemtheory.store.workspace import Workspace
from gemtheory.study import Study
from gemtheory.sweeps import Sweep
from gemtheory.tables import counted
from gemtheory.training import heap
from gemtheory.training.processor import training_settings
from gemtheory.training.ranks import Ranks, launched_ranks

WORTH_WORKERS_SECONDS = 4  # starting them takes about half of this


def run(
    study: Study | Sweep,
    store: str | PathLike[str] = "results",
    jobs: int | None = None,
    *,
    device: str | torch.device | None = None,
    scheduler: str | None = None,
    part: tuple[int, int] = (1, 1),
    checkpoint_seconds: float = 60,
    width: int | None = None,
    progress: bool = True,
) -> Any:
    """The study's `Runs`, or a sweep's by the label of each point.

    `jobs` is the number of local workers: by default one for each card or core, if the study is long enough to gain.
    A Dask `scheduler` takes their place, as does an active client if `jobs` is not given. `part=(i, k)` trains the
    i-th of k shares, for stores that will be merged. `width` overrides the number of networks in a stack.
    """
    if not isinstance(study, Study | Sweep):
        raise InputError(f"run takes a Study or a Sweep, not {type(study).__name__}; read a file with gt.read_study")
    if jobs == 0 or not 1 <= part[0] <= part[1] or (width is not None and width < 1):
        raise InputError("jobs and width must be at least 1, and part must be (i, k) with i from 1 to k")
    opened, points = Store(store), study.studies if isinstance(study, Sweep) else {"": study}
    with dispatch.dask_client(scheduler, use_active=jobs in (None, -1)) as client:
        chosen = chosen_device(device, remote=client is not None)
        ranks = launched_ranks(chosen.type)
        with preserved_globals(), training_settings(1):
            studies = [prepare(point, _opened(point), chosen, width, ranks.size) for point in points.values()]
        command = _Command(studies, opened, chosen, jobs, client, ranks, checkpoint_seconds, progress)
        if ranks.rank == 0:
            command.lead(part)
        else:
            command.follow()
        ranks.from_first(None)  # the others wait until the first has stored everything
    results = {
        label: runs_of(opened, prepared.manifest)
        for label, prepared in zip(points, studies, strict=True)
        if part == (1, 1) or has_runs(opened, prepared.manifest)
    }
    return results if isinstance(study, Sweep) else results.get("")


def _opened(study: Study) -> Sampler:
    """A backbone's features are worth every core. Other data may be drawn here, and must not depend on their number."""
    with training_settings(cores() if getattr(study.data, "backbone", None) else 1):
        return study.data.open()


class _Command:
    def __init__(
        self,
        studies: Sequence[Prepared],
        store: Store,
        device: torch.device,
        jobs: int | None,
        client: Any,
        ranks: Ranks,
        checkpoint_seconds: float,
        verbose: bool,
    ) -> None:
        self.studies, self.store, self.client, self.ranks, self.verbose = studies, store, client, ranks, verbose
        self.jobs = {job.key: job for prepared in studies for job in prepared.jobs.values()}
        self.workspaces = [Workspace(store.runs_folder(key)) for key in sorted(self.jobs)]
        self.workers = 1 if client or ranks.size > 1 else _worker_count(studies, jobs, device)
        # Threads follow from the whole study, not from what is left of it, as their number changes rounding.
        sharing = max(min(self.workers, sum(map(group_count, studies))), ranks.size)
        threads = dispatch.cluster_threads(client) if client else max(cores() // sharing, 1)
        self.resources = Resources(device, threads, checkpoint_seconds)
        self.insists_on_workers = jobs is not None

    def lead(self, part: tuple[int, int]) -> None:
        for message in dict.fromkeys(message for prepared in self.studies for message in prepared.warnings):
            warnings.warn(message, stacklevel=3)
        missing = [
            {key: int(mask.sum()) for key, mask in one.items()} for one in missing_runs(self.studies, self.store, part)
        ]
        capacity.check_disk(self.studies, missing, self.store.root)
        for prepared, counts in zip(self.studies, missing, strict=True):
            self._record(prepared, sum(counts.values()))
        assignments: list[Assignment] = []
        with ExitStack() as locks:
            if any(any(counts.values()) for counts in missing):  # a complete study needs no write access
                self._take_over(locks)
                for prepared, masks in zip(self.studies, missing_runs(self.studies, self.store, part), strict=True):
                    assignments += assignments_for(prepared, masks, self.store)
            if self.ranks.from_first(assignments):
                with interrupts.deferred(self._request_stop):
                    self._train(assignments)

    def follow(self) -> None:
        assignments: list[Assignment] = self.ranks.from_first([])
        with interrupts.deferred(lambda: None):
            for _ in dispatch.in_this_process(assignments, self.jobs, self.resources, self.ranks):
                pass

    def _record(self, prepared: Prepared, missing: int) -> None:
        new, name = prepared.manifest, prepared.study.name
        if self.store.manifests(name):
            old = versions(self.store, name)[-1]
            changes = list(differences(old["definition"], new["definition"]))
            for objective in old["objectives"].keys() & new["objectives"].keys():
                before, after = (manifest["objectives"][objective]["definition"] for manifest in (old, new))
                changes += differences(before, after, f"objectives.{objective}")
            if changes:
                say(f"{name}: changed since it was last run: {', '.join(changes)}. The earlier runs are kept.")
        self.store.record(new)
        if self.verbose:
            total = prepared.study.runs_per_objective * len(prepared.jobs)
            say(f"{name}: {counted(total, 'run')}, {missing:,} to train" + f" ({prepared.training})" * bool(missing))

    def _take_over(self, locks: ExitStack) -> None:
        with self.store.writing():
            for workspace in self.workspaces:
                locks.enter_context(workspace.held(lambda: say("Waiting for another command that trains these runs.")))
                workspace.forget_failures()
            for path in (path for key in self.jobs for path in self.store.results(key)[1]):
                say(f"{path} is damaged; its runs will be redone.")
                path.replace(path.with_suffix(".damaged"))

    def _request_stop(self) -> None:
        for workspace in self.workspaces:
            workspace.request_stop()

    def _train(self, assignments: list[Assignment]) -> None:
        if self.client or (self.workers > 1 and (self.insists_on_workers or len(assignments) > 1)):
            reports = dispatch.in_workers(assignments, self.jobs, self.resources, self.workers, self.client)
        else:
            reports = dispatch.in_this_process(assignments, self.jobs, self.resources, self.ranks)
        total = sum(len(assignment.members) for assignment in assignments)
        earlier = sum(checkpointed(assignment, self.jobs[assignment.key]) for assignment in assignments)
        collector, bar = Collector(self.store, self.workspaces), Progress(total, earlier, self.workspaces, self.verbose)
        try:
            with heap.held():
                for report in reports:
                    collector.take(report)
                    bar.done = collector.finished + collector.failed
        finally:
            bar.close()
        if interrupts.received:
            say("Stopped. Finished runs and checkpoints are stored; running the study again goes on from them.")
        else:
            collector.raise_problems(total)


def _worker_count(studies: Sequence[Prepared], jobs: int | None, device: torch.device) -> int:
    fitting = capacity.workers_that_fit(studies) if device.type == "cpu" else cores()
    if jobs is not None:
        return jobs if jobs > 0 else max(cores() + 1 + jobs, 1)  # negative numbers count as in joblib
    if device.type == "cuda":
        return torch.cuda.device_count() if device.index is None else 1
    seconds = sum(
        p.study.runs_per_objective * rough_seconds(job, p.anatomy) for p in studies for job in p.jobs.values()
    )
    return min(cores(), fitting, sum(map(group_count, studies))) if seconds > WORTH_WORKERS_SECONDS else 1
