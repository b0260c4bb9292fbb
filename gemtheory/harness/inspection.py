"""What a model is like, found by building it and running a few examples through it."""

import copy
import random
import traceback
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gemtheory.errors import InputError, first_line
from gemtheory.harness.identity import is_users, module_traits
from gemtheory.harness.recording import Recording
from gemtheory.seeds import seed_globals
from gemtheory.training.attributes import plain_attributes
from gemtheory.training.job import Job, built
from gemtheory.training.member_ops import MemberOps
from gemtheory.training.population import CannotStack, Keys, Single, Stacked, state_of

CPU = torch.device("cpu")
SAMPLED_BUILDS, SAMPLED_BYTES = 16, 2 << 20


@dataclass(frozen=True)
class Anatomy:
    """Flops and activations are those of one example's forward pass."""

    digest: str
    output_shape: tuple[int, ...]
    state_bytes: int
    input_bytes: int
    activation_bytes: float
    flops: float
    operations: int
    convolutional: bool
    has_batch_norm: bool
    random_initialisation: bool
    random_forward: bool
    repeatable: bool
    keeps_python_state: bool


def build_recorded(factory: Any) -> tuple[nn.Module, Recording, list[nn.Module]]:
    """A network with the record of its making, and two more: one from the same seed and one from another."""
    others = []
    for seed in (0, 1):
        seed_globals(seed)
        with Recording():  # refuses a model too large to hold
            others.append(built(factory))
    seed_globals(0)
    with Recording() as recording:
        module = built(factory)
    _check_independent(others[0], others[1])
    # A factory may branch at random, and one seed shows only one branch.
    for seed in range(1, min(SAMPLED_BUILDS, SAMPLED_BYTES // max(recording.allocated_bytes, 1))):
        seed_globals(seed)
        with Recording() as another:
            kinds = [type(part).__name__ for part in built(factory).modules() if not is_users(type(part))]
        recording.calls.append([another.digest, kinds])
    return module, recording, others


def _check_independent(first: nn.Module, second: nn.Module) -> None:
    if any(map(nn.parameter.is_lazy, state_of(first).values())):
        raise InputError("the model has lazy layers; give their sizes, or run one batch through it inside the factory")
    if not any(parameter.requires_grad for parameter in first.parameters()):
        raise InputError("the model has no parameters to train")
    changing = [
        {t.data_ptr() for name, t in state_of(module).items() if t.numel() and (t.requires_grad or "running_" in name)}
        for module in (first, second)
    ]
    if first is second or changing[0] & changing[1]:
        raise InputError(
            "the model's factory returns the same module, or the same weights, each time, so each run would continue "
            "the last; build a new one inside it, as in `lambda: MyNet()`, or return a copy.deepcopy"
        )


def examine(module: nn.Module, recording: Recording, others: list[nn.Module], inputs: Tensor) -> Anatomy:
    """Runs `inputs` [B, …] through `module` in both modes."""
    traits, attributes = module_traits(module), plain_attributes(module.eval())
    same = [_equal_weights(module, other) for other in others]
    recording.ignore(inputs)
    with torch.no_grad(), recording:
        outputs = checked_forward(module, inputs)
        before = recording.flops, recording.allocated_bytes, len(recording.calls)
        generator = torch.get_rng_state()
        checked_forward(module.train(), inputs)
    state = state_of(module).values()
    return Anatomy(
        digest=recording.digest + traits,
        output_shape=tuple(outputs.shape[1:]),
        state_bytes=sum(tensor.numel() * tensor.element_size() for tensor in state),
        input_bytes=inputs[0].nbytes,
        activation_bytes=(recording.allocated_bytes - before[1]) / len(inputs) + inputs[0].nbytes,
        flops=max((recording.flops - before[0]) / len(inputs), 2 * sum(tensor.numel() for tensor in state)),
        operations=len(recording.calls) - before[2],
        convolutional="conv2d" in recording.names,
        has_batch_norm="batch_norm" in recording.names,
        random_initialisation=not same[1],
        random_forward=not torch.equal(generator, torch.get_rng_state()),
        repeatable=same[0],
        keeps_python_state=plain_attributes(module.eval()) != attributes,
    )


def _equal_weights(first: nn.Module, second: nn.Module) -> bool:
    pairs = zip(state_of(first).values(), state_of(second).values(), strict=False)
    return all(a.shape == b.shape and torch.allclose(a, b.to(a), 0, 0, equal_nan=True) for a, b in pairs)


def checked_forward(module: nn.Module, inputs: Tensor) -> Tensor:
    try:
        outputs = module(inputs)
    except (RuntimeError, ValueError, IndexError, AssertionError) as error:
        frames = [
            f
            for f in traceback.extract_tb(error.__traceback__)
            if "-packages" not in f.filename and "gemtheory" not in f.filename
        ]
        where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise InputError(
            f"the model does not take the data's inputs, {inputs.dtype} of shape {tuple(inputs.shape[1:])}: "
            f"{first_line(error)}{where}"
        ) from error
    if not isinstance(outputs, Tensor) or outputs.shape[:1] != inputs.shape[:1]:
        got = f"shape {tuple(outputs.shape)}" if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
        raise InputError(
            f"the model must return one tensor with a row for each example; for {len(inputs)} it gave {got}"
        )
    return outputs


def why_not_stacked(job: Job, anatomy: Anatomy, inputs: Tensor) -> str | None:
    """None if a stack of two gives the outputs, gradients and buffers that each network gives alone."""
    if anatomy.keeps_python_state:
        return "its forward pass changes attributes of the module"
    modules = []
    for seed in (0, 1):
        seed_globals(seed)
        modules.append(job.new_module())
    batches, generators = torch.stack([inputs, inputs.flip(0)]), _host_generators()
    try:
        with warnings.catch_warnings(action="ignore"):
            trial = Stacked(copy.deepcopy(modules), CPU)
            trial(batches, Keys(np.zeros(2, np.uint64), torch.zeros(2, dtype=torch.int64)))
            stack = Stacked(copy.deepcopy(modules), CPU)
            together = _behaviour(stack, batches)
            with MemberOps(None):
                alone = [
                    _behaviour(Single(module, CPU), batch[None]) for module, batch in zip(modules, batches, strict=True)
                ]
    except CannotStack as error:
        return str(error)
    except Exception as error:  # whatever vmap cannot do, a single network can
        return f"vmap cannot run it ({first_line(error).split('. ')[0][:120]})"
    if _host_generators() != generators:
        return "its forward pass draws from NumPy's or Python's generator"
    for ours, theirs in zip(together, map(torch.cat, zip(*alone, strict=True)), strict=True):
        if (ours - theirs).double().norm() > 1e-2 * theirs.double().norm() + 1e-3:
            return "a stack gave other results than the networks alone"
    return None


def _behaviour(population: Stacked | Single, inputs: Tensor) -> list[Tensor]:
    population.module.train()
    before = [value.detach().double().clone() for value in population.state.values()]
    outputs = population(inputs)
    gradients = population.gradients([lambda: outputs.sin().sum()])
    # Magnified, as a running statistic may move very little in one step.
    seen = [outputs.detach(), *(1e3 * (new - old) for new, old in zip(population.state.values(), before, strict=True))]
    seen += [population.by_member(gradient.to_dense()) for gradient in gradients if gradient is not None]
    population.module.eval()
    with torch.no_grad():
        return [*seen, population(inputs)]


def _host_generators() -> Any:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2]


def takes_channels_last(job: Job, inputs: Tensor) -> bool:
    """A `view` in the user's forward pass may depend on the usual memory order."""
    try:
        single = Single(job.new_module(), CPU, channels_last=True)
        single.gradients([partial(lambda x: single(x).sum(), inputs[None])])
    except RuntimeError:
        return False
    return inputs.ndim == 4
