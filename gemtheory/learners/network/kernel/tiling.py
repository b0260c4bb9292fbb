"""The ways to run one nest: which axis lies along a vector's lanes, and which sums share the registers."""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from gemtheory.learners.network.kernel.expressions import REDUCTIONS, Array, Expr, loads_in, parts_of
from gemtheory.learners.network.kernel.functions import operation_count
from gemtheory.learners.network.kernel.fusion import Nest

# A rough picture of a core. It only ranks the choices, all of which give the same result apart from rounding.
PER_CYCLE = 2  # vector operations, and loads
LATENCY = 4  # cycles before a running sum takes its next term
ACROSS_LANES = 5  # cycles to add up one vector's lanes
SCATTERED = 2  # cycles for each lane that is loaded or stored on its own
LONGEST_SIDE = 12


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


def tilings(nest: Nest, lanes: int, registers: int) -> list[Tiling]:
    """The best tiling for each axis that may lie along the lanes."""
    return list(_tilings(nest, lanes, registers))


def _tilings(nest: Nest, lanes: int, registers: int) -> Iterator[Tiling]:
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
        needs = {(load.detail, axis): None for load, axis in moving.items() if axis is not None and not load.detail.is_callers}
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
    loading, traffic, held = np.zeros(len(tiles)), np.zeros(len(tiles)), cells
    for load, cycles in load_cycles.items():
        own = np.array([axis in load.axes for axis in free], bool)
        loading += cycles * np.where(own, sizes, repeats).prod(axis=1)
        # The taps of a sliding window find their elements in the cache.
        taps = [min(at.axes, key=counts.__getitem__) for at in load.args if len(at.axes) > 1]
        slides = np.array([axis in taps for axis in free], bool)
        traffic += (0.3 if lane in load.axes else 0.1) * np.where(own & ~slides, sizes, repeats).prod(axis=1)
        held = np.minimum(held, np.where(own, tiles, 1).prod(axis=1))
    cycles = np.maximum(np.maximum(loading, LATENCY * repeats.prod(axis=1)), sizes.prod() * work / PER_CYCLE) + traffic
    cycles *= 1 + 0.02 * (sizes % tiles > 0).sum(axis=1)  # a remainder needs code of its own
    cycles[(cells > 1) & ((cells + held > registers) | (cells * work > 4 * registers))] = np.inf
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
