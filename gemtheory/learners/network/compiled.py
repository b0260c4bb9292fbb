"""A stack's `Step`, traced and compiled. Nothing here says what a step computes."""

import copy
import warnings
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gemtheory.errors import first_line
from gemtheory.learners.network.feed import Part
from gemtheory.learners.network.lowering import lower
from gemtheory.learners.network.stack_optimizer import TraceableOptimizer
from gemtheory.learners.network.stacked import Stacked
from gemtheory.learners.network.step import Goal, StackedStep
from gemtheory.seeds import Keys

KERNELS_KEPT = 32
TRIAL_RATE = 1e-3
Kernel = Callable[..., Any]
_KERNELS: OrderedDict[tuple[Any, ...], Kernel | None] = OrderedDict()


class CompiledStep(StackedStep):
    optimizer_type = TraceableOptimizer

    def __init__(self, goal: Goal, population: Stacked, setup: object) -> None:
        """Steps with the same `setup` share their compiled code."""
        super().__init__(goal, population)
        self.setup = setup
        self.state = [tensor.detach() for tensor in (*population.state.values(), *self.optimizer.state.values())]
        self.lr = torch.zeros((), dtype=torch.float64)
        self.lr_value = self.lr.numpy()

    def take(self, parts: Sequence[Part], progress: Tensor, lr: Any) -> None:
        (part,) = parts
        self.lr_value[()] = lr
        distorted = [] if part.shifted_inputs is None else [part.shifted_inputs]
        batch = [self.lr, progress, part.inputs, part.targets, part.positions, part.keys.device, *distorted]
        signature = (self.setup, part.inputs.shape, part.inputs.stride())
        if signature not in _KERNELS:
            _KERNELS[signature] = self._compile(part, batch)
            if len(_KERNELS) > KERNELS_KEPT:
                _KERNELS.popitem(last=False)
        if kernel := _KERNELS[signature]:
            kernel(*self.state, *batch)
        else:
            super().take(parts, progress, self.lr)

    def _on(self, tensors: Sequence[Tensor], example: Part) -> None:
        """The eager step, with `tensors` in place of the state and the batch."""
        twin, rest = copy.copy(self), iter(tensors)
        twin.population = self.population.holding([next(rest) for _ in self.population.state])
        twin.optimizer = copy.copy(self.optimizer)
        twin.optimizer.weights = [weight.detach() for weight in twin.population.trained.values()]
        twin.optimizer.slots = {slot: [next(rest) for _ in values] for slot, values in self.optimizer.slots.items()}
        lr, progress, inputs, targets, positions, keys, *distorted = rest
        part = Part(
            inputs, next(iter(distorted), None), targets, positions, Keys(example.keys.host, keys), example.weight
        )
        StackedStep.take(twin, [part], progress, lr)

    def _compile(self, part: Part, batch: list[Tensor]) -> Kernel | None:
        """None where there is no compiler, or its result is not the eager one."""

        def copies() -> list[Tensor]:
            return [*(tensor.clone() for tensor in self.state), torch.full_like(self.lr, TRIAL_RATE), *batch[1:]]

        try:
            kernel = lower(lambda *tensors: self._on(tensors, part), copies)
            compiled, eager = copies(), copies()
            kernel(*compiled)
            self._on(eager, part)
            # Adam may step either way on a gradient that is zero but for rounding.
            torch.testing.assert_close(compiled, eager, rtol=0.05, atol=5 * TRIAL_RATE, equal_nan=True)
        except Exception as error:  # the eager step gives the same result, only later
            warnings.warn(f"training without compilation: {first_line(error)}", stacklevel=1)
            return None
        return kernel
