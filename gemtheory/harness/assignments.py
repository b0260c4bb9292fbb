"""Which runs are still to be trained, and in which stacks."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gemtheory.harness.execution import rough_seconds
from gemtheory.harness.preparation import Prepared
from gemtheory.harness.worker import Assignment
from gemtheory.store.layout import Store

SINGLES_SECONDS = 1.0  # networks that train singly are handed out in groups of about this much work


def group_size(prepared: Prepared) -> int:
    job = next(iter(prepared.jobs.values()))
    if job.execution.stacked:
        return job.execution.width
    return max(min(int(SINGLES_SECONDS / rough_seconds(job, prepared.anatomy)), prepared.study.runs_per_objective // 8), 1)


def group_count(prepared: Prepared) -> int:
    """In the whole study, stored or not."""
    return math.ceil(prepared.study.runs_per_objective / group_size(prepared)) * len(prepared.jobs)


def missing_assignments(studies: Sequence[Prepared], store: Store, part: tuple[int, int] = (1, 1)) -> list[Assignment]:
    """In the order of the draws, with the objectives in turn, so that an unfinished study holds whole pairs."""
    seen: set[str] = set()
    return [assignment for prepared in studies for assignment in _of_study(prepared, store, part, seen)]


def _of_study(prepared: Prepared, store: Store, part: tuple[int, int], seen: set[str]) -> Iterator[Assignment]:
    study, missing = prepared.study, {}
    shape = (study.draws, study.seeds, study.orders)
    for key in dict.fromkeys(job.key for job in prepared.jobs.values() if job.key not in seen):
        seen.add(key)  # two names for one definition share their runs
        absent = np.ones(shape, bool)
        for file in store.results(key)[0]:
            stored = np.array(file.members)
            absent[tuple(stored[(stored < shape).all(axis=1)].T)] = False
        missing[key] = absent.ravel()
    size, (index, parts) = group_size(prepared), part
    for start in range((index - 1) * size, study.runs_per_objective, parts * size):
        for key, absent in missing.items():
            runs = start + np.flatnonzero(absent[start : start + size])
            if len(runs):
                yield Assignment(key, np.stack(np.unravel_index(runs, shape), axis=1), store.runs_folder(key))
