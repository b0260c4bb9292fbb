"""The ways to run one nest: which axis lies along a vector's lanes, and which sums share the registers."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gemtheory.learners.network.kernel.expressions import REDUCTIONS, Array, Expr, loads_in, parts_of
from gemtheory.learners.network.kernel.functions import operation_count
from gemtheory.learners.network.kernel.fusion import BAND_AXIS, LARGE, Nest

# A rough picture of a core. It only ranks the choices, all of which give the same result apart from rounding.
PER_CYCLE = 2  # vector operations, and loads
LATENCY = 4  # cycles before a running sum takes its next term
ACROSS_LANES = 5  # cycles to add up one vector's lanes
SCATTERED = 2  # cycles for each lane that is loaded or stored on its own
TRANSPOSING, TRANSPOSING_LARGE = 4, 24  # cycles for each vector
SPREAD_OUT = 1.2
CELLS_WITHOUT_REUSE = 9  # enough to hide the latency
LONGEST_SIDE = 12
SEARCH_WIDTH = 64


class Tiling(NamedTuple):
    """One way to run a nest."""

    lane: int | None  # the axis along the lanes, or None for one number at a time
    tile: dict[int, int]  # for some axes, how many of their indices (or vectors) are summed at once
    cycles: float
    needs: tuple[tuple[Array, int], ...]  # arrays, each with the axis that should be contiguous in memory


def contiguous_axis(array: Array, position: tuple[Expr, ...], lane: int | None) -> int | None:
    """The axis of `array` whose consecutive elements fill the lanes, if there is one."""
    moving = [axis for axis, at in enumerate(position) if lane in at.axes]
    if len(moving) != 1 or (array.is_callers and moving[0] != len(position) - 1):
        return None
    terms = [(term.op, factor) for term, factor in position[moving[0]].terms if lane in term.axes]
    return moving[0] if terms == [("axis", 1)] else None


def cheapest_tilings(nests: Sequence[Nest], lanes: int, registers: int, fixed: dict[Array, int]) -> list[Tiling]:
    """A beam search. An array's first layout is free unless it is `fixed`; each further one costs a transposed copy."""
    options = [list(_tilings(nest, lanes, registers)) for nest in nests]
    last_need = {array: k for k, some in enumerate(options) for option in some for array, _ in option.needs}
    writers = {store.array: nest.band for nest in nests for store in nest.stores}
    # A set of layouts is a number, with one bit for each axis of each array.
    first_bit = dict(zip(last_need, itertools.accumulate((len(a.shape) for a in last_need), initial=0), strict=False))
    bits = {array: (2 ** len(array.shape) - 1) << first_bit[array] for array in last_need}
    start = sum(1 << (first_bit[array] + axis) for array, axis in fixed.items() if array in last_need)
    beam: dict[int, tuple[float, Any]] = {start: (0.0, None)}  # cycles so far, and a linked list of the choices
    for number, some in enumerate(options):
        done = sum(bits[array] for array in {a for option in some for a, _ in option.needs if last_need[a] == number})
        extended: dict[int, tuple[float, Any]] = {}
        band = nests[number].band
        turns = band.turns if band else 1
        for option in some:
            needs = []
            for array, axis in option.needs:
                copying = _transposing(array, axis, lanes) * (turns if writers.get(array) is band else 1)
                needs.append((bits[array], 1 << (first_bit[array] + axis), copying))
            for held, (cycles, chosen) in beam.items():
                cycles += option.cycles * turns
                for any_layout, wanted, copying in needs:
                    cycles += copying if held & any_layout and not held & wanted else 0
                    held |= wanted
                held &= ~done
                if held not in extended or cycles < extended[held][0]:
                    extended[held] = cycles, (option, chosen)
        beam = dict(sorted(extended.items(), key=lambda entry: entry[1][0])[:SEARCH_WIDTH])
    best, link = [], next(iter(beam.values()))[1]
    while link:
        option, link = link
        best.append(option)
    return best[::-1]


def _transposing(array: Array, axis: int, lanes: int) -> float:
    """The cycles for a copy in which `axis` is contiguous. A constant is copied only once."""
    if array.contents is not None:
        return 0
    rows = math.prod(array.shape) / array.shape[axis]
    each_vector = TRANSPOSING_LARGE if math.prod(array.shape) >= LARGE else TRANSPOSING
    return each_vector * math.ceil(array.shape[axis] / lanes) * max(rows, lanes / 2)


def _tilings(nest: Nest, lanes: int, registers: int) -> Iterator[Tiling]:
    """The best tiling for each axis that may lie along the lanes."""
    axes, reductions = nest.axes, nest.reductions
    terms = [reduction.args[0] for reduction in reductions]
    inner = loads_in(*terms)
    outer = [part for part in parts_of(nest.exprs, stop_at=REDUCTIONS) if part.op == "load"]
    outer += [store.array.load(store.position) for store in nest.stores]
    inner_work = operation_count(terms) + sum(term.op != "mul" for term in terms)
    outer_work = operation_count(nest.exprs) + len(outer) + 2
    for lane in [*axes, None]:
        if lane is not None and any(_lanes_may_collide(store.position, lane) for store in nest.stores if store.adds):
            continue
        counts = {axis: math.ceil(size / lanes) if axis == lane else size for axis, size in axes.items()}
        moving = {load: contiguous_axis(load.detail, load.args, lane) for load in inner + outer if lane in load.axes}
        scattered = {load: SCATTERED * lanes for load, axis in moving.items() if axis is None}
        each_point = outer_work / PER_CYCLE + sum(scattered.get(load, 0) for load in outer)
        if lane is not None and lane < 0:
            each_point += ACROSS_LANES * len(reductions)
        tile: dict[int, int] = {}
        cycles = each_point * math.prod(count for axis, count in counts.items() if axis >= 0)
        if reductions:
            load_cycles = {load: scattered.get(load, 1 / PER_CYCLE) for load in inner}
            tile, summing = _best_tile(counts, lane, load_cycles, inner_work, (registers - 1) // len(reductions))
            cycles += summing
        needs = {
            (load.detail, axis): None
            for load, axis in moving.items()
            if axis is not None and not load.detail.is_callers
        }
        # With the batch along the lanes, each channel of a map lies in one piece, which the cache prefers.
        if any(axis > 0 and len(array.shape) > 3 and array.home == "scratch" for array, axis in needs):
            cycles *= SPREAD_OUT
        yield Tiling(lane, tile, cycles, tuple(needs))


def _lanes_may_collide(position: tuple[Expr, ...], lane: int) -> bool:
    """Two lanes that add to one element would lose one of their terms."""
    return lane >= 0 and {term.op for at in position for term in at.args if lane in term.axes} != {"axis"}


def _best_tile(
    counts: dict[int, int], lane: int | None, load_cycles: dict[Expr, float], work: int, registers: int
) -> tuple[dict[int, int], float]:
    """The tile that takes fewest cycles. A load serves all of a tile's sums along the axes that it lacks."""
    free = [axis for axis in counts if axis >= 0]
    sizes = np.array([counts[axis] for axis in free], int)
    tiles = _tiles(tuple(min(counts[axis], LONGEST_SIDE) for axis in free), registers)
    repeats, cells = -(-sizes // tiles), tiles.prod(axis=1)
    loading, traffic, held, most = np.zeros(len(tiles)), np.zeros(len(tiles)), cells, np.ones_like(cells)
    for load, cycles in load_cycles.items():
        own = np.array([axis in load.axes for axis in free], bool)
        loading += cycles * np.where(own, sizes, repeats).prod(axis=1)
        # The taps of a sliding window find their elements in the cache.
        taps = [
            min(at.axes - {BAND_AXIS}, key=counts.__getitem__) for at in load.args if len(at.axes - {BAND_AXIS}) > 1
        ]
        slides = np.array([axis in taps for axis in free], bool)
        traffic += (0.3 if lane in load.axes else 0.1) * np.where(own & ~slides, sizes, repeats).prod(axis=1)
        distinct = np.where(own, tiles, 1).prod(axis=1)
        held, most = np.minimum(held, distinct), np.maximum(most, distinct)
    cycles = np.maximum(np.maximum(loading, LATENCY * repeats.prod(axis=1)), sizes.prod() * work / PER_CYCLE) + traffic
    cycles *= 1 + 0.02 * (sizes % tiles > 0).sum(axis=1)  # a remainder needs code of its own
    cycles[(cells > 1) & ((cells + held > registers) | (cells * work > 4 * registers))] = np.inf
    cycles[(most == cells) & (cells > CELLS_WITHOUT_REUSE)] = np.inf
    best = int(cycles.argmin())
    tile = {axis: int(side) for axis, side in zip(free, tiles[best], strict=True) if side > 1}
    return tile, float(cycles[best]) * math.prod(count for axis, count in counts.items() if axis < 0)


@cache
def _tiles(longest: tuple[int, ...], cells: int) -> np.ndarray:
    """Every tile [tiles, axes] with at most these sides and this many cells."""
    tiles: list[tuple[int, ...]] = [()]
    for most in longest:
        tiles = [(*tile, side) for tile in tiles for side in range(1, min(most, max(cells // math.prod(tile), 1)) + 1)]
    return np.array(tiles, int).reshape(len(tiles), len(longest))
