"""Which back end trains a network, and how many train together.

The choice rests on the study and the kind of device, never on timings, workers or what is already stored, so a
resumed study computes just as an unbroken one does.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from joblib import cpu_count

from gemtheory.learners.network.inspection import Anatomy
from gemtheory.learners.problem import Problem
from gemtheory.study.recipe import Recipe

# A stack is sized to the cache on a CPU, and to a share of a small card's memory on a GPU.
STACK_BYTES = {"cpu": 20 << 20, "cuda": 4 << 30}
MAX_WIDTH = {"cpu": 256, "cuda": 2048}
# From this many operations in a forward pass, a convolutional stack on a card runs abreast, and at most so wide.
ABREAST_FLOPS, ABREAST_WIDTH = 5e6, 16
MEASURING_BYTES = {"cpu": 12 << 20, "cuda": 2 << 30}
RESULT_BYTES = 128 << 20  # of one stack's data and per-example losses
GRAPH_STEPS = 100  # a shorter run would not repay capturing a CUDA graph
MULTITHREADED_FLOPS = 2e8
ONEDNN_FLOPS = 2e5
# Rough costs on one core, good enough to tell a second from a minute.
FLOPS_PER_SECOND = 1.2e11
BYTES_PER_SECOND = 3e9
SECONDS_PER_CALL = 5e-5
SECONDS_PER_RUN = 7e-4  # to build a module
KERNEL_SECONDS_PER_CALL = 0.05  # of the forward pass, to compile a step
KERNEL_BYTES_PER_SECOND = 3e10
KERNEL_SECONDS_PER_EXAMPLE = 1e-8
KERNEL_SECONDS_PER_RUN = 1.5e-4
SCORING_SECONDS = 8e-8  # for one example
KERNEL_GROUP_SECONDS = 0.5
KERNEL_GROUP_BYTES = 64 << 20
KERNEL_LAYER_BYTES = 1 << 20  # with larger weights, the libraries' products are faster


@dataclass(frozen=True)
class Execution:
    """How an arm is trained. Apart from the masks of dropout, none of it changes more than rounding."""

    stacked: bool = False
    abreast: bool = False  # whether a stack's members run on streams of their own, and not under vmap
    kernel: bool = False
    width: int = 1  # networks in a stack, or that take turns in a kernel
    step_seconds: float = 0.0  # roughly, of one network in a kernel
    only_tensors: bool = False  # whether the model does nothing but compute with tensors, so its layout may be changed
    channels_last: bool = False
    graphed: bool = False  # whether a card replays a step's passes as a CUDA graph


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
        """Of one run on one core, with one measurement, in a stack of `width` or alone."""
        calls = (self.anatomy.operations + 4) * SECONDS_PER_CALL / width
        activations = self.batch_size * self.anatomy.activation_bytes / BYTES_PER_SECOND
        return SECONDS_PER_RUN + self._product_seconds + self.steps * (calls + activations)

    @property
    def kernel_seconds(self) -> float:
        """The same in a kernel."""
        memory = self.member_bytes / KERNEL_BYTES_PER_SECOND
        each_step = memory + self.batch_size * KERNEL_SECONDS_PER_EXAMPLE
        return self._python_seconds + self._product_seconds / 2 + self.steps * each_step

    @property
    def _python_seconds(self) -> float:
        """Of those, what Python spends on drawing the data and the weights, and on scoring and storing."""
        examples = self.batch_edges[-1] + self.test_size
        moved = 8 * self.anatomy.state_bytes + self.batch_edges[-1] * self.anatomy.input_bytes
        return KERNEL_SECONDS_PER_RUN + examples * SCORING_SECONDS + moved / BYTES_PER_SECOND

    @property
    def compiling_seconds(self) -> float:
        """Of its kernel, which has code for each size of batch and each of a batch's parts."""
        sizes = {stop - start for start, stop in pairwise(self.batch_edges)}
        return KERNEL_SECONDS_PER_CALL * (self.anatomy.operations + 4) * len(sizes) * self.micro_batches

    @property
    def _product_seconds(self) -> float:
        measuring = self.anatomy.flops * (self.batch_edges[-1] + self.test_size)
        return (self.flops + measuring) / FLOPS_PER_SECOND


def measuring_batch(anatomy: Anatomy, batch_size: int, width: int, device: torch.device) -> int:
    return int(min(max(MEASURING_BYTES[device.type] / width / anatomy.activation_bytes, batch_size), 4096))


def is_multithreaded(anatomy: Anatomy, batch_size: int, device: torch.device) -> bool:
    """Whether one step is large enough to share among cores."""
    return device.type == "cuda" or 3 * anatomy.flops * batch_size > MULTITHREADED_FLOPS


def stack_width(work: Workload, problem: Problem) -> int | None:
    """None if stacking gains nothing."""
    kind = problem.device.type
    fitting = STACK_BYTES[kind] / work.member_bytes
    if kind == "cpu" and work.anatomy.convolutional:  # a stack's grouped convolutions pay only while calls dominate
        fitting /= 4
    return None if fitting < 2 else int(max(min(fitting, _results_that_fit(work, problem), MAX_WIDTH[kind]), 2))


def stacked_execution(work: Workload, problem: Problem, width: int) -> Execution:
    anatomy = work.anatomy
    is_large = anatomy.convolutional and anatomy.flops >= ABREAST_FLOPS
    abreast = problem.device.type == "cuda" and is_large and work.steps >= GRAPH_STEPS
    if abreast and problem.width is None:
        width = min(width, ABREAST_WIDTH)
    return Execution(stacked=True, abreast=abreast, width=_even(problem.runs, width), only_tensors=True)


def why_no_kernel(work: Workload, problem: Problem, recipe: Recipe, stack: int | None) -> str | None:
    """What rules out a kernel on a CPU, short of tracing the step. `stack` is the width that a stack would have."""
    anatomy = work.anatomy
    seconds = problem.runs * work.rough_seconds(min(stack or 1, problem.runs))
    if not work.steps or seconds - problem.runs * work.kernel_seconds < work.compiling_seconds:
        return "the study is too short to repay compiling"
    if anatomy.largest_weight_bytes > KERNEL_LAYER_BYTES:
        return "the libraries are faster on layers this large"
    if is_multithreaded(anatomy, work.batch_size, problem.device) and cpu_count(True) > 2 * problem.runs:
        return "so few networks are faster with several cores for each"
    if not isinstance(recipe.optimizer, str):
        return "kernels have only SGD, Adam and AdamW"
    if recipe.precision == "bfloat16":
        return "kernels have no bfloat16"
    if anatomy.random_in_evaluation or anatomy.changed_by_evaluation:
        return "the model draws random numbers, or changes, in evaluation mode"
    return None


def kernel_execution(work: Workload, problem: Problem) -> Execution:
    """Groups are short, and many, so that workers finish together."""
    fitting = min(_results_that_fit(work, problem), KERNEL_GROUP_BYTES / (3 * work.anatomy.state_bytes))
    most = max(min(KERNEL_GROUP_SECONDS / work.kernel_seconds, fitting), 1)
    groups = 4 * math.ceil(problem.runs / most / 4)
    width = problem.width or math.ceil(problem.runs / groups)
    return Execution(kernel=True, width=width, step_seconds=work.kernel_seconds / work.steps, only_tensors=True)


def kernel_measuring_batch(anatomy: Anatomy, width: int, unit: int) -> int:
    """A multiple of `unit`. Only the inputs and outputs are held for all networks at once."""
    each = width * (anatomy.input_bytes + 16 * math.prod(anatomy.output_shape))
    return unit * int(min(max(MEASURING_BYTES["cpu"] / each / unit, 1), 64))


def _results_that_fit(work: Workload, problem: Problem) -> float:
    design = problem.sampler.design
    per_example = 32 + (0 if design.sampling in ("pool", "fixed") else work.anatomy.input_bytes)
    return RESULT_BYTES / (((design.n or 0) + (design.test_size or 0)) * per_example)


def _even(runs: int, width: int) -> int:
    """The width at which as many stacks are of one size."""
    return math.ceil(runs / math.ceil(runs / width))
