"""Tensors as formulas. A view only changes the indices; any other operation defines a new array."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from gemtheory.learners.network.kernel.expressions import (
    REDUCTIONS,
    Arithmetic,
    Array,
    Definition,
    Expr,
    Shape,
    Unsupported,
    along,
    combine,
    constant,
    grid,
    index,
    substituted,
)

WRITTEN_OUT = 4  # a reduction of so few terms becomes an elementwise formula, which fuses with its neighbours


@dataclass(frozen=True, eq=False)
class Value(Arithmetic):
    """A tensor whose element at (axis 0, axis 1, …) is `expr`."""

    shape: Shape
    expr: Expr

    @property
    def dtype(self) -> torch.dtype:
        return self.expr.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def at(self, *position: Expr) -> Expr:
        """The element at these indices. As in broadcasting, surplus leading indices are ignored."""
        own = position[len(position) - self.ndim :]
        return substituted(self.expr, {k: own[k] if size > 1 else index() for k, size in enumerate(self.shape)})

    def apply(self, op: str, *operands: Any) -> "Value":
        shapes = [x.shape[::-1] for x in operands if isinstance(x, Value)]
        shape = tuple(max(sizes) for sizes in itertools.zip_longest(*shapes, fillvalue=1))[::-1]
        position = grid(len(shape))
        return computed(shape, combine(op, *(x.at(*position) if isinstance(x, Value) else x for x in operands)))

    def to(self, dtype: torch.dtype) -> "Value":
        return self if dtype == self.dtype else computed(self.shape, self.at(*grid(self.ndim)).to(dtype))

    def expand(self, shape: Sequence[int]) -> "Value":
        return Value(tuple(shape), self.at(*grid(len(shape))))

    def permute(self, order: Sequence[int]) -> "Value":
        return Value(tuple(self.shape[k] for k in order), self.at(*(along(order.index(k)) for k in range(self.ndim))))

    def laid_along(self, axes: Sequence[int], rank: int) -> "Value":
        """With its axes as these of a tensor of `rank` axes, whose others have size 1."""
        sizes = dict(zip(axes, self.shape, strict=True))
        return Value(tuple(sizes.get(k, 1) for k in range(rank)), self.at(*map(along, axes)))

    def merged(self, axis: int) -> "Value":
        """With `axis` and the next as one axis."""
        outer, inner = self.shape[axis : axis + 2]
        shape, axes = (*self.shape[:axis], outer * inner, *self.shape[axis + 2 :]), grid(self.ndim)
        view = Value(shape, self.at(*axes[:axis], index(), *axes[axis:-1]))
        position = (*axes[:axis], index((axes[axis], inner), (axes[axis + 1], 1)), *axes[axis + 2 :])
        if view.at(*position) is self.at(*axes):  # the elements already lie in one run
            return view
        return placed(shape, self, position)

    def reduce(self, kind: str, axes: Sequence[int] | None = None, keepdim: bool = False) -> "Value":
        """The "sum", "amax" or "amin" over `axes`, or with none over all."""
        gone = sorted({axis % self.ndim for axis in axes}) if axes and self.ndim else list(range(self.ndim))
        kept = [axis for axis in range(self.ndim) if axis not in gone]
        position = [along(kept.index(k)) if k in kept else along(-1 - gone.index(k)) for k in range(self.ndim)]
        result = reduced(kind, [self.shape[k] for k in kept], [self.shape[k] for k in gone], self.at(*position))
        return result.laid_along(kept, self.ndim) if keepdim else result

    def sum(self, axes: Sequence[int] | None = None, keepdim: bool = False) -> "Value":
        return self.reduce("sum", axes, keepdim)

    def mean(self, axes: Sequence[int] | None = None, keepdim: bool = False) -> "Value":
        total = self.sum(axes, keepdim)
        return total * (math.prod(total.shape) / math.prod(self.shape))


def whole(array: Array, shape: Sequence[int]) -> Value:
    """An array has no axes of size 1; `shape` puts them back."""
    return Value(tuple(shape), array.load(along(axis) for axis, size in enumerate(shape) if size > 1))


def squeezed(shape: Sequence[int]) -> Shape:
    if 0 in shape:
        raise Unsupported("an empty tensor")
    return tuple(size for size in shape if size > 1)


def known(tensor: Tensor) -> Value:
    """A tensor that is the same in every step."""
    shape, sizes = tuple(tensor.shape), squeezed(tensor.shape)
    first = tensor[(0,) * tensor.ndim]
    if bool((tensor == first).all()):
        return Value(shape, constant(first.item(), tensor.dtype))
    return whole(Array(sizes, tensor.dtype, contents=tensor.detach().reshape(sizes).clone()), shape)


def positions(shape: Sequence[int], axis: int) -> Value:
    """Each element's own index along `axis`."""
    return Value(tuple(shape), along(axis % len(shape)))


def computed(shape: Sequence[int], body: Expr) -> Value:
    """A new array. It leaves out the axes along which `body` is the same."""
    if body.op in ("load", "constant"):
        return Value(tuple(shape), body)
    axes = [axis for axis, size in enumerate(shape) if size > 1 and axis in body.axes]
    sizes = tuple(shape[axis] for axis in axes)
    definition = Definition(sizes, _renumbered(body, axes, len(shape)), grid(len(axes)))
    return Value(tuple(shape), Array(sizes, body.dtype, definition=definition).load(map(along, axes)))


def reduced(kind: str, shape: Sequence[int], sizes: Sequence[int], body: Expr) -> Value:
    """The "sum", "amax" or "amin" of `body` over the axes -1, -2, …, which have these `sizes`."""
    if math.prod(sizes) <= WRITTEN_OUT:
        points = itertools.product(*map(range, sizes))
        terms = [substituted(body, {-1 - k: index(offset=at) for k, at in enumerate(point)}) for point in points]
        return computed(shape, reduce(lambda total, term: combine(REDUCTIONS[kind], total, term), terms))
    long = [k for k, size in enumerate(sizes) if size > 1]
    body = substituted(body, {-1 - k: along(-1 - long.index(k)) if k in long else index() for k in range(len(sizes))})
    return computed(shape, Expr(kind, (body,), body.dtype, squeezed(sizes)))


def placed(
    shape: Sequence[int], source: Value, position: Sequence[Expr], fill: float | None = None, adds: bool = False
) -> Value:
    """A new array, into which each element of `source` is put, or added, at `position`."""
    axes = [axis for axis, size in enumerate(source.shape) if size > 1]
    kept = tuple(_renumbered(at, axes, source.ndim) for at, size in zip(position, shape, strict=True) if size > 1)
    definition = Definition(squeezed(source.shape), _renumbered(source.expr, axes, source.ndim), kept, fill, adds)
    return whole(Array(squeezed(shape), source.dtype, definition=definition), shape)


def copied(x: Value) -> Value:
    """The same elements in an array of their own, which the compiler may lay out as suits its readers."""
    return placed(x.shape, x, grid(x.ndim))


def padded(x: Value, before: Sequence[int], shape: Sequence[int], fill: float = 0) -> Value:
    """`x` inside a tensor of `shape`, after `before` elements along each axis."""
    if tuple(shape) == x.shape:
        return x
    return placed(shape, x, [index((along(axis), 1), offset=start) for axis, start in enumerate(before)], fill)


def _renumbered(expr: Expr, axes: list[int], rank: int) -> Expr:
    """With `axes` as 0, 1, …, and the others at index 0."""
    if len(axes) == rank:
        return expr
    return substituted(expr, {k: along(axes.index(k)) if k in axes else index() for k in range(rank)})
