"""The loops of a nest, and of a transposition."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from gemtheory.learners.network.kernel.assembly import Assembler, Register, literal, type_name
from gemtheory.learners.network.kernel.elements import Elements, Point
from gemtheory.learners.network.kernel.expressions import REDUCTIONS, Expr, combine, grid, loads_in
from gemtheory.learners.network.kernel.fusion import BAND_AXIS
from gemtheory.learners.network.kernel.layout import Pass, Transposition
from gemtheory.learners.network.kernel.tiling import contiguous_axis

PASSES_IN_A_FUNCTION = 10
UNROLLED_TERMS = 9  # of a reduction's last axes, such as the taps of a 3×3 window
REREADS = 3  # the operands of a reduction are read more often than its results are written


class Loop(NamedTuple):
    axis: int
    size: int
    unit: int = 1  # the indices that one element or vector covers
    side: int = 1  # the elements or vectors that one turn covers


def _tiles(code: Assembler, loops: Sequence[Loop]) -> Iterator[tuple[Point, dict[int, int]]]:
    """Opens the loops, and yields a tile's corner and sides. A smaller last tile is yielded again, in its own loops."""
    if not loops:
        yield {}, {}
        return
    axis, size, unit, side = loops[0]
    count = math.ceil(size / unit)
    even = count - count % side
    for start, stop, this_side in (0, even, side), (even, count, count - even):
        if start < stop:
            with code.loop(start * unit, stop * unit, this_side * unit) as counter:
                for corner, sides in _tiles(code, loops[1:]):
                    yield corner | {axis: (counter, 0)}, sides | {axis: this_side}


def write_step(
    code: Assembler, name: str, pointers: Sequence[str], step: Sequence[Pass | Transposition], lanes: int
) -> None:
    """The function `name` of these pointers. It calls short ones, as LLVM's time grows faster than their length."""
    parameters = [*pointers, "i64 %turn"]
    calls: list[tuple[int, list[str]]] = []
    for band, run in itertools.groupby(step, lambda work: work.band):
        works, names = list(run), []
        for start in range(0, len(works), PASSES_IN_A_FUNCTION):
            names.append(f"{name}.{len(calls)}.{start}")
            with code.function(names[-1], parameters):
                for work in works[start : start + PASSES_IN_A_FUNCTION]:
                    if isinstance(work, Transposition):
                        write_transposition(code, work, lanes)
                    else:
                        NestWriter(code, work, lanes).write()
        calls.append((band.turns if band else 1, names))
    with code.function(name, pointers):
        for turns, names in calls:
            with code.loop(0, turns) as turn:
                for callee in names:
                    code.do(f"call void @{callee}({', '.join(pointers)}, i64 {turn})")


def _loop_order(work: Pass) -> list[int]:
    """Outermost first, so that the largest array is walked once and in order, and the others come from the cache."""
    nest, sizes, lane = work.nest, work.nest.axes, work.tiling.lane
    summed = loads_in(*nest.reductions)
    accesses = [*loads_in(*nest.exprs), *(store.array.load(store.position) for store in nest.stores)]

    def weight(access: Expr) -> int:
        points = math.prod(size for axis, size in sizes.items() if axis in access.axes)
        return min(points, math.prod(access.detail.shape)) * (REREADS if access in summed else 1)

    def strides(axis: int) -> list[int]:
        """How far one step along `axis` moves in each array, from the largest on."""
        moves = []
        for access in accesses:
            copies, wanted = work.buffers[access.detail], contiguous_axis(access.detail, access.args, lane)
            buffer = next((copy for copy in copies if copy.inner == wanted), copies[0])
            moves.append(sum(stride for at, stride in zip(access.args, buffer.strides, strict=True) if axis in at.axes))
        return moves

    accesses.sort(key=weight, reverse=True)
    # A window's taps go innermost, where they are unrolled.
    return sorted(sizes, key=lambda axis: (axis >= 0 or sizes[axis] > 3 or axis == lane, strides(axis)), reverse=True)


class NestWriter:
    """A tile's reductions are summed in registers. The rest of the nest then runs on each of the tile's cells."""

    def __init__(self, code: Assembler, work: Pass, lanes: int) -> None:
        self.code, self.work, self.lanes = code, work, lanes
        self.sizes, self.reductions, self.lane = work.nest.axes, work.nest.reductions, work.tiling.lane
        self.sum_lanes, self.order = 1 if self.lane is None else lanes, _loop_order(work)

    def write(self) -> None:
        for store in self.work.nest.stores:
            if store.adds:
                buffer = self.work.buffers[store.array][0]
                start = self.code.moved(buffer.base, buffer.offset)
                size = buffer.elements * buffer.dtype.itemsize
                self.code.intrinsic("memset.p0.i64", "void", f"ptr {start}", "i8 0", f"i64 {size}", "i1 false")
        tile = self.work.tiling.tile
        free = [axis for axis in self.order if axis >= 0]
        for corner, sides in _tiles(self.code, [self._loop(axis, tile.get(axis, 1)) for axis in free]):
            corner[BAND_AXIS] = "%turn", 0
            if self.reductions:
                sides = {axis: side for axis, side in sorted(sides.items(), key=lambda item: -item[1]) if side > 1}
                self._finish_tile(corner, sides, self._sums(corner, sides))
            else:
                self._store(self._elements(corner))

    def _loop(self, axis: int, side: int = 1) -> Loop:
        return Loop(axis, self.sizes[axis], self._unit(axis), side)

    def _unit(self, axis: int) -> int:
        return self.lanes if axis == self.lane else 1

    def _elements(self, point: Point) -> Elements:
        turns = {BAND_AXIS: self.work.band.turns} if self.work.band else {}
        elements = Elements(self.code, self.sizes | turns, self.lane, self.lanes, self.work.buffers)
        elements.point = point
        return elements

    def _cells(self, corner: Point, sides: dict[int, int]) -> list[Point]:
        return [
            corner | {axis: (corner[axis][0], k * self._unit(axis)) for axis, k in zip(sides, steps, strict=True)}
            for steps in itertools.product(*map(range, sides.values()))
        ]

    def _sums(self, corner: Point, sides: dict[int, int]) -> dict[Expr, str]:
        """For each reduction, a pointer to its vectors, one for each cell."""
        code, cells = self.code, self._cells(corner, sides)
        reduced = [axis for axis in self.order if axis < 0]
        unrolled: dict[int, int] = {}
        while reduced and reduced[-1] != self.lane:
            if self.sizes[reduced[-1]] * math.prod(unrolled.values()) > UNROLLED_TERMS:
                break
            unrolled = {reduced[-1]: self.sizes[reduced.pop()]} | unrolled
        types = {reduction: type_name(reduction.dtype, self.sum_lanes) for reduction in self.reductions}
        running = {(reduction, k): code.variable(types[reduction]) for reduction in types for k in range(len(cells))}
        for (reduction, _), pointer in running.items():
            code.do(f"store {code.splat(_neutral(reduction), self.sum_lanes)}, ptr {pointer}")
        for term, _ in _tiles(code, [self._loop(axis) for axis in reduced]):
            elements = self._elements({})
            for tap in self._cells(dict.fromkeys(unrolled, ("0", 0)), unrolled):
                for (reduction, cell), pointer in running.items():
                    elements.point = cells[cell] | term | tap
                    total = self._loaded(reduction, pointer)
                    code.do(f"store {self._with_term(elements, reduction, total)}, ptr {pointer}")
        results = {reduction: code.variable(types[reduction], len(cells)) for reduction in types}
        for (reduction, cell), pointer in running.items():
            place = code.moved(results[reduction], cell, types[reduction])
            code.do(f"store {self._loaded(reduction, pointer)}, ptr {place}")
        return results

    def _loaded(self, reduction: Expr, pointer: str) -> Register:
        name = self.code.named(f"load {type_name(reduction.dtype, self.sum_lanes)}, ptr {pointer}")
        return Register(name, reduction.dtype, self.sum_lanes)

    def _with_term(self, elements: Elements, reduction: Expr, total: Register) -> Register:
        larger = _joined(elements, reduction, total, reduction.args[0])
        mask = elements.mask() if self.lane is not None and self.lane < 0 else None
        return self.code.operation("where", mask, larger, total) if mask else larger

    def _finish_tile(self, corner: Point, sides: dict[int, int], sums: dict[Expr, str]) -> None:
        """A loop over the cells, as a copy of this code for each would take long to compile."""
        code = self.code
        for steps, _ in _tiles(code, [Loop(axis, side) for axis, side in sides.items()]):
            point, cell = dict(corner), "0"
            for axis, side in sides.items():
                distance = code.named(f"mul i64 {steps[axis][0]}, {self._unit(axis)}")
                point[axis] = code.named(f"add i64 {corner[axis][0]}, {distance}"), 0
                cell = code.named(f"add i64 {code.named(f'mul i64 {cell}, {side}')}, {steps[axis][0]}")
            elements = self._elements(point)
            for reduction, pointer in sums.items():
                place = code.moved(pointer, cell, type_name(reduction.dtype, self.sum_lanes))
                total = self._loaded(reduction, place)
                if self.lane is not None and self.lane < 0:
                    total = self._across_lanes(elements, reduction, total)
                elements.totals[reduction] = total
            self._store(elements)

    def _across_lanes(self, elements: Elements, reduction: Expr, total: Register) -> Register:
        while total.lanes > 1:
            half = total.lanes // 2
            low, high = (self.code.shuffle(total, total, range(start, start + half)) for start in (0, half))
            total = _joined(elements, reduction, low, _standing_for(elements, high))
        return total

    def _store(self, elements: Elements) -> None:
        stores = self.work.nest.stores
        for store, value in zip(stores, [elements.value(store.body) for store in stores], strict=True):
            buffer = self.work.buffers[store.array][0]
            if store.adds:
                value = self.code.operation("add", elements.load(buffer, store.position), value)
            elements.store(buffer, store.position, value)


def _standing_for(elements: Elements, register: Register) -> Expr:
    """A formula whose value is `register`."""
    expr = Expr("register", (), register.dtype, register.name)
    elements.totals[expr] = register
    return expr


def _joined(elements: Elements, reduction: Expr, total: Register, term: Expr) -> Register:
    return elements.value(combine(REDUCTIONS[reduction.op], term, _standing_for(elements, total)))


def _neutral(reduction: Expr) -> Register:
    dtype = reduction.dtype
    if reduction.op == "sum":
        return literal(0, dtype)
    if dtype.is_floating_point:
        least, greatest = -math.inf, math.inf
    else:
        least, greatest = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return literal(least if reduction.op == "amax" else greatest, dtype)


def write_transposition(code: Assembler, work: Transposition, lanes: int) -> None:
    """Square blocks are turned in the registers, by interleaving their rows log₂(lanes) times."""
    source, target, _ = work
    sizes, position, half = dict(enumerate(source.shape)), grid(len(source.shape)), lanes // 2
    others = [Loop(axis, size) for axis, size in sizes.items() if axis not in (source.inner, target.inner)]
    blocks = [Loop(axis, sizes[axis], side=lanes) for axis in (source.inner, target.inner)]
    interleaved = [[start + k // 2 + lanes * (k % 2) for k in range(lanes)] for start in (0, half)]
    for corner, sides in _tiles(code, others + blocks):
        reading, writing = (Elements(code, sizes, buffer.inner, lanes, {}) for buffer in (source, target))
        rows = []
        for row in range(sides[target.inner]):
            reading.point = corner | {target.inner: (corner[target.inner][0], row)}
            rows.append(reading.load(source, position))
        rows += [Register("zeroinitializer", source.dtype, lanes)] * (lanes - len(rows))
        for _ in range(lanes.bit_length() - 1):
            rows = [code.shuffle(rows[k], rows[k + half], picks) for k in range(half) for picks in interleaved]
        for row in range(sides[source.inner]):
            writing.point = corner | {source.inner: (corner[source.inner][0], row)}
            writing.store(target, position, rows[row])
