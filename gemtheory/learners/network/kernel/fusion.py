"""From arrays to loop nests: which arrays are kept in memory, and which are computed in one pass."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gemtheory.learners.network.kernel.expressions import (
    REDUCTIONS,
    Array,
    Definition,
    Expr,
    Shape,
    grid,
    loads_in,
    parts_of,
    rewritten,
    substituted,
)
from gemtheory.learners.network.kernel.functions import operation_count
from gemtheory.learners.network.kernel.values import Value, copied

# A formula that is needed more than once is computed again if it has at most this many operations and operands.
# An array too large for a core's cache is worth more arithmetic to avoid.
CHEAP, CHEAP_IF_LARGE, LARGE = (6, 1), (14, 2), 1 << 16
LONGEST_FORMULA = 200
BAND_AXIS = 1000


class Store(NamedTuple):
    """As in `Definition`."""

    array: Array
    position: tuple[Expr, ...]
    body: Expr
    fill: float | None = None
    adds: bool = False


@dataclass(eq=False)
class Band:
    """A loop that several nests in a row share. Its counter is the axis `BAND_AXIS`."""

    turns: int


@dataclass(eq=False)
class Nest:
    """Loops over a grid of `sizes`. At each point all bodies are computed, and then all are stored."""

    sizes: Shape
    stores: list[Store] = field(default_factory=list)
    band: Band | None = None

    @property
    def exprs(self) -> list[Expr]:
        return [expr for store in self.stores for expr in (store.body, *store.position)]

    @property
    def reductions(self) -> list[Expr]:
        """They all run over the same sizes."""
        return [part for part in parts_of(self.exprs, stop_at=REDUCTIONS) if part.op in REDUCTIONS]

    @property
    def axes(self) -> dict[int, int]:
        """The size of each axis, the reduced ones included."""
        reductions = self.reductions
        reduced = reductions[0].detail if reductions else ()
        return dict(enumerate(self.sizes)) | {-1 - k: size for k, size in enumerate(reduced)}


def fuse(results: dict[Array, Value]) -> list[Nest]:
    """Nests, in order, that leave each value in its array. Every value is computed from the arrays' old contents."""
    targets = {copied(value).expr.detail: array for array, value in results.items()}
    definitions = _inlined(_without_repeats(_needed(targets), targets), targets)
    nests = _grouped(definitions, targets)
    read = {load.detail for nest in nests for load in loads_in(*nest.exprs)}
    for nest in nests:
        nest.stores = [store for store in nest.stores if store.array in read or store.array in targets]
    return _in_place([nest for nest in nests if nest.stores], targets)


def _exprs(definition: Definition) -> tuple[Expr, ...]:
    return definition.body, *definition.position


def _needed(results: Iterable[Array]) -> dict[Array, Definition]:
    """Each array comes after those that it reads."""
    found, waiting = {}, list(results)
    while waiting:
        array = waiting.pop()
        if array.definition and array not in found:
            found[array] = array.definition
            waiting += [load.detail for load in loads_in(*_exprs(array.definition))]
    return dict(sorted(found.items(), key=lambda item: item[0].serial))


def _with_formulas(definition: Definition, formulas: dict[Array, Expr]) -> Definition:
    """With these formulas in place of loads from their arrays."""

    def replace(part: Expr) -> Expr:
        if part.op == "load" and part.detail in formulas:
            return substituted(formulas[part.detail], dict(enumerate(part.args)))
        if part.op == "cast" and part.args[0].op == "cast" and _is_exact(part.args[0]):
            return part.args[0].args[0].to(part.dtype)
        return part

    body, *position = (rewritten(expr, replace) for expr in _exprs(definition))
    return definition._replace(body=body, position=tuple(position))


def _is_exact(cast: Expr) -> bool:
    before, after = cast.args[0].dtype, cast.dtype
    return before.is_floating_point == after.is_floating_point and before.itemsize < after.itemsize


def _without_repeats(definitions: dict[Array, Definition], results: Iterable[Array]) -> dict[Array, Definition]:
    distinct: dict[Array, Definition] = {}
    first: dict[tuple[Shape, Definition], Array] = {}
    repeats: dict[Array, Expr] = {}
    for array, original in definitions.items():
        definition = _with_formulas(original, repeats)
        same = array if array in results else first.setdefault((array.shape, definition), array)
        if same is array:
            distinct[array] = definition
        else:
            repeats[array] = same.load(grid(len(array.shape)))
    return distinct


def _points(definition: Definition) -> int:
    reduced = definition.body.detail if definition.body.op in REDUCTIONS else ()
    return math.prod(definition.sizes) * math.prod(reduced)


def _inlined(definitions: dict[Array, Definition], results: Iterable[Array]) -> dict[Array, Definition]:
    """The arrays that are worth keeping, with the formulas of the others written into theirs."""
    reads: dict[Array, list[int]] = defaultdict(list)  # how often each of an array's readers loads from it
    for definition in definitions.values():
        for load in loads_in(*_exprs(definition)):
            reads[load.detail].append(_points(definition))
    kept: dict[Array, Definition] = {}
    formulas: dict[Array, Expr] = {}
    for array, original in definitions.items():
        definition = _with_formulas(original, formulas)
        if array not in results and _is_better_inlined(array, definition, reads[array]):
            formulas[array] = definition.body
        else:
            kept[array] = definition
    return kept


def _is_better_inlined(array: Array, definition: Definition, reads: list[int]) -> bool:
    if definition.body.op in REDUCTIONS or (definition.sizes, definition.position) != (
        array.shape,
        grid(len(array.shape)),
    ):
        return False
    size, loads, work = math.prod(array.shape), loads_in(definition.body), operation_count([definition.body])
    if sum(reads) <= size:
        return work * len(reads) <= LONGEST_FORMULA
    looks_up = any(part.op == "lookup" for part in parts_of([definition.body]))
    if looks_up or any(load.detail.is_callers for load in loads) or (loads and max(reads) > size):
        return False
    most_work, most_operands = CHEAP_IF_LARGE if size >= LARGE else CHEAP
    return work <= most_work and sum(math.prod(load.detail.shape) >= size for load in loads) <= most_operands


def _grouped(definitions: dict[Array, Definition], results: Iterable[Array]) -> list[Nest]:
    """An array joins a nest that makes one of its operands, which then never leaves the registers."""
    nests: list[Nest] = []
    makers: dict[Array, Nest] = {}
    awaited: set[Nest] = set()  # whose results a later nest reads
    for array, definition in definitions.items():
        sources = {makers[load.detail] for load in loads_in(*_exprs(definition)) if load.detail in makers}
        candidates = [nest for nest in reversed(nests) if nest in sources]
        # A nest may move to the end while nothing waits for it. If it stays, it must follow all the other sources,
        # and takes no result, as those are best stored once the old state has been read.
        may_stay = [] if array in results else candidates[:1]
        candidates = [nest for nest in candidates if nest not in awaited or nest in may_stay]
        for nest in candidates:
            store = _as_continuation(array, definition, nest)
            if store:
                break
        else:
            store = Store(array, definition.position, definition.body, definition.fill, definition.adds)
            nest = Nest(definition.sizes, [store])
            is_beside_last = nests and nests[-1] not in sources and _read_the_same(nests[-1], nest)
            nest = nests[-1] if is_beside_last else Nest(definition.sizes)
        if nest not in awaited:
            nests = [other for other in nests if other is not nest] + [nest]
        nest.stores.append(store)
        makers[array] = nest
        awaited |= sources - {nest}
    return nests


def _is_product(nest: Nest) -> bool:
    """Whether it sums products whose factors serve several of its results, as in a product of matrices."""
    terms = [reduction.args[0] for reduction in nest.reductions]
    return any(
        term.op == "mul" and all(x.op == "load" for x in term.args) and term.args[0].axes != term.args[1].axes
        for term in terms
    )


def _read_the_same(first: Nest, second: Nest) -> bool:
    if first.axes != second.axes or _is_product(first) or _is_product(second):
        return False
    shared = set(loads_in(*first.exprs)) & set(loads_in(*second.exprs))
    return any(len(load.axes) == len(first.axes) for load in shared)


def _as_continuation(array: Array, definition: Definition, nest: Nest) -> Store | None:
    """The definition in the axes of `nest`, if each of its points needs only what one point of `nest` makes."""
    # A plain sum often ends in single numbers, and what follows it is faster in a pass of its own.
    if definition.body.op in REDUCTIONS or (nest.reductions and nest.sizes and not _is_product(nest)):
        return None
    # Nor does a sum over a map wait for what follows it: a weight's update would keep whole maps alive until the end.
    if any(len(reduction.detail) > 1 for reduction in nest.reductions):
        return None
    stores, own_axes = {store.array: store for store in nest.stores}, grid(len(definition.sizes))
    renamings = set()
    for load in loads_in(*_exprs(definition)):
        if load.detail in stores:
            made_at = stores[load.detail].position
            if not _is_reordering(made_at, load.detail.shape, nest.sizes):
                return None
            if not _is_reordering(load.args, load.detail.shape, definition.sizes):
                return None
            renamings.add(tuple(made_at[load.args.index(axis)] for axis in own_axes))
    if len(renamings) != 1:
        return None
    renaming = dict(enumerate(renamings.pop()))

    def in_registers(part: Expr) -> Expr:
        if part.op == "load" and part.detail in stores:
            return Expr("rounded", (stores[part.detail].body,), part.dtype)
        return part

    body, *position = (rewritten(substituted(expr, renaming), in_registers) for expr in _exprs(definition))
    return Store(array, tuple(position), body, definition.fill, definition.adds)


def _is_reordering(position: tuple[Expr, ...], shape: Shape, sizes: Shape) -> bool:
    """Whether `position` pairs the elements of `shape` one to one with the points of `sizes`, axis by axis."""
    return len(shape) == len(sizes) and dict(zip(position, shape, strict=True)) == dict(
        zip(grid(len(sizes)), sizes, strict=True)
    )


def _in_place(nests: list[Nest], targets: dict[Array, Array]) -> list[Nest]:
    """A result goes straight to its target once the old contents are no longer needed, and otherwise at the end."""
    copies, read_later = [], set()
    for nest in reversed(nests):
        loads, reduced = loads_in(*nest.exprs), loads_in(*nest.reductions)
        for number, store in enumerate(nest.stores):
            if store.array not in targets:
                continue
            target = targets[store.array]
            elsewhere = any(
                load.detail is target and (load.args != store.position or load in reduced) for load in loads
            )
            if target in read_later or elsewhere:
                position = grid(len(target.shape))
                copies.append(Nest(target.shape, [Store(target, position, store.array.load(position))]))
            else:
                nest.stores[number] = store._replace(array=target)
        read_later |= {load.detail for load in loads}
    return nests + copies
