"""The instructions that compute, load and store elements at one point of a nest.

Every access to an array's elements is made here, and is shown here to stay inside its buffer: the range of each index
is known when compiling, an index from the data is forced into its range, and lanes that might overrun are masked.
"""

from typing import Any

import torch

from gemtheory.learners.network.kernel.assembly import Assembler, Register, literal, type_name, type_suffix, vector_of
from gemtheory.learners.network.kernel.expressions import Array, Expr, Unsupported, along, constant, index
from gemtheory.learners.network.kernel.functions import FUNCTIONS
from gemtheory.learners.network.kernel.layout import Buffer, rounded_up
from gemtheory.learners.network.kernel.tiling import contiguous_axis

Point = dict[int, tuple[str, int]]  # for each axis, a loop's counter and a fixed distance from it


class Elements:
    """Writes the instructions of one loop's body, none of them twice. Set `point` before each use."""

    def __init__(
        self, code: Assembler, sizes: dict[int, int], lane: int | None, lanes: int, buffers: dict[Array, list[Buffer]]
    ) -> None:
        self.code, self.sizes, self.lane, self.lanes, self.buffers = code, sizes, lane, lanes, buffers
        self.point: Point = {}
        self.totals: dict[Expr, Register] = {}  # of the reductions
        self._made: dict[Any, Any] = {}
        self._numbers: dict[tuple[Buffer, tuple[Expr, ...]], Expr] = {}

    def value(self, expr: Expr) -> Register:
        """A vector if `expr` changes along the lanes, and otherwise one number."""
        if expr in self.totals:
            return self.totals[expr]
        key = expr, *(self.point[axis] for axis in expr.axes)
        if key not in self._made:
            self._made[key] = self._computed(expr)
        return self._made[key]

    def mask(self) -> Register | None:
        """Which lanes hold elements, or None if all do."""
        assert self.lane is not None
        if self.sizes[self.lane] % self.lanes == 0:
            return None
        return self.value(along(self.lane).to(torch.int32) < self.sizes[self.lane])

    def _computed(self, expr: Expr) -> Register:
        code, args = self.code, expr.args
        match expr.op:
            case "constant":
                return literal(expr.detail, expr.dtype)
            case "index":
                return self._index(expr)
            case "lookup":
                return self.value(args[0].clamp(0, expr.detail - 1))
            case "load":
                wanted = contiguous_axis(expr.detail, args, self.lane)
                copies = self.buffers[expr.detail]
                return self.load(next((copy for copy in copies if copy.inner == wanted), copies[0]), args)
            case "rounded":  # only keeps a product from fusing with a sum, as if it had been stored
                return self.value(args[0])
            case "cast":
                return code.cast(self.value(args[0]), expr.dtype)
            case "bitcast":
                x = self.value(args[0])
                return Register(code.named(f"bitcast {x} to {type_name(expr.dtype, x.lanes)}"), expr.dtype, x.lanes)
            case "add" if expr.dtype.is_floating_point and "mul" in (args[0].op, args[1].op):
                product, other = args if args[0].op == "mul" else args[::-1]
                return code.operation("multiply_add", *map(self.value, (*product.args, other)))
            case op if op in FUNCTIONS:
                return self.value(FUNCTIONS[op](*args))
        return code.operation(expr.op, *map(self.value, args))

    def _index(self, expr: Expr) -> Register:
        counters, distance, lane_step = self._parts(expr)
        total = self.code.operation("add", self._sum(counters), literal(distance))
        if lane_step:
            return self.code.operation("add", total, vector_of([k * lane_step for k in range(self.lanes)], torch.int64))
        return total

    def _parts(self, expr: Expr) -> tuple[tuple[tuple[Register, int], ...], int, int]:
        """An index as multiples of registers, a fixed distance, and the step from lane to lane."""
        counters, distance, lane_step = [], expr.offset, 0
        for term, factor in expr.terms:
            if term.op == "lookup":
                counters.append((self.value(term), factor))
                continue
            counter, ahead = self.point[term.detail]
            counters.append((Register(counter, torch.int64), factor))
            distance += ahead * factor
            lane_step += factor if term.detail == self.lane else 0
        return tuple(counters), distance, lane_step

    def _sum(self, counters: tuple[tuple[Register, int], ...]) -> Register:
        if not counters:
            return literal(0)
        if counters not in self._made:
            last = self.code.operation("mul", counters[-1][0], literal(counters[-1][1]))
            self._made[counters] = self.code.operation("add", self._sum(counters[:-1]), last)
        return self._made[counters]

    def _range(self, expr: Expr, whole_vectors: bool = False) -> tuple[int, int]:
        """The least and the greatest value of an index, with or without the lanes past the end of their axis."""
        least = greatest = expr.offset
        for term, factor in expr.terms:
            count = term.detail if term.op == "lookup" else self.sizes[term.detail]
            if whole_vectors and term.op == "axis" and term.detail == self.lane:
                count = rounded_up(count, self.lanes)
            least, greatest = least + min(factor * (count - 1), 0), greatest + max(factor * (count - 1), 0)
        return least, greatest

    def _flat(self, buffer: Buffer, position: tuple[Expr, ...]) -> Expr:
        """The element's number in its buffer."""
        if (buffer, position) not in self._numbers:
            for at, size in zip(position, buffer.shape, strict=True):
                least, greatest = self._range(at)
                if least < 0 or greatest >= size:
                    raise Unsupported(f"an index from {least} to {greatest} into an axis of size {size}")
            self._numbers[buffer, position] = index(*zip(position, buffer.strides, strict=True))
        return self._numbers[buffer, position]

    def _pointer(self, buffer: Buffer, flat: Expr) -> tuple[str, str]:
        """Whether the lanes are "one" element, "adjacent" or "scattered", and where they are."""
        element, (counters, distance, lane_step) = type_name(_stored(buffer.dtype)), self._parts(flat)
        if (buffer, counters) not in self._made:
            start = self.code.moved(buffer.base, buffer.offset)
            self._made[buffer, counters] = (
                start,
                self.code.named(f"getelementptr {element}, ptr {start}, {self._sum(counters)}"),
            )
        start, moved = self._made[buffer, counters]
        if self._sum(counters).lanes > 1 or lane_step not in (0, 1):
            pointers = self.code.named(f"getelementptr {element}, ptr {start}, {self.value(flat)}")
            return "scattered", f"<{self.lanes} x ptr> {pointers}"
        pointer = self.code.moved(moved, distance, element)
        return "adjacent" if lane_step else "one", f"ptr {pointer}"

    def _mask_or_all(self) -> Register:
        return self.mask() or self.code.splat(self.value(constant(1, torch.bool)), self.lanes)

    def load(self, buffer: Buffer, position: tuple[Expr, ...]) -> Register:
        flat, dtype = self._flat(buffer, position), _stored(buffer.dtype)
        kind, pointer = self._pointer(buffer, flat)
        lanes = 1 if kind == "one" else self.lanes
        vector, suffix = type_name(dtype, lanes), type_suffix(dtype, lanes)
        if kind == "one" or (kind == "adjacent" and self._may_load_whole_vectors(buffer, position)):
            name = self.code.named(f"load {vector}, {pointer}, align {dtype.itemsize}")
        else:
            how = f"masked.load.{suffix}.p0" if kind == "adjacent" else f"masked.gather.{suffix}.v{lanes}p0"
            rest = f"i32 {dtype.itemsize}", self._mask_or_all(), f"{vector} zeroinitializer"
            name = self.code.intrinsic(how, vector, pointer, *rest)
        return self.code.cast(Register(name, dtype, lanes), buffer.dtype)

    def store(self, buffer: Buffer, position: tuple[Expr, ...], value: Register) -> None:
        dtype = _stored(buffer.dtype)
        kind, pointer = self._pointer(buffer, self._flat(buffer, position))
        value = self.code.splat(self.code.cast(value, dtype), 1 if kind == "one" else self.lanes)
        if kind == "one" or (kind == "adjacent" and self._may_store_whole_vectors(buffer, position)):
            self.code.do(f"store {value}, {pointer}, align {dtype.itemsize}")
            return
        suffix = type_suffix(dtype, self.lanes)
        how = f"masked.store.{suffix}.p0" if kind == "adjacent" else f"masked.scatter.{suffix}.v{self.lanes}p0"
        self.code.intrinsic(how, "void", value, pointer, f"i32 {dtype.itemsize}", self._mask_or_all())

    def _may_load_whole_vectors(self, buffer: Buffer, position: tuple[Expr, ...]) -> bool:
        """Whether any lanes past the end of their axis are still inside the buffer. They are then ignored."""
        room = [buffer.width if axis == buffer.inner else size for axis, size in enumerate(buffer.shape)]
        ranges = [self._range(at, whole_vectors=True) for at in position]
        return all(least >= 0 and greatest < size for (least, greatest), size in zip(ranges, room, strict=True))

    def _may_store_whole_vectors(self, buffer: Buffer, position: tuple[Expr, ...]) -> bool:
        """Whether any lanes past the end of their axis fall into the buffer's unused room."""
        assert self.lane is not None
        size = self.sizes[self.lane]
        is_whole_row = position[buffer.inner] is along(self.lane) and buffer.shape[buffer.inner] == size
        return size % self.lanes == 0 or (is_whole_row and buffer.width >= rounded_up(size, self.lanes))


def _stored(dtype: torch.dtype) -> torch.dtype:
    return torch.uint8 if dtype == torch.bool else dtype
