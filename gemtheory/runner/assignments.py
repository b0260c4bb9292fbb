"""Which runs are still to be trained, and in which groups."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gemtheory.errors import StoreError
from gemtheory.runner.preparation import Prepared
from gemtheory.runner.worker import Assignment
from gemtheory.store.archives import read_array
from gemtheory.store.layout import Store, folders_of
from gemtheory.store.workspace import Workspace

Missing = dict[str, np.ndarray]  # for each key, a mask [draws, seeds, orders]


def group_count(prepared: Prepared) -> int:
    """In the whole study, stored or not."""
    return sum(math.ceil(prepared.study.runs_per_objective / job.learner.needs.group) for job in prepared.jobs.values())


def missing_runs(studies: Sequence[Prepared], store: Store, part: tuple[int, int]) -> list[Missing]:
    """For each study, this part's runs that the store lacks. A run that several studies want goes to the first."""
    masks: list[Missing] = []
    claimed: dict[str, list[np.ndarray]] = {}
    for prepared in studies:
        shape = (prepared.study.draws, prepared.study.seeds, prepared.study.orders)
        masks.append({})
        for name, job in prepared.jobs.items():
            if job.key in masks[-1]:  # two names for one definition
                continue
            mask = (np.arange(math.prod(shape)) // job.learner.needs.group % part[1] == part[0] - 1).reshape(shape)
            keys = [folder["key"] for folder in folders_of(prepared.manifest["objectives"][name])]
            stored = [np.array(file.members) for key in keys for file in store.results(key)[0]]
            for members in stored + claimed.setdefault(job.key, []):
                mask[tuple(members[(members < shape).all(axis=1)].T)] = False
            masks[-1][job.key] = mask
            if mask.any():
                claimed[job.key].append(np.argwhere(mask))
    return masks


def assignments_for(prepared: Prepared, missing: Missing, store: Store) -> Iterator[Assignment]:
    """In the order of the draws, with the arms in turn, so that an unfinished study holds whole pairs."""
    sizes = {job.key: job.learner.needs.group for job in prepared.jobs.values()}
    total, keys = prepared.study.runs_per_objective, list(missing)
    folders = {key: store.runs_folder(key) for key in keys}
    for start, index in sorted((start, i) for i, key in enumerate(keys) for start in range(0, total, sizes[key])):
        key, mask = keys[index], missing[keys[index]]
        runs = start + np.flatnonzero(mask.ravel()[start : start + sizes[key]])
        if len(runs):
            yield Assignment(key, np.stack(np.unravel_index(runs, mask.shape), axis=1), folders[key])


def checkpointed(assignment: Assignment) -> float:
    """How many runs' worth of its training a checkpoint holds."""
    try:
        share = read_array(Workspace(assignment.runs_folder).checkpoint_path(assignment.members), "share_done")
    except StoreError:  # there is none, or its worker will report the damage
        return 0.0
    return len(assignment.members) * float(share)
