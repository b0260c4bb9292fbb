"""From a user's grids to each arm's candidates."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gemtheory.errors import InputError, unknown
from gemtheory.study.sweeps import MAX_POINTS, labels_of

Grid = Mapping[str, Any]  # a setting's name, and the values to try
Grids = Mapping[str, Grid | Sequence[Grid]]  # by the arms' names


@dataclass(frozen=True, eq=False)
class Candidate:
    """One combination of settings, and a text for each of its values."""

    settings: dict[str, Any]
    labels: dict[str, str]

    def __str__(self) -> str:
        return ", ".join(f"{name}={label}" for name, label in self.labels.items()) or "as given"


def candidates_of(grids: Grids, arms: Sequence[str]) -> dict[str, list[Candidate]]:
    """For each arm that has a grid, or several, every combination of the values. Arms keep the study's order."""
    if not isinstance(grids, Mapping) or not grids:
        raise InputError(f"tune needs a grid for at least one arm, such as {{{arms[0]!r}: {{'lr': [0.01, 0.1]}}}}")
    for arm in grids:
        if arm not in arms:
            raise InputError(f"{unknown('arm', arm, arms)} (each grid stands under the name of its arm)")
    checked = {arm: _checked(grids[arm], arm) for arm in arms if arm in grids}
    total = sum(math.prod(map(len, grid.values())) for some in checked.values() for grid in some)
    if total > MAX_POINTS:
        raise InputError(f"these grids have {total:,} combinations; the limit is {MAX_POINTS:,}")
    return {arm: [candidate for grid in some for candidate in _combinations(grid)] for arm, some in checked.items()}


def _checked(given: Any, arm: str) -> list[dict[str, list[Any]]]:
    grids = [given] if isinstance(given, Mapping) else given
    if not isinstance(grids, list | tuple) or not grids or not all(isinstance(grid, Mapping) for grid in grids):
        raise InputError(f"the grid of {arm!r} must name settings, as in {{'lr': [0.01, 0.1]}}, not {given!r:.60}")
    for grid in grids:
        for name, values in grid.items():
            if not isinstance(name, str):
                raise InputError(f"the grid of {arm!r} must name settings in text, not as {name!r:.40}")
            is_list = isinstance(values, list | tuple | range) or getattr(values, "ndim", 0) > 0
            if not is_list or not len(values):
                raise InputError(f"the grid of {arm!r} needs a list of values for {name}, not {values!r:.60}")
    # NumPy's numbers become Python's, so that a run is found again however its settings were written.
    return [{name: v.tolist() if hasattr(v, "tolist") else v for name, v in grid.items()} for grid in grids]


def _combinations(grid: Mapping[str, Sequence[Any]]) -> list[Candidate]:
    axes = []
    for values in grid.values():
        shown = [f"{value:.6g}" if isinstance(value, float) else value for value in values]
        axes.append(list(zip(values, labels_of(shown), strict=True)))
    return [
        Candidate(
            {name: value for name, (value, _) in zip(grid, combination, strict=True)},
            {name: label for name, (_, label) in zip(grid, combination, strict=True)},
        )
        for combination in itertools.product(*axes)
    ]
