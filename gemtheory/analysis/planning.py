"""From a pilot, the size of the study that is needed."""

import math
from dataclasses import dataclass

import numpy as np

from gemtheory.analysis import estimators
from gemtheory.analysis.arms import arms_of, with_baselines
from gemtheory.analysis.estimates import Result
from gemtheory.analysis.independent_runs import IndependentRuns
from gemtheory.analysis.metrics import COMPARED, METRICS, check_metric, measured_mean
from gemtheory.analysis.noise import has_groups
from gemtheory.analysis.pairing import Pairing
from gemtheory.analysis.setting import APPROXIMATE_BELOW
from gemtheory.analysis.uncertainty import DRAWS, TEST_SET, Uncertain, alpha_of
from gemtheory.errors import InputError
from gemtheory.intervals import MIN_VALUES_FOR_VARIANCE, normal_quantile
from gemtheory.runs import Runs
from gemtheory.symbols import Writable
from gemtheory.tables import MISSING, Table, duration


@dataclass(frozen=True)
class Need(Writable):
    """What one goal takes. The gains are the shares by which doubling the pilot's draws or test set narrows it."""

    goal: str
    draws: int | None  # None: no number of draws is enough with this data
    seconds: float | None  # on one worker
    test_size: int | None  # the test set that would do, where the pilot's does not
    gain_from_draws: float
    gain_from_test_data: float | None

    @property
    def advice(self) -> str:
        if self.draws is None and self.test_size is None:
            return "a larger pool or table: this one's own error is too large"
        if self.draws is None:
            return f"more test data: at least {self.test_size:,} examples"
        if self.gain_from_test_data is None:
            return "more runs (the test data's part is unknown)"
        return "more test data" if self.gain_from_test_data > self.gain_from_draws else "more runs"


@dataclass(frozen=True, repr=False)
class Plan(Result):
    """How large a study must be, judging by a pilot.

    Attributes
    ----------
    needs
        For each goal, its `draws`, and their `seconds` on one worker.
    pilot_draws
        The independent runs that this is worked out from.
    """

    needs: tuple[Need, ...]
    pilot_draws: int

    def table(self) -> Table:
        rows = [
            [
                need.goal,
                "no number" if need.draws is None else f"{need.draws:,}",
                MISSING if need.seconds is None else duration(need.seconds),
                f"{need.gain_from_draws:.0%}",
                MISSING if need.gain_from_test_data is None else f"{need.gain_from_test_data:.0%}",
                need.advice,
            ]
            for need in self.needs
        ]
        notes = ["Fix the number of draws now, and give the study a new root_seed so that the pilot is not part of it."]
        if self.pilot_draws < APPROXIMATE_BELOW:
            notes.append("A pilot this small gives only a rough guide.")
        header = ["goal", "draws", "time on one worker", "narrower with 2× draws", "with 2× test data", "helps most"]
        return Table(f"Plan from a pilot of {self.pilot_draws} draws", header, rows, notes)


def plan(
    pilot: Runs,
    precision: float = 0.1,
    effect: float | None = None,
    *,
    metric: str = "gamma",
    baseline: str = "erm",
    power: float = 0.8,
    m: int | None = None,
    level: float = 0.95,
) -> Plan:
    """The draws needed to know each objective's `metric` to ±`precision` of itself.

    With `effect`, also those needed to detect a difference of that size from `baseline`.

    Parameters
    ----------
    pilot
        The runs of a small study.
    power
        The chance of detecting `effect`.
    m
        The size of the test sets that Γ is for; by default the runs' own.
    level
        The confidence level.

    Returns
    -------
    Plan
        The draws for each goal, or the test set that it would take where no number of draws is enough.
    """
    arms = arms_of(pilot)
    for arm in arms:
        check_metric(arm.runs, metric, COMPARED)
    label = METRICS[metric].label
    if not (precision > 0 and 0.5 <= power < 1 and effect != 0):
        raise InputError("precision must be above 0, effect must not be 0, and power must be from 0.5 to below 1")
    z, needs = normal_quantile(alpha_of(level)), []
    sample = {arm.name: IndependentRuns(arm.runs, m) for arm in arms}
    units = min(side.units for side in sample.values())
    if units < MIN_VALUES_FOR_VARIANCE:
        raise InputError(f"a pilot needs at least {MIN_VALUES_FOR_VARIANCE} finished independent runs, not {units}")
    for objective, side in sample.items():
        mean = measured_mean(side, metric)
        if mean.value == 0:
            raise InputError(f"{label} is 0 for {objective} in the pilot, so no precision is relative to it")
        goal = f"{objective}: {label} to ±{100 * precision:g}%"
        needs.append(_need(goal, mean, precision * abs(mean.value) / z, [side], metric))
    if effect and [arm.name for arm in arms] != [baseline]:
        wanted = abs(effect) / (z + normal_quantile(2 * (1 - power)))
        for arm, other in with_baselines(arms, baseline):
            pairing = Pairing(arm, other, m)
            if not pairing.sides or pairing.sides[0].units < MIN_VALUES_FOR_VARIANCE:
                raise InputError(f"the pilot has too few finished pairs of {arm.name} and {other.name}")
            goal = f"{arm.name} − {other.name}: detect {effect:g} in {label}, {power:.0%} power"
            needs.append(_need(goal, pairing.difference(metric)[0], wanted, list(pairing.sides), metric))
    return Plan(tuple(needs), units)


def _need(goal: str, mean: Uncertain, wanted_error: float, sides: list[IndependentRuns], metric: str) -> Need:
    first = sides[0]
    shared = sum(variance for name, variance in mean.variances.items() if name.endswith(TEST_SET))
    of_draws, of_data = mean.variance_of_draws, mean.variance_of_data
    total = (of_data + of_draws) or 1.0
    of_test_data = shared if first.shared_test and TEST_SET in mean.sources else _fresh_test_variance(sides, metric)

    draws = seconds = test_size = None
    room = wanted_error**2 - (of_data - shared)  # what a pool's or table's own error leaves
    if wanted_error**2 > of_data:
        units = mean.errors[DRAWS].count
        draws = max(math.ceil(units * of_draws / (wanted_error**2 - of_data)), MIN_VALUES_FOR_VARIANCE)
        if "seconds" in first.runs.columns:
            seconds = draws / units * sum(float(side.runs.columns["seconds"].sum()) for side in sides)
    elif room > 0 and first.shared_test:  # enough test data to leave half of that to the draws
        test_size = math.ceil(2 * (first.design.test_size or 0) * shared / room)
    gain = None if of_test_data is None else 1 - math.sqrt(1 - min(of_test_data / total, 1) / 2)
    return Need(goal, draws, seconds, test_size, 1 - math.sqrt(1 - of_draws / total / 2), gain)


def _fresh_test_variance(sides: list[IndependentRuns], metric: str) -> float | None:
    """The part of a mean's variance that comes from each draw's own test set, to first order."""
    of = "test_correct" if metric == "test_accuracy" else "test_losses"
    if not all(side.runs.has_example_losses and of in side.runs.arrays for side in sides):
        return None
    if metric == "auc" or any(has_groups(side.runs) or side.design.sampling == "resplit" for side in sides):
        return None
    if any(not np.array_equal(side.unit, sides[0].unit) for side in sides):  # unpaired
        return sum(_fresh_test_variance([side], metric) or 0.0 for side in sides)
    noise = 0.0
    for sign, side in zip((1, -1), sides, strict=False):
        slope = estimators.gamma(side).by_loss if metric == "gamma" else 1.0
        noise = noise + (sign * side.weights * slope)[:, None] * np.asarray(side.runs.arrays[of])
    per_unit = np.zeros((sides[0].units, sides[0].design.test_size or 0))
    np.add.at(per_unit, sides[0].unit, noise)
    return float(per_unit.var(axis=1, ddof=1).sum() / per_unit.shape[1])
