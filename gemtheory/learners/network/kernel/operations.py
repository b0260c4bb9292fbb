"""Rules that restate torch's general operations on `Value`s. Each takes the arguments of its aten operation.

An operation without a rule is tried through torch's own decomposition into simpler ones.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import torch

from gemtheory.learners.network.kernel.expressions import (
    COMPARISONS,
    Expr,
    Unsupported,
    along,
    constant,
    grid,
    index,
    lookup,
)
from gemtheory.learners.network.kernel.values import Value, copied, padded, placed, positions, reduced

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


class Effects(NamedTuple):
    """What an operation does besides giving its results."""

    faults: list[Value]  # true where torch would raise an IndexError
    changes: list[tuple[Value, Value]]  # an argument, and what it holds afterwards

    def require_below(self, indices: Value, bound: int) -> None:
        self.faults.append((indices < 0) | (indices >= bound))


def rule(*names: str, effects: bool = False) -> Callable[[Rule], Rule]:
    """Register a function for these aten operations. With `effects`, it is first given an `Effects`."""

    def register(function: Rule) -> Rule:
        for name in names:
            RULES[name] = function if effects else lambda _, *args, **kwargs: function(*args, **kwargs)
        return function

    return register


def _primitive(op: str, *operands: Any) -> Value:
    return next(x for x in operands if isinstance(x, Value)).apply(op, *operands)


SAME_NAME = ("mul", "neg", "abs", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "floor", "ceil")
for _name in (*SAME_NAME, *COMPARISONS, "maximum", "minimum", "where"):
    rule(_name)(partial(_primitive, _name))
for _name in ("and", "or", "xor"):
    rule(f"bitwise_{_name}")(partial(_primitive, _name))
    rule(f"logical_{_name}")(lambda x, y, op=_name: x.to(torch.bool).call(op, y.to(torch.bool)))

FORMULAS: dict[str, Rule] = {
    "add": lambda x, y, alpha=1: x + (y if alpha == 1 else y * alpha),
    "sub": lambda x, y, alpha=1: x - (y if alpha == 1 else y * alpha),
    "rsub": lambda x, y, alpha=1: y - x * alpha,
    "addcmul": lambda x, y, z, value=1: x + value * y * z,
    "addcdiv": lambda x, y, z, value=1: x + value * y / z,
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.call("sqrt"),
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "isnan": lambda x: x.is_nan(),
    "logical_not": lambda x: x.eq(0),
    "bitwise_not": lambda x: x.call("xor", True if x.dtype == torch.bool else -1),
    "masked_fill": lambda x, mask, value: mask.where(value, x),
    "clamp_min": lambda x, low: x.call("maximum", low),
    "clamp_max": lambda x, high: x.call("minimum", high),
    "clone": lambda x, **_: x,
    "_to_copy": lambda x, **_: x,  # every result is cast to its tensor's type
    "copy": lambda x, source, non_blocking=False: source,
    "fill": lambda x, value: value if isinstance(value, Value) else Value((), constant(value, x.dtype)),
    "zero": lambda x: Value((), constant(0, x.dtype)),
    "amax": lambda x, dim=None, keepdim=False: x.reduce("amax", dim, keepdim),
    "amin": lambda x, dim=None, keepdim=False: x.reduce("amin", dim, keepdim),
    "mean": lambda x, dim=None, keepdim=False, dtype=None: x.to(dtype or x.dtype).mean(dim, keepdim),
}
FORMULAS["sgn"] = FORMULAS["sign"]
for _name, _formula in FORMULAS.items():
    rule(_name)(_formula)


@rule("div")
def divide(x: Value, y: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode:
        raise Unsupported("rounding")
    return x / y


@rule("remainder")
def remainder(x: Value, divisor: Any) -> Value:
    if not isinstance(divisor, int) or divisor < 1 or x.dtype not in (torch.int32, torch.int64):
        raise Unsupported("anything but integers and a fixed positive divisor")
    signed = x.call("rem", divisor)
    return (signed < 0).where(signed + divisor, signed)


@rule("__rshift__", "bitwise_right_shift")
def shift_right(x: Value, bits: Any) -> Value:
    if not isinstance(bits, int) or not 0 <= bits < 8 * x.dtype.itemsize:
        raise Unsupported("a number of bits that is not fixed")
    return x.call("shift_right", bits)


@rule("pow")
def power(x: Any, exponent: Any) -> Value:
    if not isinstance(x, Value) or isinstance(exponent, Value):
        return _primitive("pow", x, exponent)
    if exponent == 0:
        return Value((), constant(1, x.dtype))
    if exponent < 0:
        return 1 / power(x, -exponent)
    if exponent in (1, 2, 3, 4):
        return reduce(Value.__mul__, [x] * int(exponent))
    return x.call("sqrt") if exponent == 0.5 else x.call("pow", exponent)


@rule("clamp")
def clamp(x: Value, min: Any = None, max: Any = None) -> Value:
    x = x if min is None else x.call("maximum", min)
    return x if max is None else x.call("minimum", max)


@rule("sum")
def total(x: Value, dim: Sequence[int] | None = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return x.to(dtype or (x.dtype if x.dtype.is_floating_point else torch.int64)).sum(dim, keepdim)


@rule("any")
def any_true(x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    return x.to(torch.bool).to(torch.int32).reduce("amax", [dim] if isinstance(dim, int) else dim, keepdim)


@rule("all")
def all_true(x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    return any_true(x.eq(0), dim, keepdim).eq(0)


def extreme(kind: str, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    """`max` and `min`. Along an axis they also give the first position of the extreme."""
    if dim is None:
        return x.reduce(kind)
    is_extreme = x.eq(x.reduce(kind, [dim], keepdim=True)) | x.is_nan()
    first = is_extreme.where(positions(x.shape, dim), x.shape[dim]).reduce("amin", [dim], keepdim)
    return x.reduce(kind, [dim], keepdim), first


rule("max")(partial(extreme, "amax"))
rule("min")(partial(extreme, "amin"))


@rule("argmax")
def argmax(x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    if dim is None:
        raise Unsupported("no axis")
    return extreme("amax", x, dim, keepdim)[1]


@rule("var")
def variance(x: Value, dim: Any = None, correction: float | None = None, keepdim: bool = False) -> Value:
    centred = x - x.mean(dim, keepdim=True)
    squares = (centred * centred).sum(dim, keepdim)
    count = math.prod(x.shape) / math.prod(squares.shape)
    return squares / max(count - (1 if correction is None else correction), 0)


rule("std")(lambda *args, **kwargs: variance(*args, **kwargs).call("sqrt"))


@rule("linalg_vector_norm")
def norm(x: Value, ord: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Value:
    x = x.to(dtype or x.dtype)
    if ord not in (1, 2):
        raise Unsupported(f"the order {ord}")
    return abs(x).sum(dim, keepdim) if ord == 1 else (x * x).sum(dim, keepdim).call("sqrt")


@rule("mm", "bmm")
def product(left: Value, right: Value) -> Value:
    *batch, row, column = grid(left.ndim)
    term = left.at(*batch, row, along(-1)) * right.at(*batch, along(-1), column)
    return reduced("sum", (*left.shape[:-1], right.shape[-1]), left.shape[-1:], term)


@rule("addmm", "baddbmm")
def product_plus(bias: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1) -> Value:
    scaled = product(left, right) * alpha
    return scaled + bias * beta if beta else scaled


rule("mv", "dot")(lambda left, right: (left * right).sum([-1]))


@rule("cat")
def concatenate(parts: Sequence[Value], dim: int = 0) -> Value:
    shape, before = list(parts[0].shape), [0] * parts[0].ndim
    shape[dim] = sum(part.shape[dim] for part in parts)
    spread = []
    for part in parts:
        spread.append(padded(part, before, shape))
        before[dim] += part.shape[dim]
    return reduce(Value.__add__, spread)


@rule("stack")
def stack(parts: Sequence[Value], dim: int = 0) -> Value:
    rank = parts[0].ndim + 1
    others = [axis for axis in range(rank) if axis != dim % rank]
    which = positions([len(parts) if axis == dim % rank else 1 for axis in range(rank)], dim)
    stacked = parts[0].laid_along(others, rank)
    for number, part in enumerate(parts[1:], 1):
        stacked = which.eq(number).where(part.laid_along(others, rank), stacked)
    return stacked


@rule("constant_pad_nd")
def pad(x: Value, widths: Sequence[int], value: float = 0) -> Value:
    if min(widths) < 0:
        raise Unsupported("a negative width")
    widths = [*widths, *[0] * (2 * x.ndim - len(widths))]
    before, after = widths[-2::-2], widths[::-2]
    return padded(x, before, [sum(sizes) for sizes in zip(before, x.shape, after, strict=True)], value)


@rule("flip")
def flip(x: Value, dims: Sequence[int]) -> Value:
    position = list(grid(x.ndim))
    for dim in dims:
        position[dim] = index((position[dim], -1), offset=x.shape[dim] - 1)
    return Value(x.shape, x.at(*position))


@rule("slice_backward")
def slice_backward(gradient: Value, shape: Sequence[int], dim: int, start: int, end: int, step: int) -> Value:
    position = list(grid(gradient.ndim))
    position[dim] = index((position[dim], step), offset=range(shape[dim])[start:end:step].start)
    return placed(shape, gradient, position, fill=0)


@rule("select_backward")
def select_backward(gradient: Value, shape: Sequence[int], dim: int, chosen: int) -> Value:
    others = [axis for axis in range(len(shape)) if axis != dim % len(shape)]
    return positions(shape, dim).eq(chosen % shape[dim]).where(gradient.laid_along(others, len(shape)), 0)


@rule("gather", effects=True)
def gather(effects: Effects, x: Value, dim: int, indices: Value, sparse_grad: bool = False) -> Value:
    effects.require_below(indices, x.shape[dim])
    return copied(Value(indices.shape, x.at(*_with_lookup(indices, dim, x.shape[dim]))))


@rule("scatter_add", effects=True)
def scatter_add(effects: Effects, x: Value, dim: int, indices: Value, source: Value) -> Value:
    effects.require_below(indices, x.shape[dim])
    used = Value(indices.shape, source.expr)
    return x + placed(x.shape, used, _with_lookup(indices, dim, x.shape[dim]), fill=0, adds=True)


@rule("scatter", effects=True)
def scatter(effects: Effects, x: Value, dim: int, indices: Value, source: Any, reduce: Any = None) -> Value:
    """As in one-hot rows, and in the gradient of `max` along an axis."""
    others = list(x.shape)
    others[dim] = 1
    if reduce or list(indices.shape) != others or (isinstance(source, Value) and source.shape != indices.shape):
        raise Unsupported("anything but one index for each row")
    effects.require_below(indices, x.shape[dim])
    return positions(x.shape, dim).eq(indices).where(source, x)


def _with_lookup(indices: Value, dim: int, bound: int) -> list[Expr]:
    position = list(grid(indices.ndim))
    position[dim] = lookup(indices.at(*position), bound)
    return position


def _selected(indices: Value, dim: int, shape: Sequence[int]) -> list[Expr]:
    """For each element of a selection along `dim`, the position that it has in the tensor of `shape`."""
    axes, end = grid(len(shape) - 1 + indices.ndim), dim + indices.ndim
    return [*axes[:dim], lookup(indices.at(*axes[:end]), shape[dim]), *axes[end:]]


@rule("index_select", effects=True)
def select(effects: Effects, x: Value, dim: int, indices: Value) -> Value:
    dim %= x.ndim
    effects.require_below(indices, x.shape[dim])
    shape = (*x.shape[:dim], *indices.shape, *x.shape[dim + 1 :])
    return copied(Value(shape, x.at(*_selected(indices, dim, x.shape))))


@rule("index_add", effects=True)
def add_selected(effects: Effects, x: Value, dim: int, indices: Value, source: Value, alpha: float = 1) -> Value:
    effects.require_below(indices, x.shape[dim])
    return x + placed(x.shape, source * alpha, _selected(indices, dim % x.ndim, x.shape), fill=0, adds=True)


def _one_index(x: Value, indices: Sequence[Value | None]) -> tuple[int, Value]:
    """The axis and the indices of `x[:, indices]` or the like. Negative indices count from the end."""
    given = [(dim, one) for dim, one in enumerate(indices) if one is not None]
    if len(given) != 1 or given[0][1].dtype not in (torch.int32, torch.int64):
        raise Unsupported("a mask, or indices for several axes")
    dim, chosen = given[0]
    return dim, (chosen < 0).where(chosen + x.shape[dim], chosen)


@rule("index", effects=True)
def subscript(effects: Effects, x: Value, indices: Sequence[Value | None]) -> Value:
    return select(effects, x, *_one_index(x, indices))


@rule("index_put", "_index_put_impl", effects=True)
def subscript_backward(
    effects: Effects, x: Value, indices: Sequence[Value | None], source: Value, adds: bool = False, unsafe: bool = False
) -> Value:
    if not adds:
        raise Unsupported("accumulate=False")
    dim, chosen = _one_index(x, indices)
    return add_selected(effects, x, dim, chosen, source.expand((*x.shape[:dim], *chosen.shape, *x.shape[dim + 1 :])))


@rule("embedding", effects=True)
def embedding(effects: Effects, weight: Value, indices: Value, *_: Any) -> Value:
    return select(effects, weight, 0, indices)


@rule("embedding_dense_backward")
def embedding_backward(gradient: Value, indices: Value, rows: int, padding: int, by_frequency: bool) -> Value:
    if by_frequency:
        raise Unsupported("scale_grad_by_freq")
    if padding >= 0:
        gradient = indices.laid_along(range(indices.ndim), gradient.ndim).eq(padding).where(0, gradient)
    shape = (rows, gradient.shape[-1])
    return placed(shape, gradient, _selected(indices, 0, shape), fill=0, adds=True)
