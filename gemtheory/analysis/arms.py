"""The arms of a study or of a sweep's points, and which of them is compared with which."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gemtheory.errors import InputError, unknown
from gemtheory.runs import Runs

RunsOrPoints = Runs | Mapping[Any, Runs]


@dataclass(frozen=True, eq=False)
class Arm:
    """One objective's runs at one point."""

    name: str
    point: Any  # None in a single study
    objective: str
    runs: Runs


def arms_of(runs: RunsOrPoints) -> list[Arm]:
    """Named after the objective in a study; after the point in a sweep, or "point/objective" if a point has several."""
    if isinstance(runs, Runs):
        return [Arm(name, None, name, runs[name]) for name in runs.objectives]
    if not (isinstance(runs, Mapping) and runs and all(isinstance(one, Runs) for one in runs.values())):
        raise InputError(f"expected Runs, or a dict of them such as a sweep's points, not this {type(runs).__name__}")
    several = any(len(one.objectives) > 1 for one in runs.values())
    return [
        Arm(f"{point}/{objective}" if several else str(point), point, objective, one[objective])
        for point, one in runs.items()
        for objective in one.objectives
    ]


def with_baselines(arms: list[Arm], baseline: object) -> list[tuple[Arm, Arm]]:
    """Each arm that has a baseline, with it.

    `baseline` names one arm for all; or a point, whose arm of the same objective serves; or an objective, whose arm
    at the same point serves.
    """
    name = str(baseline)
    at_point = [arm for arm in arms if arm.point is not None and name in (str(arm.point), arm.name)]
    of_objective = [arm for arm in arms if arm.objective == name]
    if at_point and any(arm.name != name for arm in of_objective):
        raise InputError(f"the baseline {name!r} could be the point or the objective of that name; rename the point")
    if len(at_point) == 1:
        pairs = [(arm, at_point[0]) for arm in arms]
    elif at_point:
        pairs = [(arm, other) for arm in arms for other in at_point if other.objective == arm.objective]
    elif of_objective:
        pairs = [(arm, other) for arm in arms for other in of_objective if other.point == arm.point]
    else:
        points = [str(arm.point) for arm in arms if arm.point is not None]
        raise unknown("baseline", name, {*points, *(arm.objective for arm in arms)})
    pairs = [(arm, other) for arm, other in pairs if arm is not other]
    if not pairs:
        remedy = ""
        if not at_point and arms[0].point is not None:
            remedy = f"; to compare the points, name one as the baseline, such as {str(arms[0].point)!r}"
        raise InputError(f"there is nothing to compare with {name!r}: these runs have no other objective{remedy}")
    return pairs
