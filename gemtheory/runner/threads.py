"""Whether a study is done sooner by threads of this process than by worker processes."""

import math
from collections.abc import Sequence

from gemtheory.runner.devices import cores
from gemtheory.runner.preparation import Prepared

WORKER_START_SECONDS = 2.5  # to import torch, receive the study and compile


def threads_for(studies: Sequence[Prepared], jobs: int | None) -> int:
    """How many threads take the place of local workers on a CPU, or 1 if none do. `jobs` is as `run` takes it.

    Threads start at once, but only some of a learner's work can be shared among them.
    """
    threads = cores() if jobs is None else min(jobs, cores()) if jobs > 0 else max(cores() + 1 + jobs, 1)
    lost = 0.0
    for prepared in studies:
        for job in prepared.jobs.values():
            needs = job.learner.needs
            if needs.seconds is None or not needs.threaded_seconds:
                return 1
            turns = math.ceil(needs.group / threads) / needs.group
            each = needs.seconds - needs.threaded_seconds * (1 - turns)
            lost += prepared.study.runs_per_objective * (each - needs.seconds / threads)
    return threads if lost < WORKER_START_SECONDS else 1
