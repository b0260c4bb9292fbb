"""A guard against faults in the compiler: a program must do what its function does in torch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gemtheory.learners.network.kernel.program import Program
from gemtheory.learners.network.kernel.trace import Rows, copies_of

# In a deep ReLU network rounding flips a few units, which moves a gradient by up to a few hundredths of its norm.
TOLERANCE = 0.05
# A gradient that is zero but for rounding, as that of a bias before BatchNorm is, is judged by the largest one.
SHARE_OF_LARGEST = 1e-4


class WrongKernel(Exception):
    """A kernel's results are not torch's."""


def check(program: Program) -> None:
    """Take each kind of step from the example state, and compare the outputs and the change in every tensor.

    Changes are compared, not results: a step is so small beside the weights that any would pass, even one uphill.
    """
    before, scratch = copies_of(program.state.example), program.new_scratch()
    for kind, trace in enumerate(program.traces):
        states = program.allocate(1)
        ours = [view[0].copy_(tensor) for view, tensor in zip(program.views(states), before, strict=True)]
        batch = [Rows(one.table, one.rows[None]) if isinstance(one, Rows) else one[None] for one in trace.batch]
        outputs = program.run(states, scratch, [kind], batch)
        with program.state.borrowed() as tensors:
            expected = trace.function(tensors, copies_of(trace.batch))
            theirs = copies_of(tensors)
        if not _agree(ours, theirs, before) or not _agree(outputs, expected, [torch.zeros(())] * len(outputs)):
            raise WrongKernel("the kernel's step differs from torch's")


def _agree(ours: Sequence[Tensor], theirs: Sequence[Tensor], before: Sequence[Tensor]) -> bool:
    changes = [_distance(new, old) for new, old in zip(theirs, before, strict=True)]
    floor = SHARE_OF_LARGEST * max((change for change in changes if change < torch.inf), default=0)
    for mine, exact, change in zip(ours, theirs, changes, strict=True):
        rounding = 4 * torch.finfo(exact.dtype).eps * float(exact.norm()) if exact.is_floating_point() else 0
        both_overflow = not exact.isfinite().all() and not mine.isfinite().all()
        if not (_distance(mine, exact) <= TOLERANCE * change + floor + rounding or both_overflow):
            return False
    return True


def _distance(first: Tensor, second: Tensor) -> float:
    return float((first.detach().flatten().double() - second.detach().flatten().double()).norm())
