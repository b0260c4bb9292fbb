"""Refusing at once a study that cannot fit this machine."""

import math
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import psutil

from gemtheory.data.nested import leaves
from gemtheory.errors import InputError
from gemtheory.learners.problem import trial_draws
from gemtheory.measuring.bundles import TEST_BUNDLES
from gemtheory.runner.job import Job
from gemtheory.runs import TRAIN_LOSSES_KEPT


def stored_bytes(job: Job) -> int:
    """Of one run."""
    design, measures, task = job.sampler.design, job.measures, job.learner.task
    size, output_bytes = task.dtype.itemsize, task.dtype.itemsize * math.prod(task.output_shape)
    per_test_example = 5 + size * (1 + len(measures.metrics)) + (output_bytes if measures.keep_outputs else 0)
    total = 200 + per_test_example * (design.test_size or 0) + size * min(design.n or 0, TRAIN_LOSSES_KEPT)
    summary = 48 + (12 * TEST_BUNDLES if design.shared_test else 0)
    total += summary * (len(measures.curve_epochs) + len(measures.shifts))
    if measures.probes is not None:
        total += output_bytes * len(leaves(measures.probes)[0])
    return total + (job.learner.needs.weight_bytes if measures.keep_weights else 0)


def memory_bytes(job: Job) -> float:
    """Of one run in training: the least that a worker needs."""
    design, per_example = job.sampler.design, 64
    if design.sampling not in ("pool", "fixed"):  # each draw has arrays of its own
        per_example += 2 * sum(part[0].nbytes for part in leaves(trial_draws(job.sampler)[0].train.examples.inputs))
    examples = (design.n or 0) + (design.test_size or 0)
    return job.learner.needs.memory_bytes + examples * per_example + 2 * stored_bytes(job)


def workers_that_fit(jobs: Iterable[Job]) -> int:
    """Raises if not even one does."""
    needed, total = max(map(memory_bytes, jobs)), psutil.virtual_memory().total
    if needed > total:
        raise InputError(
            f"one network needs about {needed / 1e9:,.1f} GB of memory, and this machine has {total / 1e9:,.1f} GB; "
            "lower recipe.batch_size or raise recipe.micro_batches"
        )
    return max(int(total // (needed + 1e9)), 1)  # a worker's own imports take most of a gigabyte


def check_disk(jobs: Mapping[str, Job], missing: Mapping[str, int], root: Path) -> None:
    """`missing` holds the number of runs still to train under each key of `jobs`."""
    needed = sum(count * stored_bytes(jobs[key]) for key, count in missing.items())
    free = shutil.disk_usage(next(folder for folder in (root, *root.parents) if folder.exists())).free
    if needed > free:
        raise InputError(
            f"the results need about {needed / 1e6:,.1f} MB, and the disk of {root} has {free / 1e6:,.1f} MB free"
        )
