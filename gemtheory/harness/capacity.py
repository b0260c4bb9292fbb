"""Refusing at once a study that cannot fit this machine."""

import math
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from gemtheory.errors import InputError
from gemtheory.harness.execution import member_bytes
from gemtheory.harness.preparation import Prepared
from gemtheory.runs import TRAIN_LOSSES_KEPT
from gemtheory.training.groups import TEST_GROUPS
from gemtheory.training.job import Job


def stored_bytes(job: Job, prepared: Prepared) -> int:
    """Of one run."""
    design, size = job.sampler.design, job.task.dtype.itemsize
    measurement = 48 + 12 * TEST_GROUPS * bool(design.shared_test)
    total = 200 + (size + 1) * (design.test_size or 0) + size * min(design.n or 0, TRAIN_LOSSES_KEPT)
    total += measurement * (len(job.curve_epochs) + len(job.test_shifts))
    total += 0 if job.probes is None else size * len(job.probes) * math.prod(job.task.output_shape)
    return total + prepared.anatomy.state_bytes * job.keep_weights


def memory_bytes(job: Job, prepared: Prepared) -> float:
    """Of one network in training: the least that a worker needs."""
    design, anatomy = job.sampler.design, prepared.anatomy
    per_example = 64 + 2 * anatomy.input_bytes * (design.sampling == "fresh")
    return (
        member_bytes(job, anatomy)
        + ((design.n or 0) + (design.test_size or 0)) * per_example
        + 2 * stored_bytes(job, prepared)
    )


def workers_that_fit(studies: Sequence[Prepared]) -> int:
    """Raises if not even one does."""
    needed = max(memory_bytes(job, prepared) for prepared in studies for job in prepared.jobs.values())
    total = psutil.virtual_memory().total
    if needed > total:
        raise InputError(
            f"one network needs about {needed / 1e9:,.1f} GB of memory, and this machine has {total / 1e9:,.1f} GB; "
            "lower recipe.batch_size or raise recipe.micro_batches"
        )
    return max(int(total // (needed + 1e9)), 1)  # a worker's own imports take most of a gigabyte


def check_disk(studies: Sequence[Prepared], missing: Sequence[Mapping[str, int]], root: Path) -> None:
    """`missing` holds, for each study, the number of runs still to train under each key."""
    sizes = {job.key: stored_bytes(job, prepared) for prepared in studies for job in prepared.jobs.values()}
    needed = sum(count * sizes[key] for counts in missing for key, count in counts.items())
    free = shutil.disk_usage(next(folder for folder in (root, *root.parents) if folder.exists())).free
    if needed > free:
        raise InputError(
            f"the results need about {needed / 1e6:,.1f} MB, and the disk of {root} has {free / 1e6:,.1f} MB free"
        )
