"""Running several nests a few channels at a time, so that large feature maps pass between them inside the cache.

A convolution, its BatchNorm, its activation and its pooling all treat each output channel apart from the others.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from gemtheory.learners.network.kernel.expressions import Array, Expr, along, index, loads_in, rewritten, substituted
from gemtheory.learners.network.kernel.fusion import BAND_AXIS, LARGE, Band, Nest, Store

BLOCK_ELEMENTS = 1 << 16  # of one map in one turn of a band
FEWEST_CHANNELS = 4  # with fewer, a convolution's register tile is too small


def in_bands(nests: Sequence[Nest]) -> list[Nest]:
    """The same work, with runs of nests that share a channel axis under one loop over blocks of channels."""
    # What reads nothing, such as a table of positions, goes first, where it interrupts no run.
    nests = sorted(
        nests, key=lambda nest: bool(loads_in(*nest.exprs)) or any(s.array.home != "scratch" for s in nest.stores)
    )
    last_reader = {load.detail: number for number, nest in enumerate(nests) for load in loads_in(*nest.exprs)}
    result: list[Nest] = []
    while len(result) < len(nests):
        start, first = len(result), nests[len(result)].stores[0].array
        axes, channel_axes = _longest_run(nests[start:])
        if len(axes) < 2:
            result.append(nests[start])
            continue
        channels, most = first.shape[1], BLOCK_ELEMENTS * first.shape[1] // math.prod(first.shape)
        block = max(k for k in range(1, max(most, FEWEST_CHANNELS) + 1) if channels % k == 0)
        # What only the band reads needs room for one block.
        narrow = {
            array: replace(array, shape=(*array.shape[:axis], block, *array.shape[axis + 1 :]))
            for array, axis in channel_axes.items()
            if array.home == "scratch" and last_reader.get(array, math.inf) < start + len(axes)
        }
        band = Band(channels // block)
        result += [_banded(nest, axis, band, block, narrow) for nest, axis in zip(nests[start:], axes, strict=False)]
    return result


def _longest_run(nests: Sequence[Nest]) -> tuple[list[int], dict[Array, int]]:
    """The channel axis of each of the first nests that can share a band, and that of each array that they write."""
    first = nests[0].stores[0]
    if len(first.array.shape) < 3 or math.prod(first.array.shape) < LARGE:
        return [], {}
    axes: list[int] = []
    written: dict[Array, int] = {}
    for nest in nests:
        reads = {load.args[written[load.detail]] for load in loads_in(*nest.exprs) if load.detail in written}
        wanted = reads if axes else {first.position[1]}
        fitting = (axis for axis, size in enumerate(nest.sizes) if size == first.array.shape[1])
        axis = next((k for k in fitting if wanted <= {along(k)} and all(_fills(s, nest, k) for s in nest.stores)), None)
        if axis is None:
            break
        axes.append(axis)
        written |= {store.array: store.position.index(along(axis)) for store in nest.stores}
    return axes, written


def _fills(store: Store, nest: Nest, axis: int) -> bool:
    """Whether the store writes each channel of a scratch array from that channel of the nest alone."""
    if store.adds or store.array.home != "scratch" or along(axis) not in store.position:
        return False
    return store.array.shape[store.position.index(along(axis))] == nest.sizes[axis]


def _banded(nest: Nest, axis: int, band: Band, block: int, narrow: dict[Array, Array]) -> Nest:
    channel = index((along(BAND_AXIS), block), (along(axis), 1))

    def narrowed(part: Expr) -> Expr:
        if part.op != "load" or part.detail not in narrow:
            return part
        sizes = zip(part.args, part.detail.shape, narrow[part.detail].shape, strict=True)
        return narrow[part.detail].load(along(axis) if size != new else at for at, size, new in sizes)

    stores = []
    for store in nest.stores:
        exprs = store.body, store.array.load(store.position)
        body, place = (rewritten(substituted(expr, {axis: channel}), narrowed) for expr in exprs)
        stores.append(store._replace(array=place.detail, position=place.args, body=body))
    return Nest((*nest.sizes[:axis], block, *nest.sizes[axis + 1 :]), stores, band)
