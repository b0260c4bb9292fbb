"""Where each array lies in memory, and which of its axes is contiguous."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gemtheory.learners.network.kernel.expressions import Array, Shape, loads_in
from gemtheory.learners.network.kernel.fusion import Nest
from gemtheory.learners.network.kernel.tiling import Tiling, contiguous_axis, tilings

CACHE_LINE = 64
SEARCH_WIDTH = 48
TRANSPOSING = 3  # cycles for each vector


@dataclass(eq=False)
class Buffer:
    """An array's elements, `offset` bytes into the memory that the pointer named `base` points to."""

    shape: Shape
    dtype: torch.dtype
    inner: int  # the contiguous axis
    width: int  # the room along that axis; what lies past the last element is never used
    base: str
    offset: int = 0

    @property
    def strides(self) -> list[int]:
        outer = [1 if axis == self.inner else size for axis, size in enumerate(self.shape)]
        return [1 if axis == self.inner else self.width * math.prod(outer[axis + 1 :]) for axis in range(len(outer))]

    @property
    def elements(self) -> int:
        return self.width * math.prod(size for axis, size in enumerate(self.shape) if axis != self.inner)

    @property
    def room(self) -> int:
        """In bytes. The spare cache line keeps buffers of one size, such as a weight's moments, in different sets."""
        return rounded_up(self.elements * self.dtype.itemsize, CACHE_LINE) + CACHE_LINE

    def view(self, memory: Tensor) -> Tensor:
        """Its elements [copies, …] in the bytes [copies, size]."""
        own = memory[:, self.offset : self.offset + self.room].view(self.dtype)
        return own.as_strided((len(memory), *self.shape), (own.stride(0), *self.strides))


class Transposition(NamedTuple):
    """A copy of an array with another axis contiguous."""

    source: Buffer
    target: Buffer


class Pass(NamedTuple):
    """A nest, and all that was chosen for it."""

    nest: Nest
    tiling: Tiling
    buffers: dict[Array, list[Buffer]]  # of what it reads and writes; it writes to the first


def rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


class Memory:
    """The state of one network, and the scratch space that its steps share."""

    def __init__(self, lanes: int, registers: int, state: dict[Array, Buffer]) -> None:
        self.lanes, self.registers, self.state = lanes, registers, state
        self.scratch_bytes = 0
        self.presets: list[tuple[Buffer, Tensor | float]] = []  # scratch that is written once, before the first step
        self._free: dict[int, list[int]] = defaultdict(list)

    @property
    def state_bytes(self) -> int:
        return sum(buffer.room for buffer in self.state.values())

    def arrange(self, nests: Sequence[Nest], callers: dict[Array, str]) -> list[Pass | Transposition]:
        """The work of one step, in order. `callers` names the pointer to each of the caller's arrays."""
        chosen = self._cheapest_tilings(nests)
        inner = _contiguous_axes(nests, chosen)
        last_use = {array: nest for nest in nests for array in _arrays(nest)}
        copies: dict[Array, list[Buffer]] = {}
        for array, base in callers.items():
            copies[array] = [Buffer(array.shape, array.dtype, len(array.shape) - 1, (1, *array.shape)[-1], base)]
        work: list[Pass | Transposition] = []
        for nest, tiling in zip(nests, chosen, strict=True):
            arrays, reads = _arrays(nest), [load.detail for load in loads_in(*nest.exprs)]
            fills = {store.array: store.fill for store in nest.stores if not store.adds}
            for array in arrays:
                if array.home == "state":
                    copies.setdefault(array, [self.place_in_state(array, inner.get(array))])
                elif array not in copies:
                    preset = fills.get(array, array.contents)
                    copies[array] = [self._place_in_scratch(array, inner.get(array), preset)]
            for array, axis in tiling.needs:
                if array in reads and all(buffer.inner != axis for buffer in copies[array]):
                    copies[array].append(self._place_in_scratch(array, axis, array.contents))
                    if array.contents is None:
                        work.append(Transposition(copies[array][0], copies[array][-1]))
            work.append(Pass(nest, tiling, {array: list(copies[array]) for array in arrays}))
            self._release(buffer for array in arrays if last_use[array] is nest for buffer in copies[array])
        return work

    def place_in_state(self, array: Array, inner: int | None = None) -> Buffer:
        """Its buffer, which it keeps once it has one."""
        if array not in self.state:
            self.state[array] = self._buffer(array, inner, "%state", self.state_bytes)
        return self.state[array]

    def _buffer(self, array: Array, inner: int | None, base: str, offset: int) -> Buffer:
        if not array.shape:
            return Buffer((), array.dtype, 0, 1, base, offset)
        if inner is None:
            inner = min(range(len(array.shape)), key=lambda k: rounded_up(array.shape[k], self.lanes) / array.shape[k])
        return Buffer(array.shape, array.dtype, inner, rounded_up(array.shape[inner], self.lanes), base, offset)

    def _place_in_scratch(self, array: Array, inner: int | None, preset: Tensor | float | None) -> Buffer:
        buffer = self._buffer(array, inner, "%scratch", self.scratch_bytes)
        if preset is None and self._free[buffer.room]:
            buffer.offset = self._free[buffer.room].pop()  # the latest is likeliest to be in the cache
        else:
            self.scratch_bytes += buffer.room
        if preset is not None:
            self.presets.append((buffer, preset))
        return buffer

    def _release(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if buffer.base == "%scratch" and all(buffer is not preset for preset, _ in self.presets):
                self._free[buffer.room].append(buffer.offset)

    def _cheapest_tilings(self, nests: Sequence[Nest]) -> list[Tiling]:
        """A beam search. An array's first layout is free, and each further one costs a transposed copy."""
        last_use = {array: number for number, nest in enumerate(nests) for array in _arrays(nest)}
        fixed = frozenset((array, buffer.inner) for array, buffer in self.state.items() if array in last_use)
        beam: dict[frozenset[tuple[Array, int]], tuple[float, tuple[Tiling, ...]]] = {fixed: (0.0, ())}
        for number, nest in enumerate(nests):
            options = tilings(nest, self.lanes, self.registers)
            extended: dict[frozenset[tuple[Array, int]], tuple[float, tuple[Tiling, ...]]] = {}
            for held, (cycles, chosen) in beam.items():
                for option in options:
                    total = cycles + option.cycles + self._transposing_cycles(option.needs, held)
                    alive = frozenset(need for need in held.union(option.needs) if last_use[need[0]] > number)
                    if alive not in extended or total < extended[alive][0]:
                        extended[alive] = total, (*chosen, option)
            beam = dict(sorted(extended.items(), key=lambda entry: entry[1][0])[:SEARCH_WIDTH])
        return list(next(iter(beam.values()))[1])

    def _transposing_cycles(self, needs: Iterable[tuple[Array, int]], held: frozenset[tuple[Array, int]]) -> float:
        cycles = 0.0
        for array, axis in needs:
            if len(array.shape) > 1 and array.contents is None and (array, axis) not in held:
                for other in [k for k in range(len(array.shape)) if (array, k) in held][:1]:
                    sizes = [rounded_up(n, self.lanes) if k in (axis, other) else n for k, n in enumerate(array.shape)]
                    cycles += TRANSPOSING * math.prod(sizes) / self.lanes
        return cycles


def _arrays(nest: Nest) -> list[Array]:
    return list(dict.fromkeys([*(load.detail for load in loads_in(*nest.exprs)), *(s.array for s in nest.stores)]))


def _contiguous_axes(nests: Sequence[Nest], chosen: Sequence[Tiling]) -> dict[Array, int]:
    """An array's own layout suits the nest that writes it, or else the first that reads it."""
    inner: dict[Array, int] = {}
    for nest, tiling in zip(nests, chosen, strict=True):
        inner = dict(tiling.needs) | inner
        for store in nest.stores:
            axis = contiguous_axis(store.array, store.position, tiling.lane)
            if axis is not None:
                inner[store.array] = axis
    return inner
