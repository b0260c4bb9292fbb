"""Which back end trains a network, and how wide a stack is.

The choice rests on the study and the kind of device, never on timings, workers or what is already stored, so a
resumed study computes just as an unbroken one does.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch

from gemtheory.learners.network.inspection import Anatomy
from gemtheory.learners.problem import Problem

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


@dataclass(frozen=True)
class Execution:
    """How an arm is trained. Apart from the masks of dropout, none of it changes more than rounding."""

    stacked: bool = False
    width: int = 1  # networks in a stack
    compiled: bool = False
    only_tensors: bool = False  # whether the model does nothing but compute with tensors, so its layout may be changed
    channels_last: bool = False


@dataclass(frozen=True)
class Workload:
    """What one run computes."""

    anatomy: Anatomy
    batch_edges: list[int]
    micro_batches: int
    epochs: int
    passes: int  # for each example: two if it is also shifted
    test_size: int

    @property
    def batch_size(self) -> int:
        """Of the largest forward pass."""
        return math.ceil(self.batch_edges[1] / self.micro_batches)

    @property
    def steps(self) -> int:
        return self.epochs * (len(self.batch_edges) - 1)

    @property
    def member_bytes(self) -> float:
        """Weights, gradients, two moments, and activations with their gradients."""
        return 4 * self.anatomy.state_bytes + 2 * self.batch_size * self.anatomy.activation_bytes

    @property
    def flops(self) -> float:
        """Of training. A backward pass costs two forward ones."""
        return 3 * self.anatomy.flops * self.epochs * self.batch_edges[-1] * self.passes

    def rough_seconds(self, width: int) -> float:
        """Of one run on one core, with one measurement."""
        measuring = self.anatomy.flops * (self.batch_edges[-1] + self.test_size)
        return (self.flops + measuring) / FLOPS_PER_SECOND + self.steps * self.overhead_per_step(width)

    def overhead_per_step(self, width: int) -> float:
        """What is not matrix products: Python's calls, and passes over activations."""
        calls = (self.anatomy.operations + 4) * SECONDS_PER_CALL / width
        return calls + self.batch_size * self.anatomy.activation_bytes / BYTES_PER_SECOND


def measuring_batch(anatomy: Anatomy, batch_size: int, width: int, device: torch.device) -> int:
    return int(min(max(MEASURING_BYTES[device.type] / width / anatomy.activation_bytes, batch_size), 4096))


def is_multithreaded(anatomy: Anatomy, batch_size: int, device: torch.device) -> bool:
    """Whether one step is large enough to share among cores."""
    return device.type == "cuda" or 3 * anatomy.flops * batch_size > MULTITHREADED_FLOPS


def stack_width(work: Workload, problem: Problem, traceable: bool) -> int | None:
    """None if stacking gains nothing."""
    kind, design = problem.device.type, problem.sampler.design
    per_example = 32 + (0 if design.sampling in ("pool", "fixed") else work.anatomy.input_bytes)
    held = RESULT_BYTES / (((design.n or 0) + (design.test_size or 0)) * per_example)
    fitting = STACK_BYTES[kind] / work.member_bytes
    if kind == "cpu" and work.anatomy.convolutional:  # a stack's grouped convolutions pay only while calls dominate
        fitting /= 4
    if fitting < 2:  # only a stack is compiled, so it may be worth making one of a single network
        return 1 if traceable and work.member_bytes < LONE_STACK_BYTES and _compiles(work, problem, 1) else None
    return int(max(min(fitting, held, MAX_WIDTH[kind]), 2))


def stacked_execution(work: Workload, problem: Problem, width: int, traceable: bool) -> Execution:
    compiled = traceable and _compiles(work, problem, width)
    if compiled:  # with Python out of the way, the cache matters more than the number of calls
        width = min(width, max(int(COMPILED_STACK_BYTES / work.member_bytes), 2))
    width = math.ceil(problem.runs / math.ceil(problem.runs / width))  # stacks of even size
    return Execution(stacked=True, width=width, compiled=compiled, only_tensors=True)


def _compiles(work: Workload, problem: Problem, width: int) -> bool:
    saved = problem.runs * work.steps * work.overhead_per_step(min(width, problem.runs))
    pays = saved > COMPILE_SECONDS * len({stop - start for start, stop in pairwise(work.batch_edges)})
    return problem.device.type == "cpu" and work.micro_batches == 1 and not work.anatomy.convolutional and pays
