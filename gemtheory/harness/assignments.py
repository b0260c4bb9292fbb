"""Which runs are still to be trained, and in which stacks."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gemtheory.errors import StoreError
from gemtheory.harness.execution import rough_seconds, steps
from gemtheory.harness.preparation import Prepared
from gemtheory.harness.worker import Assignment
from gemtheory.store.archives import read_array
from gemtheory.store.layout import Store
from gemtheory.store.workspace import Workspace
from gemtheory.training.job import Job

SINGLES_SECONDS = 1.0  # networks that train singly are handed out in groups of about this much work


def group_size(prepared: Prepared) -> int:
    job = next(iter(prepared.jobs.values()))
    if job.execution.stacked:
        return job.execution.width
    return max(
        min(int(SINGLES_SECONDS / rough_seconds(job, prepared.anatomy)), prepared.study.runs_per_objective // 8), 1
    )


def group_count(prepared: Prepared) -> int:
    """In the whole study, stored or not."""
    return math.ceil(prepared.study.runs_per_objective / group_size(prepared)) * len(prepared.jobs)


def missing_runs(studies: Sequence[Prepared], store: Store, part: tuple[int, int]) -> list[dict[str, np.ndarray]]:
    """For each study and key, a mask [draws, seeds, orders] of this part's runs that the store lacks."""
    masks: list[dict[str, np.ndarray]] = []
    for prepared in studies:
        shape = (prepared.study.draws, prepared.study.seeds, prepared.study.orders)
        ours = (np.arange(math.prod(shape)) // group_size(prepared) % part[1] == part[0] - 1).reshape(shape)
        missing = {job.key: ours.copy() for job in prepared.jobs.values()}  # two names for one definition share a key
        for key, mask in missing.items():
            claimed = [np.argwhere(earlier[key]) for earlier in masks if key in earlier]
            for members in claimed + [np.array(file.members) for file in store.results(key)[0]]:
                mask[tuple(members[(members < shape).all(axis=1)].T)] = False
        masks.append(missing)
    return masks


def assignments_for(prepared: Prepared, missing: dict[str, np.ndarray], store: Store) -> Iterator[Assignment]:
    """In the order of the draws, with the objectives in turn, so that an unfinished study holds whole pairs."""
    size, folders = group_size(prepared), {key: store.runs_folder(key) for key in missing}
    for start in range(0, prepared.study.runs_per_objective, size):
        for key, mask in missing.items():
            runs = start + np.flatnonzero(mask.ravel()[start : start + size])
            if len(runs):
                yield Assignment(key, np.stack(np.unravel_index(runs, mask.shape), axis=1), folders[key])


def checkpointed(assignment: Assignment, job: Job) -> float:
    """How many networks' worth of its training a checkpoint holds."""
    path = Workspace(assignment.runs_folder).checkpoint_path(assignment.members)
    try:
        steps_done, _ = read_array(path, "progress")
    except StoreError:  # there is none, or its worker will report the damage
        return 0.0
    return len(assignment.members) * float(steps_done) / steps(job)
