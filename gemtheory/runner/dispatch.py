"""Handing assignments to this process, to local workers or to a Dask cluster, and retrying those whose worker died."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from joblib import Parallel, cpu_count, delayed, parallel_config
from joblib.externals.loky import BrokenProcessPool

from gemtheory.errors import InputError, first_line, require
from gemtheory.runner import interrupts, remote
from gemtheory.runner.job import Job
from gemtheory.runner.worker import Assignment, Failed, Report, Resources, work
from gemtheory.store.layout import stack_name
from gemtheory.store.workspace import Workspace

MAX_ATTEMPTS = 3
CRASHED = f"a worker died {MAX_ATTEMPTS} times on the same runs; it crashed or ran out of memory"
CONNECT_SECONDS = 15


@contextmanager
def dask_client(scheduler: str | None, use_active: bool) -> Iterator[Any]:
    """A client of `scheduler`; failing that, the one that is active; failing that, None."""
    if scheduler is None:
        try:
            active = (
                sys.modules["distributed"].default_client() if use_active and "distributed" in sys.modules else None
            )
        except ValueError:
            active = None
        yield active
        return
    try:
        client = require("distributed", "dask").Client(scheduler, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {first_line(error)}") from None
    with client:
        yield client


def cluster_threads(client: Any) -> int:
    """The cores of the worker that has fewest, once there is a worker."""
    client.wait_for_workers(1)
    workers = client.scheduler_info(n_workers=-1)["workers"]
    neighbours = Counter(worker["host"] for worker in workers.values())
    available = client.run(cpu_count, only_physical_cores=True, on_error="ignore")
    return max(
        min((cores // neighbours[workers[a]["host"]] for a, cores in available.items() if a in workers), default=1), 1
    )


def in_this_process(
    assignments: Sequence[Assignment], jobs: Mapping[str, Job], resources: Resources, ranks: Any
) -> Iterator[Report]:
    return (work(assignment, jobs[assignment.key], resources, ranks) for assignment in assignments)


def in_workers(
    assignments: Sequence[Assignment], jobs: Mapping[str, Job], resources: Resources, workers: int, client: Any
) -> Iterator[Report]:
    name, content = remote.pack(jobs)
    crashes: tuple[type[BaseException], ...] = (BrokenProcessPool,)
    if client is None:
        backend: dict[str, Any] = {
            "backend": "loky",
            "n_jobs": max(workers, 2),
            "inner_max_num_threads": resources.threads,
        }
    else:
        backend = {"backend": "dask", "n_jobs": -1, "client": client}
        crashes = (sys.modules["distributed"].KilledWorker, CancelledError)  # cancelled: the data's only copy was lost
    parent = os.getpid() if client is None else None

    pending, attempts = list(assignments), Counter[Assignment]()
    while pending and not interrupts.received:
        # A crash takes a whole pool down. Whatever was training in two crashes is tried alone, to lay the blame.
        alone = next((assignment for assignment in pending if attempts[assignment] == MAX_ATTEMPTS - 1), None)
        batch = {_label(assignment): assignment for assignment in ([alone] if alone else pending)}
        try:
            with parallel_config(**backend):
                wanted = takewhile(lambda _: not interrupts.received, list(batch.values()))
                calls = (delayed(remote.work_on)(one, resources, name, content, parent) for one in wanted)
                for report in Parallel(return_as="generator_unordered", batch_size=1, pre_dispatch="3*n_jobs")(calls):
                    del batch[_label(report.assignment)]
                    yield report
        except crashes:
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
