"""How wide to stack, and whether to compile.

The choice rests on the study and the kind of device, never on timings, workers or what is already stored, so a
resumed study computes just as an unbroken one does.
"""

import math
from itertools import pairwise

import torch

from gemtheory.harness.inspection import Anatomy
from gemtheory.study import Study
from gemtheory.training.job import Execution, Job

# A stack is sized to the cache on a CPU, and to a share of a small card's memory on a GPU.
STACK_BYTES = {"cpu": 20 << 20, "cuda": 4 << 30}
COMPILED_STACK_BYTES = 14 << 20
LONE_STACK_BYTES = 128 << 20  # checking a compiled step takes several copies of the state
MAX_WIDTH = {"cpu": 256, "cuda": 2048}
MEASURING_BYTES = {"cpu": 12 << 20, "cuda": 2 << 30}
RESULT_BYTES = 128 << 20  # of one stack's data and per-example losses
MULTITHREADED_FLOPS = 2e8
ONEDNN_FLOPS = 2e5
# Rough costs on one core, good enough to tell a second from a minute.
FLOPS_PER_SECOND = 1.2e11
BYTES_PER_SECOND = 3e9
SECONDS_PER_CALL = 5e-5
COMPILE_SECONDS = 10  # for each size of batch, on two workers


def batch_size(job: Job) -> int:
    """Of the largest forward pass."""
    return math.ceil(job.batch_edges[1] / job.recipe.micro_batches)


def member_bytes(job: Job, anatomy: Anatomy) -> float:
    """Weights, gradients, two moments, and activations with their gradients."""
    return 4 * anatomy.state_bytes + 2 * batch_size(job) * anatomy.activation_bytes


def stack_width(study: Study, job: Job, anatomy: Anatomy, device: torch.device) -> int | None:
    """None if stacking gains nothing."""
    kind, design = "cuda" if device.type == "cuda" else "cpu", job.sampler.design
    per_example = 32 + (anatomy.input_bytes if design.sampling == "fresh" else 0)
    held = RESULT_BYTES / (((design.n or 0) + (design.test_size or 0)) * per_example)
    fitting = STACK_BYTES[kind] / member_bytes(job, anatomy)
    if kind == "cpu" and anatomy.convolutional:  # a stack's grouped convolutions pay only while calls dominate
        fitting /= 4
    if fitting < 2:  # only a stack is compiled, so it may be worth making one of a single network
        return 1 if member_bytes(job, anatomy) < LONE_STACK_BYTES and _compiles(study, job, anatomy, kind, 1) else None
    return int(max(min(fitting, held, MAX_WIDTH[kind]), 2))


def _compiles(study: Study, job: Job, anatomy: Anatomy, kind: str, width: int) -> bool:
    runs = study.runs_per_objective
    saved = runs * steps(job) * _overhead_per_step(job, anatomy, min(width, runs))
    pays = saved > COMPILE_SECONDS * len({stop - start for start, stop in pairwise(job.batch_edges)})
    return kind == "cpu" and job.recipe.micro_batches == 1 and not anatomy.convolutional and pays


def choose_execution(study: Study, job: Job, anatomy: Anatomy, device: torch.device, width: int | None) -> Execution:
    kind, nominal = "cuda" if device.type == "cuda" else "cpu", width or 1
    execution = {
        "measuring_batch": int(
            min(max(MEASURING_BYTES[kind] / nominal / anatomy.activation_bytes, batch_size(job)), 4096)
        ),
        "multithreaded": kind == "cuda" or 3 * anatomy.flops * batch_size(job) > MULTITHREADED_FLOPS,
        "large_products": anatomy.flops * batch_size(job) > ONEDNN_FLOPS,
        "resumable": not anatomy.keeps_python_state,
    }
    if width is None:
        return Execution(**execution)  # type: ignore[arg-type]
    compiled = _compiles(study, job, anatomy, kind, width)
    if compiled:  # with Python out of the way, the cache matters more than the number of calls
        width = min(width, max(int(COMPILED_STACK_BYTES / member_bytes(job, anatomy)), 2))
    width = math.ceil(study.runs_per_objective / math.ceil(study.runs_per_objective / width))  # stacks of even size
    return Execution(stacked=True, width=width, compiled=compiled, **execution)  # type: ignore[arg-type]


def steps(job: Job) -> int:
    return job.recipe.epochs * (len(job.batch_edges) - 1)


def run_flops(job: Job, anatomy: Anatomy) -> float:
    """Of one run, with its measurements. A backward pass costs two forward ones."""
    n, m = job.sampler.design.n or 0, job.sampler.design.test_size or 0
    trained = job.recipe.epochs * job.batch_edges[-1] * (1 if job.objective.shift is None else 2)
    return anatomy.flops * (3 * trained + max(len(job.curve_epochs), 1) * (n + m) + len(job.test_shifts) * m)


def rough_seconds(job: Job, anatomy: Anatomy) -> float:
    """Of one run on one core."""
    return run_flops(job, anatomy) / FLOPS_PER_SECOND + steps(job) * _overhead_per_step(
        job, anatomy, job.execution.width
    )


def _overhead_per_step(job: Job, anatomy: Anatomy, width: int) -> float:
    """What is not matrix products: Python's calls, and passes over activations."""
    calls = (anatomy.operations + 4) * SECONDS_PER_CALL / width
    return calls + batch_size(job) * anatomy.activation_bytes / BYTES_PER_SECOND
