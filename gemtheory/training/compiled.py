"""A stack's `Step`, traced and compiled. Nothing here says what a step computes."""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gemtheory.errors import first_line
from gemtheory.training.feed import Part
from gemtheory.training.population import Gradients, Keys, Population, Stacked
from gemtheory.training.step import Step

KERNELS_KEPT = 32
Kernel = Callable[..., Any]
_KERNELS: OrderedDict[tuple[Any, ...], Kernel | None] = OrderedDict()


class CompiledStep(Step):
    def gradients(self, population: Population, parts: Sequence[Part], progress: Tensor) -> Gradients:
        assert isinstance(population, Stacked)
        (part,) = parts
        distorted = part.inputs[:0] if part.shifted_inputs is None else part.shifted_inputs
        tensors = [part.inputs, distorted, part.targets, part.positions, part.keys.device, progress]
        tensors += population.state.values()
        signature = (self.job.key, part.inputs.shape, part.inputs.stride(), progress.device)
        if signature not in _KERNELS:
            _KERNELS[signature] = self._compile(population, part, tensors)
            if len(_KERNELS) > KERNELS_KEPT:
                _KERNELS.popitem(last=False)
        kernel = _KERNELS[signature]
        if kernel is None:
            return super().gradients(population, parts, progress)
        with torch.no_grad():
            return kernel(*tensors)

    def _compile(self, population: Stacked, part: Part, tensors: list[Tensor]) -> Kernel | None:
        """None where there is no compiler, or its result is not the eager one."""

        def step(
            x: Tensor, distorted: Tensor, y: Tensor, positions: Tensor, keys: Tensor, progress: Tensor, *state: Tensor
        ) -> Gradients:
            shifted = None if part.shifted_inputs is None else distorted
            traced = Part(x, shifted, y, positions, Keys(part.keys.host, keys), part.weight)
            gradients = Step.gradients(self, population.holding(state), [traced], progress)
            return [None if gradient is None else gradient.contiguous() for gradient in gradients]

        def copies() -> list[Tensor]:
            state = tensors[-len(population.state) :]
            return tensors[: -len(state)] + [t.detach().clone().requires_grad_(t.requires_grad) for t in state]

        try:
            from torch._inductor import compile as compile_graph
            from torch.fx.experimental.proxy_tensor import make_fx

            graph = make_fx(step)(*copies())
            eager, compiled = copies(), copies()
            expected = step(*eager)
            with torch.no_grad():
                kernel = compile_graph(graph, [t.detach() for t in copies()], {"size_asserts": False})
                torch.testing.assert_close([kernel(*compiled), compiled], [expected, eager], **self._tolerance())
        except Exception as error:  # the eager step gives the same result, only later
            warnings.warn(f"training without compilation: {first_line(error)}", stacklevel=1)
            return None
        return kernel

    def _tolerance(self) -> dict[str, Any]:
        tolerance = 0.1 if self.job.recipe.precision == "bfloat16" else 0.01
        return {"rtol": tolerance, "atol": tolerance, "equal_nan": True}
