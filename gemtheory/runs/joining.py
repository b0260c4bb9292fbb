"""Joining runs without losing what only some of them have."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gemtheory.errors import InputError
from gemtheory.rows import Rows
from gemtheory.runs.design import Design

if TYPE_CHECKING:
    from gemtheory.runs.runs import Runs


def joined(parts: Sequence["Runs"]) -> "Runs":
    """See `Runs.concatenate`."""
    if not parts:
        raise InputError("there are no runs to join")
    if len({(part.design.test_size, part.design.shared_test, tuple(part.design.epochs)) for part in parts}) > 1:
        raise InputError(
            "these runs differ in their test sets or measured epochs, so they cannot be joined; "
            "compare takes a dict of them as they are"
        )
    if len({part.design.loss for part in parts} - {None}) > 1:
        raise InputError("these runs were scored by different losses, so they cannot be joined")
    arms = [(name, part[name].design) for part in parts for name in part.objectives]
    seeds = {design.root_seed for _, design in arms}
    if None not in seeds and len({(name, design.root_seed) for name, design in arms}) > len(dict(arms)):
        parts = [_noting_root_seed(part) for part in parts]  # draw 0 of one root seed is not draw 0 of another
    design, own_design = _designs(arms, parts[0].design)

    columns = _gathered(parts, [{**part.own_columns, **_held(part.columns)} for part in parts])
    arrays = _gathered(parts, [{**part.own_arrays, **part.arrays} for part in parts])
    common = [name for name in parts[0].columns if all(name in part.columns for part in parts)]
    return replace(
        parts[0],
        columns={name: np.concatenate([part.columns[name] for part in parts]) for name in common},
        arrays={name: rows for name, rows in arrays.items() if rows.complete},
        design=design,
        own_columns={name: rows for name, rows in columns.items() if name not in common},
        own_arrays={name: rows for name, rows in arrays.items() if not rows.complete},
        own_design=own_design,
        settings={name: part.settings[name] for part in parts for name in part.objectives if name in part.settings},
    )


def _held(columns: Mapping[str, np.ndarray]) -> dict[str, Rows]:
    return {name: Rows.holding(column) for name, column in columns.items()}


def _gathered(parts: Sequence["Runs"], named: Sequence[Mapping[str, Rows]]) -> dict[str, Rows]:
    gathered = {}
    for name in dict.fromkeys(name for one in named for name in one):
        pieces = [one[name] if name in one else Rows.lacking(len(part)) for part, one in zip(parts, named, strict=True)]
        gathered[name] = Rows.joining(pieces)
    return gathered


def _noting_root_seed(runs: "Runs") -> "Runs":
    seeds = {name: runs[name].design.root_seed for name in runs.objectives}
    return runs.with_columns(root_seed=np.array([seeds[name] for name in runs.columns["objective"].tolist()]))


def _designs(arms: Sequence[tuple[str, Design]], first: Design) -> tuple[Design, dict[str, dict[str, Any]]]:
    """What all objectives agree on, and the other fields of each."""
    of_objective: dict[str, Design] = {}
    for name, design in arms:
        earlier = of_objective.setdefault(name, design)
        unlike = set(_unlike_fields([earlier, design])) - {"root_seed", "notices"}
        if unlike:
            raise InputError(
                f"the runs of {name!r} differ in their {', '.join(sorted(unlike))}, so they are not one objective; "
                "join them as a dict, with a name for each"
            )
        if earlier.root_seed != design.root_seed:
            of_objective[name] = replace(earlier, root_seed=None)
    unlike_fields = _unlike_fields(list(of_objective.values()))
    common = replace(
        next(iter(of_objective.values()), first), **{name: getattr(Design, name) for name in unlike_fields}
    )
    if not unlike_fields:
        return common, {}
    return common, {name: {f: getattr(design, f) for f in unlike_fields} for name, design in of_objective.items()}


def _unlike_fields(designs: Sequence[Design]) -> list[str]:
    def value(design: Design, name: str) -> Any:
        found = getattr(design, name)
        return tuple(found) if isinstance(found, list) else found

    return [item.name for item in fields(Design) if len({value(design, item.name) for design in designs}) > 1]
