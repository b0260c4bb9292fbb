"""Formulas for one element of an array, in terms of its position and of other arrays' elements."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, ClassVar, Literal, NamedTuple, Self
from weakref import WeakValueDictionary

import torch
from torch import Tensor

Shape = tuple[int, ...]
DTYPES = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float32, torch.float64)
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
REDUCTIONS = {"sum": "add", "amax": "maximum", "amin": "minimum"}
_SERIALS = itertools.count()


class Unsupported(Exception):
    """The function does something that a kernel cannot reproduce. The message names it."""


class Arithmetic:
    """Python's operators, with torch's rules for mixing types. Use `eq` for a comparison: `==` is identity."""

    def apply(self, op: str, *operands: Any) -> Self:
        raise NotImplementedError

    def call(self, op: str, *others: Any) -> Self:
        return self.apply(op, self, *others)

    def where(self, if_true: Any, if_false: Any) -> Self:
        return self.call("where", if_true, if_false)

    def eq(self, other: Any) -> Self:
        return self.call("eq", other)

    def is_nan(self) -> Self:
        return self.call("ne", self)

    def clamp(self, low: Any, high: Any) -> Self:
        """NaN stays NaN."""
        raised = (self < low).where(low, self)
        return (raised > high).where(high, raised)

    def __add__(self, other: Any) -> Self:
        return self.call("add", other)

    def __sub__(self, other: Any) -> Self:
        return self.call("sub", other)

    def __rsub__(self, other: Any) -> Self:
        return self.apply("sub", other, self)

    def __mul__(self, other: Any) -> Self:
        return self.call("mul", other)

    def __truediv__(self, other: Any) -> Self:
        return self.call("div", other)

    def __rtruediv__(self, other: Any) -> Self:
        return self.apply("div", other, self)

    def __neg__(self) -> Self:
        return self.call("neg")

    def __abs__(self) -> Self:
        return self.call("abs")

    def __and__(self, other: Any) -> Self:
        return self.call("and", other)

    def __or__(self, other: Any) -> Self:
        return self.call("or", other)

    def __lt__(self, other: Any) -> Self:
        return self.call("lt", other)

    def __le__(self, other: Any) -> Self:
        return self.call("le", other)

    def __gt__(self, other: Any) -> Self:
        return self.call("gt", other)

    def __ge__(self, other: Any) -> Self:
        return self.call("ge", other)

    __radd__, __rmul__ = __add__, __mul__


class Expr(Arithmetic):
    """An operation on `args`. Equal formulas are one object, so what they share is computed once.

    Besides arithmetic, `op` may be one of these, with its `detail`:

    - "constant": a number.
    - "axis": a loop's counter, by its number. The axes that a reduction runs over are -1, -2 and so on.
    - "index": an offset, and a factor for each argument. The arguments are axes and lookups.
    - "lookup": a bound. The argument, an integer from the data, is forced to be at least 0 and below it.
    - "load": an `Array`. The arguments are the element's indices.
    - "sum", "amax" and "amin": the sizes of the axes that are reduced.
    """

    op: str
    args: tuple["Expr", ...]
    dtype: torch.dtype
    detail: Any
    axes: frozenset[int]  # on which the result depends
    serial: int
    _known: ClassVar[WeakValueDictionary[Any, "Expr"]] = WeakValueDictionary()

    def __new__(cls, op: str, args: tuple["Expr", ...], dtype: torch.dtype, detail: Any = None) -> "Expr":
        key = op, args, dtype, repr(detail) if op == "constant" else detail  # repr tells 0.0 from -0.0
        expr = cls._known.get(key)
        if expr is None:
            if dtype not in DTYPES:
                raise Unsupported(f"numbers of type {dtype}")
            expr = cls._known[key] = super().__new__(cls)
            expr.op, expr.args, expr.dtype, expr.detail, expr.serial = op, args, dtype, detail, next(_SERIALS)
            expr.axes = frozenset([detail]) if op == "axis" else frozenset().union(*(arg.axes for arg in args))
            if op in REDUCTIONS:
                expr.axes = frozenset(axis for axis in expr.axes if axis >= 0)
        return expr

    def apply(self, op: str, *operands: Any) -> "Expr":
        return combine(op, *operands)

    def to(self, dtype: torch.dtype) -> "Expr":
        if dtype == self.dtype:
            return self
        if self.op == "constant":
            return constant(torch.tensor(self.detail, dtype=self.dtype).to(dtype).item(), dtype)
        return Expr("cast", (self,), dtype)

    @property
    def terms(self) -> list[tuple["Expr", int]]:
        """Of an index."""
        return list(zip(self.args, self.detail[1], strict=True))

    @property
    def offset(self) -> int:
        """Of an index."""
        return self.detail[0]


class Definition(NamedTuple):
    """For each point of a grid of `sizes`, `body` goes to the element at `position`."""

    sizes: Shape
    body: Expr
    position: tuple[Expr, ...]
    fill: float | None = None  # what the array holds beforehand, if that matters
    adds: bool = False  # whether `body` is added to the element, as several points may share it


@dataclass(eq=False)
class Array:
    """Elements that may come to be held in memory.

    The compiler lays out "state" and "scratch" arrays. A "stream" or a "table" is the caller's, and is dense.
    """

    shape: Shape
    dtype: torch.dtype
    home: Literal["scratch", "state", "stream", "table"] = "scratch"
    definition: Definition | None = None
    contents: Tensor | None = None  # of a constant
    serial: int = field(default_factory=_SERIALS.__next__)

    @property
    def is_callers(self) -> bool:
        return self.home in ("stream", "table")

    def load(self, position: Iterable[Expr]) -> Expr:
        return Expr("load", tuple(position), self.dtype, self)


def constant(number: float, dtype: torch.dtype) -> Expr:
    if dtype.is_floating_point:
        return Expr("constant", (), dtype, float(number))
    if dtype != torch.bool and not torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max:
        raise Unsupported(f"the number {number} as {dtype}")
    return Expr("constant", (), dtype, int(bool(number) if dtype == torch.bool else number))


def index(*terms: tuple[Expr, int], offset: int = 0) -> Expr:
    """offset + Σ term × factor, where a term is an axis, a lookup or another index."""
    factors: dict[Expr, int] = {}
    for term, factor in terms:
        if term.op == "index":
            offset += term.offset * factor
        for part, inner in term.terms if term.op == "index" else [(term, 1)]:
            factors[part] = factors.get(part, 0) + inner * factor
    parts = sorted(
        (part for part in factors if factors[part]), key=lambda part: (min(part.axes, default=0), part.serial)
    )
    return Expr("index", tuple(parts), torch.int64, (offset, tuple(factors[part] for part in parts)))


def along(axis: int) -> Expr:
    """The index that is one loop's counter."""
    return index((Expr("axis", (), torch.int64, axis), 1))


def grid(rank: int) -> tuple[Expr, ...]:
    return tuple(map(along, range(rank)))


def lookup(value: Expr, bound: int) -> Expr:
    """An index that comes from the data, and so must be kept inside its array."""
    return index((Expr("lookup", (value.to(torch.int64),), torch.int64, bound), 1))


def combine(op: str, *operands: Any) -> Expr:
    """An elementwise operation on expressions and Python numbers."""
    condition = [operands[0].to(torch.bool)] if op == "where" else []
    operands = operands[len(condition) :]
    dtype = reduce(torch.promote_types, [x.dtype for x in operands if isinstance(x, Expr)], torch.bool)
    if not dtype.is_floating_point and (op == "div" or any(isinstance(x, float) for x in operands)):
        dtype = torch.get_default_dtype()
    elif dtype == torch.bool and any(type(x) is int for x in operands):
        dtype = torch.int64
    args = [x.to(dtype) if isinstance(x, Expr) else constant(x, dtype) for x in operands]
    if op in ("mul", "div") and args[1] is constant(1, dtype):
        return args[0]
    if op == "mul" and args[0] is constant(1, dtype):
        return args[1]
    return Expr(op, (*condition, *args), torch.bool if op in COMPARISONS else dtype)


def rewritten(expr: Expr, replace: Callable[[Expr], Expr]) -> Expr:
    """With `replace` applied to every part, innermost first."""
    new: dict[Expr, Expr] = {}
    for part in parts_of([expr]):
        args = tuple(new[arg] for arg in part.args)
        if args == part.args:
            rebuilt = part
        elif part.op == "index":
            rebuilt = index(*zip(args, part.detail[1], strict=True), offset=part.offset)
        else:
            rebuilt = Expr(part.op, args, part.dtype, part.detail)
        new[part] = replace(rebuilt)
    return new[expr]


def substituted(expr: Expr, indices: Mapping[int, Expr]) -> Expr:
    """With these indices in place of the axes that they are listed under."""
    return rewritten(expr, lambda part: indices.get(part.detail, part) if part.op == "axis" else part)


def parts_of(exprs: Iterable[Expr], stop_at: Iterable[str] = ()) -> list[Expr]:
    """Each distinct part once, after its own arguments. Those of an operation in `stop_at` are left out."""
    found: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in found:
            if expr.op not in stop_at:
                for arg in expr.args:
                    visit(arg)
            found[expr] = None

    for expr in exprs:
        visit(expr)
    return list(found)


def loads_in(*exprs: Expr) -> list[Expr]:
    return [part for part in parts_of(exprs) if part.op == "load"]
