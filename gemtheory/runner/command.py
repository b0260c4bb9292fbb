"""One call of `run`: it records its studies, takes over their missing runs, and sees them trained and stored."""

import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any, cast

import numpy as np
import torch

from gemtheory.errors import InputError, StoreError
from gemtheory.ranks import Ranks
from gemtheory.runner import capacity, cluster, dispatch, interrupts, rehearsal, remote
from gemtheory.runner.announcements import announce
from gemtheory.runner.assignments import Missing, assignments_for, checkpointed, group_count, missing_runs
from gemtheory.runner.collection import Collector
from gemtheory.runner.devices import cores
from gemtheory.runner.precision import Precision
from gemtheory.runner.preparation import Prepared
from gemtheory.runner.progress import Progress, say
from gemtheory.runner.worker import Assignment, Failed, Report, Resources
from gemtheory.store.layout import Store, folders_of
from gemtheory.store.workspace import Workspace

WORTH_WORKERS_SECONDS = 4  # starting them takes about half of this
KEYS_AT_A_TIME = 64  # each key that is being trained holds a lock, and so an open file


class Command:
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
        self.device, self.checkpoint_seconds = device, checkpoint_seconds
        self.jobs = {job.key: job for prepared in studies for job in prepared.jobs.values()}
        self.groups = sum(map(group_count, studies))
        self.workspaces: list[Workspace] = []  # of the keys that it holds
        self.parcel: remote.Parcel | None = None  # the jobs that workers were last sent
        self.spare_workers = 1  # to turn to, if runs whose cost could not be foreseen prove slow
        self.workers = 1 if client or ranks.size > 1 else self._worker_count(jobs)

    def lead(self, part: tuple[int, int]) -> None:
        for message in dict.fromkeys(message for prepared in self.studies for message in prepared.warnings):
            warnings.warn(message, stacklevel=3)
        missing = missing_runs(self.studies, self.store, part)
        counts = [Counter({key: int(mask.sum()) for key, mask in masks.items()}) for masks in missing]
        by_key = Counter[str]()
        for count in counts:
            by_key.update(count)
        capacity.check_disk(self.jobs, by_key, self.store.root)
        for prepared, count in zip(self.studies, counts, strict=True):
            announce(prepared, self.store, count, self.verbose)
        self._record(must_succeed=bool(by_key.total()))
        unfinished = [(one, masks) for one, masks, n in zip(self.studies, missing, counts, strict=True) if n.total()]
        if unfinished:
            self._rehearse(unfinished)
            earlier = sum(checkpointed(one) for pair in unfinished for one in assignments_for(*pair, self.store))
            self._train_all([prepared for prepared, _ in unfinished], part, by_key.total(), earlier)
        self.ranks.from_first(None)

    def follow(self) -> None:
        """What the ranks other than the first do."""
        with interrupts.deferred(lambda: None):
            while (assignments := self.ranks.from_first(cast(list[Assignment] | None, None))) is not None:
                for _ in dispatch.in_this_process(assignments, self.jobs, self._resources(1), self.ranks):
                    pass

    def _record(self, must_succeed: bool) -> None:
        try:
            for prepared in self.studies:
                self.store.record(prepared.manifest)
            if sweep := self.studies[0].manifest.get("sweep"):
                self.store.record(sweep, "sweeps")
        except StoreError:
            if must_succeed:  # a complete study needs no write access
                raise

    def _rehearse(self, unfinished: Sequence[tuple[Prepared, Missing]]) -> None:
        """Where the study will train, as only there can it meet the same faults."""
        missing = {key: mask for _, masks in unfinished for key, mask in masks.items() if mask.any()}
        each = {
            key: self.jobs[key].learner.needs.seconds for key in missing
        }  # None for an estimator, which has no steps
        seconds = {key: missing[key].sum() * one for key, one in each.items() if one is not None}
        if sum(seconds.values()) / self.workers < rehearsal.LONG_SECONDS:
            return
        assignments = [
            Assignment(key, rehearsal.cast(np.argwhere(missing[key])), self.store.runs_folder(key), is_rehearsal=True)
            for key in seconds
            if seconds[key] >= rehearsal.WORTH_SECONDS
        ]
        with interrupts.deferred(lambda: None):
            reports = list(self._reports(self.ranks.from_first(assignments)))
            if interrupts.received:
                self.ranks.from_first(None)
        arms = {job.key: f"{one.study.name}: {name!r}" for one, _ in unfinished for name, job in one.jobs.items()}
        for report in reports:
            for failed in (outcome for outcome in report.outcomes if isinstance(outcome, Failed)):
                raise InputError(
                    f"{arms[report.assignment.key]} failed in a rehearsal of a few steps and every measurement, so "
                    f"nothing was trained.\n{failed.message.rstrip()}"
                )

    def _train_all(self, studies: Sequence[Prepared], part: tuple[int, int], total: int, earlier: float) -> None:
        collector, expected = Collector(self.store, self.workspaces), 0
        with closing(Progress(total, earlier, self.workspaces, self.verbose)) as bar:
            for some in _in_portions(studies):
                with ExitStack() as locks:
                    self._take_over(some, locks)
                    # Looked up again, as another command may have trained some while this one waited.
                    pairs = zip(some, missing_runs(some, self.store, part), strict=True)
                    assignments = [one for pair in pairs for one in assignments_for(*pair, self.store)]
                    expected += sum(len(assignment.members) for assignment in assignments)
                    self._train(assignments, collector, bar)
                if collector.store_error or collector.finished + collector.failed < expected:
                    break
        collector.raise_problems(expected)

    def _train(self, assignments: list[Assignment], collector: Collector, bar: Progress) -> None:
        with interrupts.deferred(self._request_stop):
            for report in self._reports(self.ranks.from_first(assignments)):
                collector.take(report)
                bar.done = collector.finished + collector.failed
            if interrupts.received:
                bar.close()
                self.ranks.from_first(None)
                say("Stopped. Finished runs and checkpoints are stored; running the study again goes on from them.")

    def _take_over(self, studies: Sequence[Prepared], locks: ExitStack) -> None:
        keys = sorted({job.key for prepared in studies for job in prepared.jobs.values()})
        self.workspaces[:] = [Workspace(self.store.runs_folder(key)) for key in keys]
        arms = [arm for prepared in studies for arm in prepared.manifest["objectives"].values()]
        with self.store.writing():
            for workspace in self.workspaces:
                locks.enter_context(workspace.held(lambda: say("Waiting for another command that trains these runs.")))
                workspace.forget_failures()
            for key in {folder["key"] for arm in arms for folder in folders_of(arm)}:
                for path in self.store.results(key)[1]:
                    say(f"{path} is damaged; its runs will be redone.")
                    path.replace(path.with_suffix(".damaged"))

    def _request_stop(self) -> None:
        for workspace in self.workspaces:
            workspace.request_stop()

    def _reports(self, assignments: list[Assignment]) -> Iterator[Report]:
        jobs = {assignment.key: self.jobs[assignment.key] for assignment in assignments}
        done = 0
        if not self.client and self.workers == 1:
            start = time.monotonic()
            for done, report in enumerate(
                dispatch.in_this_process(assignments, jobs, self._resources(1), self.ranks), 1
            ):
                yield report
                seconds_left = (time.monotonic() - start) / done * (len(assignments) - done)
                if self.spare_workers > 1 and seconds_left > 2 * WORTH_WORKERS_SECONDS and len(assignments) - done > 1:
                    self.workers = self.spare_workers
                    break
        if done == len(assignments):
            return
        if self.parcel is None or not self.parcel.keys >= jobs.keys():
            self.parcel = remote.pack(jobs)
        if self.client:
            yield from cluster.on_cluster(assignments, self.parcel, self._resources(1), self.client)
        else:
            yield from dispatch.in_workers(assignments[done:], self.parcel, self._resources(self.workers), self.workers)

    def _resources(self, workers: int) -> Resources:
        # Threads follow from the whole study, not from what is left of it, as their number changes rounding.
        processes = max(min(workers, self.groups), self.ranks.size)
        threads = cluster.cluster_threads(self.client) if self.client else max(cores() // processes, 1)
        return Resources(self.device, threads, self.checkpoint_seconds, torch.get_default_dtype(), Precision.now())

    def _worker_count(self, jobs: int | None) -> int:
        fitting = capacity.workers_that_fit(self.jobs.values()) if self.device.type == "cpu" else cores()
        if jobs is not None:
            return jobs if jobs > 0 else max(cores() + 1 + jobs, 1)  # negative numbers count as in joblib
        if self.device.type == "cuda":
            return torch.cuda.device_count() if self.device.index is None else 1
        costs = [
            (p.study.runs_per_objective, job.learner.needs.seconds) for p in self.studies for job in p.jobs.values()
        ]
        useful = min(cores(), fitting, self.groups)
        if any(seconds is None for _, seconds in costs):
            self.spare_workers = useful
        return useful if sum(runs * (seconds or 0) for runs, seconds in costs) > WORTH_WORKERS_SECONDS else 1


def _in_portions(studies: Sequence[Prepared]) -> Iterator[list[Prepared]]:
    portion: list[Prepared] = []
    for prepared in studies:
        if portion and sum(len(one.jobs) for one in (*portion, prepared)) > KEYS_AT_A_TIME:
            yield portion
            portion = []
        portion.append(prepared)
    yield portion
