"""Handing assignments to this process or to local workers, and retrying those whose worker died."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from joblib import Parallel, delayed, parallel_config
from joblib.externals.loky import BrokenProcessPool

from gemtheory.runner import interrupts, remote
from gemtheory.runner.job import Job
from gemtheory.runner.worker import Assignment, Failed, Report, Resources, work
from gemtheory.store.layout import stack_name
from gemtheory.store.workspace import Workspace

MAX_ATTEMPTS = 3
CRASHED = f"a worker died {MAX_ATTEMPTS} times on the same runs; it crashed or ran out of memory"


def in_this_process(
    assignments: Sequence[Assignment], jobs: Mapping[str, Job], resources: Resources, ranks: Any
) -> Iterator[Report]:
    return (work(assignment, jobs[assignment.key], resources, ranks) for assignment in assignments)


def in_workers(
    assignments: Sequence[Assignment], parcel: remote.Parcel, resources: Resources, workers: int
) -> Iterator[Report]:
    name, content, parent = parcel.name, parcel.content, os.getpid()
    pending, attempts = list(assignments), Counter[Assignment]()
    while pending and not interrupts.received:
        # A crash takes a whole pool down. Whatever was training in two crashes is tried alone, to lay the blame.
        alone = next((assignment for assignment in pending if attempts[assignment] == MAX_ATTEMPTS - 1), None)
        batch = {_label(assignment): assignment for assignment in ([alone] if alone else pending)}
        try:
            with parallel_config("loky", n_jobs=max(workers, 2), inner_max_num_threads=resources.threads):
                wanted = takewhile(lambda _: not interrupts.received, list(batch.values()))
                calls = (delayed(remote.work_on)(one, resources, name, content, parent) for one in wanted)
                for report in Parallel(return_as="generator_unordered", batch_size=1, pre_dispatch="3*n_jobs")(calls):
                    del batch[_label(report.assignment)]
                    yield report
        except BrokenProcessPool:
            for suspect in _suspects(list(batch.values())):
                attempts[suspect] += 1
                if attempts[suspect] == MAX_ATTEMPTS:
                    del batch[_label(suspect)]
                    yield Report(suspect, [Failed(suspect.members, CRASHED)])
        pending = [one for one in pending if _label(one) in batch or (alone is not None and one is not alone)]


def _label(assignment: Assignment) -> tuple[str, str]:
    return assignment.key, stack_name(assignment.members)


def _suspects(unfinished: list[Assignment]) -> list[Assignment]:
    """Those that left a progress mark; or the first, so that a crash always counts against something."""
    running = {folder: Workspace(folder).running() for folder in {one.runs_folder for one in unfinished}}
    marked = [one for one in unfinished if stack_name(one.members) in running[one.runs_folder]]
    for one in marked:
        Workspace(one.runs_folder).unmark(one.members)
    return marked or unfinished[:1]
