"""Where each array lies in memory, and which of its axes is contiguous."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from gemtheory.learners.network.kernel.expressions import Array, Shape, loads_in
from gemtheory.learners.network.kernel.fusion import Band, Nest
from gemtheory.learners.network.kernel.tiling import Tiling, cheapest_tilings, contiguous_axis

CACHE_LINE = 64
ALIASING_BYTES = 1024


@dataclass(eq=False)
class Buffer:
    """An array's elements, `offset` bytes into the memory that the pointer named `base` points to."""

    shape: Shape
    dtype: torch.dtype
    inner: int  # the contiguous axis
    width: int  # the room along that axis; what lies past the last element is never used
    base: str
    offset: int = 0
    is_dense: bool = False  # as the caller's arrays are

    @cached_property
    def strides(self) -> list[int]:
        """Rows that lie a large power of two apart would share few of the cache's sets, so they get a gap."""
        strides, stride = [1] * len(self.shape), self.width
        for axis in reversed(range(len(self.shape))):
            if axis != self.inner:
                if not self.is_dense and stride * self.dtype.itemsize % ALIASING_BYTES == 0:
                    stride += CACHE_LINE // self.dtype.itemsize
                strides[axis], stride = stride, stride * self.shape[axis]
        return strides

    @property
    def elements(self) -> int:
        """With the unused ones."""
        spans = (size * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return max([self.width, *spans])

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
    band: Band | None


class Pass(NamedTuple):
    """A nest, and all that was chosen for it."""

    nest: Nest
    tiling: Tiling
    buffers: dict[Array, list[Buffer]]  # of what it reads and writes; it writes to the first

    @property
    def band(self) -> Band | None:
        return self.nest.band


def rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


class Memory:
    """The state of one network, and the scratch space that its steps share."""

    def __init__(self, lanes: int, registers: int, state: dict[Array, Buffer]) -> None:
        self.lanes, self.registers, self.state = lanes, registers, state
        self.state_bytes, self.scratch_bytes = sum(buffer.room for buffer in state.values()), 0
        self.presets: dict[Buffer, Tensor | float] = {}  # scratch that is written once, before the first step
        self._free: dict[int, list[int]] = defaultdict(list)

    def arrange(self, nests: Sequence[Nest], callers: dict[Array, str]) -> list[Pass | Transposition]:
        """The work of one step, in order. `callers` names the pointer to each of the caller's arrays."""
        chosen = cheapest_tilings(
            nests, self.lanes, self.registers, {array: b.inner for array, b in self.state.items()}
        )
        inner = _contiguous_axes(nests, chosen)
        # In a band, all that any of its nests uses is needed again in the next turn.
        ends = {nest.band or nest: nest for nest in nests}
        dying: dict[Nest, list[Array]] = defaultdict(list)
        for array, last in {array: ends[nest.band or nest] for nest in nests for array in _arrays(nest)}.items():
            dying[last].append(array)
        copies: dict[Array, list[Buffer]] = {}
        for array, base in callers.items():
            last_axis, width = len(array.shape) - 1, (1, *array.shape)[-1]
            copies[array] = [Buffer(array.shape, array.dtype, last_axis, width, base, is_dense=True)]
        writers = {store.array: nest.band for nest in nests for store in nest.stores}
        work: list[Pass | Transposition] = []
        for nest, tiling in zip(nests, chosen, strict=True):
            if not (nest.band and work and work[-1].band is nest.band):
                band_start = len(work)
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
                        copy = Transposition(copies[array][0], copies[array][-1], None)
                        if nest.band and writers.get(array) is nest.band:
                            work.append(copy._replace(band=nest.band))
                        else:
                            work.insert(band_start, copy)
                            band_start += 1
            work.append(Pass(nest, tiling, {array: list(copies[array]) for array in arrays}))
            self._release(buffer for array in dying[nest] for buffer in copies[array])
        return work

    def place_in_state(self, array: Array, inner: int | None = None) -> Buffer:
        """Its buffer, which it keeps once it has one."""
        if array not in self.state:
            self.state[array] = self._buffer(array, inner, "%state", self.state_bytes)
            self.state_bytes += self.state[array].room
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
            self.presets[buffer] = preset
        return buffer

    def _release(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if buffer.base == "%scratch" and buffer not in self.presets:
                self._free[buffer.room].append(buffer.offset)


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
