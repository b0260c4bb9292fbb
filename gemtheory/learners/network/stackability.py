"""Whether a faster back end can reproduce what the plain one does with a model.

A forward pass that reads no tensor's value, draws no random number on the host and leaves its Python state as it was
must make the same calls at every step. Only such a model leaves the plain back end.
"""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gemtheory.data.nested import is_nested, map_leaves
from gemtheory.errors import first_line
from gemtheory.learners.network.call_log import CallLog
from gemtheory.learners.network.member_ops import MemberOps
from gemtheory.learners.network.plain import Plain
from gemtheory.learners.network.population import evaluating, logits_of, state_of
from gemtheory.learners.network.python_state import alike_but_for_weights, host_generators, python_state
from gemtheory.learners.network.stacked import CannotStack, Stacked
from gemtheory.learners.problem import CPU
from gemtheory.seeds import Keys, seed_globals
from gemtheory.usercode.fingerprints import hooks_of

# A stack's tensors stand for those of many networks, so these would find, or change, the wrong thing.
AUTOGRAD_INTERNALS = {
    "data", "grad", "grad_fn", "is_leaf", "requires_grad", "requires_grad_", "register_hook", "retain_grad", "backward",
}  # fmt: skip
NewModule = Callable[[], nn.Module]


def why_only_plain(new_module: NewModule, inputs: Any) -> str | None:
    """What the model does besides computing with tensors, if anything."""
    seed_globals(0)
    module = new_module().cpu()
    if _has_hooks(module):
        return "it has hooks"
    if any(
        type(part).train is not nn.Module.train or type(part).eval is not nn.Module.eval for part in module.modules()
    ):
        return "it has its own `train` or `eval` method"
    tensors, attributes, generators = list(state_of(module).values()), python_state(module), host_generators()
    with CallLog() as log:
        logits_of(module, map_leaves(torch.clone, inputs))
        with evaluating(module), torch.no_grad():
            logits_of(module, map_leaves(torch.clone, inputs))
    if used := sorted(log.names & AUTOGRAD_INTERNALS):
        return f"its forward pass uses a tensor's `{used[0]}`"
    if list(map(id, tensors)) != list(map(id, state_of(module).values())):
        return "its forward pass replaces a parameter or buffer"
    if python_state(module) != attributes:
        return "its forward pass changes attributes of the module, or other Python state"
    if host_generators() != generators:
        return "its forward pass draws from NumPy's or Python's generator"
    return None


def why_unlike(new_module: NewModule, inputs: Any) -> str | None:
    """Whether one traced network could not stand for the others."""
    modules = []
    for seed in (0, 1):
        seed_globals(seed)
        modules.append(new_module().cpu())
    return None if alike_but_for_weights(modules) else "its networks differ in more than their parameters and buffers"


def why_not_stacked(new_module: NewModule, inputs: Any) -> str | None:
    """For a model that passed `why_only_plain`. vmap refuses to read a tensor's value, or to draw random numbers."""
    modules = []
    for seed in (0, 1):
        seed_globals(seed)
        modules.append(new_module().cpu())
    batches = map_leaves(lambda part: torch.stack([part, part.flip(0)]), inputs)
    try:
        with warnings.catch_warnings(action="ignore"):
            keys = Keys(np.zeros(2, np.uint64), torch.zeros(2, dtype=torch.int64))
            Stacked.of(copy.deepcopy(modules), CPU)(map_leaves(torch.clone, batches), keys)
            together = _behaviour(Stacked.of(copy.deepcopy(modules), CPU), batches)
            with MemberOps(None):
                alone = [
                    _behaviour(Plain(module, CPU), map_leaves(lambda part, i=index: part[i : i + 1], batches))
                    for index, module in enumerate(modules)
                ]
    except CannotStack as error:
        return str(error)
    except Exception as error:  # whatever vmap cannot do, a single network can
        return f"vmap cannot run it ({first_line(error).split('. ')[0][:120]})"
    # A last guard, against a fault in one of vmap's own rules.
    for ours, theirs in zip(together, map(torch.cat, zip(*alone, strict=True)), strict=True):
        if (ours - theirs).abs().double().norm() > 1e-2 * theirs.abs().double().norm() + 1e-3:
            return "a stack gave other results than the networks alone"
    return None


def takes_channels_last(new_module: NewModule, inputs: Any) -> bool:
    """A `view` in the user's forward pass may depend on the usual memory order."""
    if is_nested(inputs) or inputs.ndim != 4:
        return False
    try:
        Plain(new_module(), CPU, channels_last=True)(inputs[None].clone()).sum().backward()
    except RuntimeError:
        return False
    return True


def _has_hooks(module: nn.Module) -> bool:
    tables = [value for name, value in vars(nn.modules.module).items() if name.startswith("_global_")]
    for part in module.modules():
        tables += [part._forward_hooks, part._forward_pre_hooks, part._backward_hooks, part._backward_pre_hooks]
    return any(table for table in tables if isinstance(table, dict)) or any(map(hooks_of, module.parameters()))


def _behaviour(population: Stacked | Plain, inputs: Any) -> list[Tensor]:
    """Outputs in both modes, the changes to the state, and gradients, each [R, …]."""
    before = [value.detach().clone() for value in population.state.values()]
    outputs = population(map_leaves(torch.clone, inputs))
    own = population.trained if isinstance(population, Stacked) else dict(population.module.named_parameters())
    trained = [value for value in own.values() if value.requires_grad]
    gradients = torch.autograd.grad(outputs.sin().sum(), trained, allow_unused=True, materialize_grads=True)
    # Magnified, as a running statistic may move very little in one step.
    changes = [
        1e3 * (1.0 * new.detach() - 1.0 * old) for new, old in zip(population.state.values(), before, strict=True)
    ]
    with population.evaluating(), torch.no_grad():
        evaluated = population(map_leaves(torch.clone, inputs))
    seen = [outputs.detach(), evaluated, *changes, *(gradient.to_dense() for gradient in gradients)]
    return [values.reshape(population.size, -1) for values in seen]
