"""Handing assignments to a Dask cluster, whose workers may come and go."""

import sys
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from joblib import cpu_count

from gemtheory.errors import InputError, first_line, require
from gemtheory.runner import interrupts, remote
from gemtheory.runner.assignments import checkpointed
from gemtheory.runner.dispatch import CRASHED, MAX_ATTEMPTS
from gemtheory.runner.progress import say
from gemtheory.runner.worker import Assignment, Failed, Report, Resources
from gemtheory.store.layout import stack_name

CONNECT_SECONDS = 15
POLL_SECONDS = 0.5
FETCH_SECONDS = 300
QUEUED_PER_THREAD = 3
MAX_LOSSES = 10  # of one assignment with its worker, while the whole cluster finishes nothing
NO_WORKERS = "The Dask cluster has no workers. Waiting for one; finished runs are stored, and Ctrl-C stops."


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
    _threads_once_there_are_any(client)
    workers = client.scheduler_info(n_workers=-1)["workers"]
    neighbours = Counter(worker["host"] for worker in workers.values())
    available = client.run(cpu_count, only_physical_cores=True, on_error="ignore")
    return max(
        min((cores // neighbours[workers[a]["host"]] for a, cores in available.items() if a in workers), default=1), 1
    )


def on_cluster(
    assignments: Sequence[Assignment], parcel: remote.Parcel, resources: Resources, client: Any
) -> Iterator[Report]:
    from distributed import KilledWorker, wait

    waiting, losses = deque(assignments), Counter[Assignment]()
    running: dict[Any, Assignment] = {}
    try:
        while running or (waiting and not interrupts.received):
            threads = _threads_once_there_are_any(client)
            if not threads:
                return
            while waiting and len(running) < QUEUED_PER_THREAD * threads and not interrupts.received:
                content, assignment = _scattered(parcel, client), waiting.popleft()
                running[client.submit(_attempt, assignment, resources, parcel.name, content, pure=False)] = assignment
            with suppress(TimeoutError, CancelledError):
                wait(list(running), POLL_SECONDS, return_when="FIRST_COMPLETED")
            for future in [future for future in running if future.done()]:
                assignment = running[future]
                try:
                    report = future.result(FETCH_SECONDS)
                except TimeoutError:  # its worker left before the result was fetched, and Dask computes it again
                    continue
                except (KilledWorker, CancelledError):  # cancelled: the data's only copy was lost
                    losses[assignment] += 1
                    if losses[assignment] < MAX_LOSSES:
                        waiting.appendleft(running.pop(future))
                        continue
                    message = f"the cluster lost these runs' worker {MAX_LOSSES} times in a row"
                    report = Report(assignment, [Failed(assignment.members, message)])
                else:
                    losses.clear()
                del running[future]
                yield report
    finally:
        with suppress(OSError, RuntimeError):  # the scheduler may have gone
            client.cancel(list(running))
            client.set_metadata(_ledger(parcel.name), {})


def _scattered(parcel: remote.Parcel, client: Any) -> Any:
    """The study is sent once, and again only if every worker that held it has gone."""
    if parcel.on_cluster is None or parcel.on_cluster.status != "finished":
        parcel.on_cluster = client.scatter(parcel.content, hash=False)
    return parcel.on_cluster


def _threads_once_there_are_any(client: Any) -> int:
    """0 if a signal came first."""
    demand = None
    while not (threads := sum(client.nthreads().values())) and not interrupts.received:
        if demand is None:
            say(NO_WORKERS)
            demand = client.submit(int, pure=False)  # an adaptive cluster starts workers only for a task
        time.sleep(POLL_SECONDS)
    return threads


def _attempt(assignment: Assignment, resources: Resources, name: str, content: np.ndarray) -> Report:
    """What a worker runs. Dask starts a task again by itself when its worker dies, so starts are counted here.

    A start that reached a new checkpoint does not count, so a run may outlast any number of workers' lifetimes.
    """
    from distributed import get_client

    client, reached = get_client(), checkpointed(assignment)
    entry = [*_ledger(name), f"{assignment.key} {stack_name(assignment.members)} {assignment.is_rehearsal}"]
    starts, reached_before = client.get_metadata(entry, default=(0, 0.0))
    starts = 0 if reached > reached_before else starts
    if starts >= MAX_ATTEMPTS:
        return Report(assignment, [Failed(assignment.members, CRASHED)])
    client.set_metadata(entry, (starts + 1, reached))
    return remote.work_on(assignment, resources, name, content, None)


def _ledger(name: str) -> list[str]:
    return ["gemtheory-starts", name]
