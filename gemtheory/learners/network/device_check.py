"""Whether a card computes the gradient that the CPU does."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gemtheory.data.run_group import RunGroup
from gemtheory.errors import InputError
from gemtheory.learners.network.execution import Execution
from gemtheory.learners.network.loop import Setup, Training, goal_of
from gemtheory.learners.network.member_ops import DROPOUTS
from gemtheory.learners.network.stacked import Stacked
from gemtheory.learners.problem import CPU
from gemtheory.seeds import seed_globals

BATCH_SIZE = 8
TOLERANCE = 0.05  # of the gradient's norm
# In a deep network rounding flips a few ReLUs. So a larger error is held against the effect of a nudge to the weights.
NUDGE, MARGIN = 1e-5, 10


def check_gradient(setup: Setup, runs: RunGroup) -> None:
    """The first run's first gradient, in the study's back end on the card and in the plain one on the CPU.

    Dropout and bfloat16 are left out. Other noise in a model differs between devices, and then nothing is checked.
    """
    precision = "model" if setup.recipe.precision == "bfloat16" else setup.recipe.precision
    recipe = replace(setup.recipe, batch_size=BATCH_SIZE, micro_batches=1, epochs=1, precision=precision)
    on_card, plain = replace(setup, recipe=recipe), replace(setup, recipe=recipe, execution=Execution())
    alone = RunGroup(runs.sampler, runs.root_seed, runs.members[:1], runs.train.form, runs.train.encode, CPU)
    runs, alone = runs.shortened(BATCH_SIZE), alone.shortened(BATCH_SIZE)
    try:
        expected = _gradient(plain, alone)
    except (RuntimeError, AssertionError):  # code that is written for a card may not run without one
        return
    error = (_gradient(on_card, runs) - expected).norm()
    if error <= TOLERANCE * expected.norm() or not expected.isfinite().all():
        return
    if not error <= MARGIN * (_gradient(plain, alone, NUDGE) - expected).norm():
        raise InputError(
            f"the gradient on the card differs from the CPU's by {error / expected.norm():.1%} of its size, which is "
            "more than rounding explains; look for code that depends on the device, or run with device='cpu'"
        )


def _gradient(setup: Setup, runs: RunGroup, nudge: float = 0.0) -> Tensor:
    """With a nudge, the model's noise is drawn afresh too."""
    training = Training(setup, runs)
    population, goal = training.population, goal_of(setup, training.objective, runs)
    is_stack = isinstance(population, Stacked)
    named = population.trained if isinstance(population, Stacked) else dict(population.module.named_parameters())
    weights = [weight for weight in named.values() if weight.requires_grad]
    parts = [part._replace(keys=None) for part in next(training.feed.epoch(0))]  # type: ignore[arg-type]
    seed_globals(1 if nudge else 0)
    for weight in weights if nudge else ():
        weight.detach().add_(nudge * (weight.detach().abs() + 0.01) * torch.randn_like(weight))
    with _WithoutDropout():
        (total,) = goal.totals(population, parts, torch.zeros((), device=runs.device))
        gradients = torch.autograd.grad(total(), weights, allow_unused=True, materialize_grads=True)
    return torch.cat([(one.to_dense()[0] if is_stack else one.to_dense()).flatten().cpu() for one in gradients])


class _WithoutDropout(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return args[0] if func in DROPOUTS else func(*args, **(kwargs or {}))
