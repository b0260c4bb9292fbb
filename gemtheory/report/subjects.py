"""What a summary is about: one study, or all the points of a sweep."""

from collections.abc import Mapping
from functools import cached_property

from gemtheory.analysis.arms import Arm, RunsOrPoints, arms_of
from gemtheory.analysis.comparison import Comparison, compare
from gemtheory.analysis.decomposition import Decomposition, decompose
from gemtheory.analysis.estimates import Estimate
from gemtheory.analysis.metrics import COMPARED, has_metric, to_percent
from gemtheory.analysis.summary import estimate
from gemtheory.errors import unknown
from gemtheory.runs import Runs


class Subject:
    """Runs with the options of their analysis. Each result is computed once, for sentences, tables and figures."""

    def __init__(
        self,
        name: str,
        runs: RunsOrPoints,
        m: int | None = None,
        level: float = 0.95,
        baseline: object = None,
        margin: Mapping[str, float] | None = None,
    ) -> None:
        self.name, self.runs, self.m, self.level, self.margin = name, runs, m, level, margin
        self.arms = arms_of(runs)
        self.is_sweep = not isinstance(runs, Runs)
        self.objectives = list(dict.fromkeys(arm.objective for arm in self.arms))
        self.baseline = baseline_of(runs, baseline)
        self._means: dict[tuple[Arm, str], Estimate] = {}

    @cached_property
    def terms(self) -> dict[Arm, Decomposition]:
        return {arm: decompose(arm.runs, self.m, self.level) for arm in self.arms}

    @property
    def losses_differ(self) -> bool:
        return len({arm.runs.design.loss for arm in self.arms} - {None}) > 1

    @cached_property
    def comparison(self) -> Comparison | None:
        """None if there is nothing to compare, or if the only comparison would be between unlike losses."""
        if len(self.arms) == 1 or (self.losses_differ and self.baseline not in self.objectives):
            return None
        if not any(map(self.has, COMPARED)):
            return None
        return compare(self.runs, self.baseline, self.m, self.level, margin=self.margin)

    def has(self, metric: str) -> bool:
        return any(has_metric(arm.runs, metric) for arm in self.arms)

    def mean(self, arm: Arm, metric: str) -> Estimate:
        if metric == "gamma":
            return self.terms[arm].gamma
        if (arm, metric) not in self._means:
            found = estimate(arm.runs, metric, level=self.level) if has_metric(arm.runs, metric) else Estimate(None)
            self._means[arm, metric] = found
        return self._means[arm, metric]

    def mean_text(self, arm: Arm, metric: str) -> str:
        """With its interval, and for an accuracy in percent."""
        return self.mean(arm, metric).text(to_percent(arm.runs, metric))


def grouped(studies: Mapping[str, Runs]) -> dict[str, RunsOrPoints]:
    """Studies named "sweep/label" as their sweep's points. A point that is alone counts as a study."""
    sweeps: dict[str, dict[str, Runs]] = {}
    for name, runs in studies.items():
        sweep, _, label = name.partition("/")
        sweeps.setdefault(sweep, {})[label] = runs
    found: dict[str, RunsOrPoints] = {}
    for name, runs in studies.items():
        sweep, _, label = name.partition("/")
        points = {point: one for point, one in sweeps[sweep].items() if point}
        if label and len(points) > 1:
            found[f"{sweep}/" if sweep in studies else sweep] = points
        else:
            found[name] = runs
    return found


def baseline_of(runs: RunsOrPoints, name: object = None) -> str:
    """`name` in any letter case. By default ERM or else the first objective; the first point if it has no rivals."""
    arms = arms_of(runs)
    objectives = list(dict.fromkeys(arm.objective for arm in arms))
    points = list(dict.fromkeys(str(arm.point) for arm in arms if arm.point is not None))
    if name is None and len(points) == len(arms):
        return points[0]
    known, wanted = [*objectives, *points, *(arm.name for arm in arms)], "erm" if name is None else str(name)
    matches = [wanted] if wanted in known else [one for one in known if one.casefold() == wanted.casefold()]
    if name is not None and not matches:
        raise unknown("baseline", wanted, [*objectives, *points])
    return (matches or objectives)[0]
