"""The initial weights of many networks from one factory.

Building a module takes longer than a kernel takes to train a small one. A factory that reads no tensor's value, draws
no random number on the host and leaves its Python state as it was must make the same calls each time, so its calls
are recorded once and repeated for each seed.
"""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gemtheory.learners.network.building import Builder
from gemtheory.learners.network.call_log import UNDISPATCHED, address
from gemtheory.learners.network.population import state_of
from gemtheory.learners.network.python_state import alike_but_for_weights, host_generators, python_state
from gemtheory.learners.network.stacked import CannotStack
from gemtheory.seeds import seed_globals

RECORDED_BYTES = 1 << 20  # for a larger network, drawing the numbers takes most of the time
RECORDED_FROM = 8  # networks in a group
TRIAL_SEEDS = (1, 2**63 + 2**40 + 6, 2**64 - 1)
Calls = list[Callable[[], Any]]


class Initialiser:
    def __init__(self, builder: Builder, adapt: Callable[[nn.Module], None]) -> None:
        self.build = partial(builder, adapt)

    def stacked(self, keys: np.ndarray) -> dict[str, Tensor]:
        """Each key's parameters and buffers, [keys, …]."""
        state = {name: torch.empty(len(keys), *v.shape, dtype=v.dtype) for name, v in state_of(self.first).items()}
        self.fill(state, keys)
        return state

    def fill(self, state: Mapping[str, Tensor], keys: np.ndarray) -> None:
        """Write each key's parameters and buffers into its row of `state`, whose tensors are [keys, …].

        Raises `CannotStack` if the networks differ in anything else.
        """
        is_worth_recording = len(keys) >= RECORDED_FROM and sum(v[0].nbytes for v in state.values()) < RECORDED_BYTES
        if is_worth_recording and self._recording:
            calls, module = self._recording
            pairs = [(state[name].numpy(), value.detach().numpy()) for name, value in state_of(module).items()]
            with torch.no_grad():
                for row, key in enumerate(keys.tolist()):
                    _repeat(calls, key)
                    for rows, value in pairs:
                        rows[row] = value
            return
        modules = [self._built(key) for key in keys]
        if not alike_but_for_weights([self.first, *modules]):
            raise CannotStack("the factory's networks differ in more than their parameters and buffers")
        for row, module in enumerate(modules):
            for name, tensor in state_of(module).items():
                state[name][row] = tensor.detach()

    def _built(self, key: int) -> nn.Module:
        seed_globals(key)
        return self.build()

    @cached_property
    def first(self) -> nn.Module:
        """The module that the others must be like."""
        return self._built(0)

    @cached_property
    def _recording(self) -> tuple[Calls, nn.Module] | None:
        """Calls that give the module another seed's weights, if there are such."""
        before = python_state(None, self.build)
        seed_globals(0)
        generators, recorder = host_generators(), _Recorder()
        # `torch.initial_seed` and its kin reach the generator through this name.
        with mock.patch.object(torch.random, "default_generator", _Watched(recorder)), _Readings(recorder), recorder:
            module = self.build()
        if not recorder.is_complete or any(value.is_cuda for value in state_of(module).values()):
            return None
        if host_generators() != generators or python_state(None, self.build) != before:
            return None
        # A last guard, against a factory that reaches the generator in another way.
        for key in TRIAL_SEEDS:
            built = self._built(key)
            with torch.no_grad():
                _repeat(recorder.calls, key)
            pairs = zip(state_of(module).values(), state_of(built).values(), strict=False)
            if not alike_but_for_weights([self.first, built]) or not all(torch.equal(*pair) for pair in pairs):
                return None
        return recorder.calls, module


def _repeat(calls: Calls, key: int) -> None:
    torch.default_generator.manual_seed(key)
    for call in calls:
        call()


class _Recorder(TorchDispatchMode):
    """Its `calls` repeat the computation on the same tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: Calls = []
        self.is_complete = True
        self._made: dict[int, Tensor] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its own compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        result = func(*args, **kwargs)
        if name == "lift_fresh":  # how torch.tensor(…) arrives; it may be changed in place later
            self.calls.append(partial(result.detach().copy_, result.clone()))
        elif func.is_view:
            return result
        elif not isinstance(result, Tensor) or torch.Tag.dynamic_output_shape in func.tags or "generator" in kwargs:
            self.is_complete = False
            return result
        elif func._schema.is_mutable:
            self.is_complete &= address(result) in self._made and torch.Tag.inplace_view not in func.tags
            self.calls.append(partial(func._op, *map(_detached, args), **kwargs))
        elif not name.startswith("empty"):
            self.calls.append(partial(_into, result.detach(), partial(func._op, *map(_detached, args), **kwargs)))
        self._made |= {address(leaf): leaf for leaf in tree_leaves(result)}
        return result


class _Watched:
    """torch's generator, for a factory that may seed it or ask for its seed."""

    def __init__(self, recorder: _Recorder) -> None:
        self.recorder = recorder

    def __getattr__(self, name: str) -> Any:
        self.recorder.is_complete = False
        return getattr(torch.default_generator, name)


class _Readings(TorchFunctionMode):
    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in UNDISPATCHED:
            self.recorder.is_complete = False
        return func(*args, **(kwargs or {}))


def _detached(argument: Any) -> Any:
    """A view that stays as it is, even if the tensor is later given other `.data`."""
    return argument.detach() if isinstance(argument, Tensor) else argument


def _into(result: Tensor, compute: Callable[[], Tensor]) -> None:
    result.copy_(compute())
