"""A value together with its sources of error, from which intervals and p-values follow."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from gemtheory.analysis.estimates import Estimate
from gemtheory.errors import InputError
from gemtheory.intervals import Kind, MeanError, normal_quantile, student_quantile, unseen_failure_rate

DRAWS, TEST_SET = "draws", "test set"
SMALLEST_P = 1e-12
NEGATIVE_ESTIMATE = (
    "a square or variance is estimated below zero: the estimator subtracts the expected noise, which here exceeds "
    "what was seen, so the true value is too small for these runs to tell from zero"
)

Key = TypeVar("Key")


def alpha_of(level: float) -> float:
    if not 0.5 <= level < 1:
        raise InputError(f"level must be at least 0.5 and below 1, such as 0.95, not {level}")
    return 1 - level


def table_rows(units: int, columns: int) -> np.ndarray:
    """The row of a two-way table that each unit goes to. Large tables add up neighbours, to stay small."""
    rows = min(units, max(4, 2**15 // columns))
    return np.arange(units) * rows // units


def two_way_table(contributions: np.ndarray) -> np.ndarray:
    """One of `Uncertain.tables`, from each unit's value on each part of a shared test set, [units, parts]."""
    rows = table_rows(*contributions.shape)
    return np.add.reduceat(contributions, np.flatnonzero(np.diff(rows, prepend=-1))) / len(contributions)


@dataclass(frozen=True)
class Uncertain:
    """To first order the error of `value` is the sum, over `sources`, of the error of each array's mean.

    A source has one element for each unit: a draw, or an example or group of a shared test set. Sources with the same
    name are paired.

    `tables` split a test set's source by draw, under the two sources' names: their rows add up to it. They show the
    draw × example interaction, which both sources hold and which must count once.

    Draws from one finite set of examples share its error, which adds `overlap` times their variance to the mean's.

    `bend` is the square of the test set's standard error times half the value's second derivative, which first order
    misses where a squared gap is near zero.
    """

    value: float
    sources: Mapping[str, np.ndarray] = field(default_factory=dict)
    tables: Mapping[tuple[str, str], np.ndarray] = field(default_factory=dict)
    overlap: Mapping[str, float] = field(default_factory=dict)
    bend: float = 0.0
    kind: Kind = "mean"

    def __add__(self, other: "Uncertain") -> "Uncertain":
        return Uncertain(
            self.value + other.value,
            _added(self.sources, other.sources),
            _added(self.tables, other.tables),
            {**self.overlap, **{name: max(ratio, self.overlap.get(name, 0)) for name, ratio in other.overlap.items()}},
            self.bend + other.bend,
            other.kind if self.kind == "mean" else self.kind,
        )

    def __mul__(self, factor: float) -> "Uncertain":
        return replace(
            self,
            value=self.value * factor,
            sources={name: values * factor for name, values in self.sources.items()},
            tables={names: table * factor for names, table in self.tables.items()},
            bend=self.bend * factor,
        )

    def __sub__(self, other: "Uncertain") -> "Uncertain":
        """The difference of two terms of one objective. Between objectives, see `Pairing.difference`."""
        return replace(self + other * -1, kind="term")

    def __truediv__(self, other: "Uncertain") -> "Uncertain":
        """The delta method."""
        ratio = self.value / other.value
        return Uncertain(ratio) + (self - other * ratio) * (1 / other.value)

    def on_shared_test_set(self, table: np.ndarray, name: str = TEST_SET) -> "Uncertain":
        """The same, with a further source of error that all draws share, given as its two-way table."""
        return self + Uncertain(0.0, {name: table.sum(axis=0)}, {(DRAWS, name): table})

    def apart(self, source: str) -> "Uncertain":
        """The same, with a `source` that is independent of any other value's."""

        def renamed(name: str) -> str:
            return f"other {name}" if name == source else name

        return replace(
            self,
            sources={renamed(name): values for name, values in self.sources.items()},
            tables={(renamed(draws), renamed(test)): table for (draws, test), table in self.tables.items()},
            overlap={renamed(name): ratio for name, ratio in self.overlap.items()},
        )

    def allowing_for_unseen(self, size: float) -> "Uncertain":
        """Where draws repeat a few outcomes, allow for one that differs by `size`, at a rate that could go unseen."""
        count = len(self.sources[DRAWS])
        spread = np.resize([-1.0, 1.0], count) * size * unseen_failure_rate(count) * math.sqrt(count) / 2
        return replace(self, sources={**self.sources, f"unseen {DRAWS}": spread})

    @property
    def has_interval(self) -> bool:
        return all(len(values) > 1 for values in self.sources.values())

    @cached_property
    def errors(self) -> dict[str, MeanError]:
        """Each source's error, as if its units were independent and it were the only one."""
        return {name: MeanError.of(values) for name, values in self.sources.items()}

    @cached_property
    def variances(self) -> dict[str, float]:
        """Each source's part of the value's variance."""
        parts = {}
        for name, error in self.errors.items():
            parts[name] = error.standard_error**2 * (1 + error.count * self.overlap.get(name, 0))
        for (draws, test), table in self.tables.items():
            parts[test] = max(parts[test] - _interaction(table, len(self.sources[draws])), 0.0)
        return parts

    @property
    def variance_of_draws(self) -> float:
        """The part of the variance that falls in proportion to the number of draws."""
        return sum(error.standard_error**2 for name, error in self.errors.items() if name.endswith(DRAWS))

    @property
    def variance_of_data(self) -> float:
        """The part that no number of draws removes."""
        return max(sum(self.variances.values()) - self.variance_of_draws, 0.0)

    @cached_property
    def degrees_of_freedom(self) -> float:
        """Satterthwaite's, and no fewer than the smallest source has."""
        total, doubt = sum(self.variances.values()), 0.0
        for name, variance in self.variances.items():
            if variance > 0:
                error = self.errors[name]
                doubt += (max(variance, error.standard_error**2) / total) ** 2 / (error.count - 1)
        least = min(error.count for error in self.errors.values()) - 1
        return max(1 / doubt, least) if doubt else least

    def interval(self, alpha: float) -> tuple[float, float]:
        """Student's interval, with each source's part of either side stretched by that source's skewness."""
        downs, ups = {}, {}
        for name, error in self.errors.items():
            below, above = error.stretches(alpha, self.kind)
            downs[name], ups[name] = self.variances[name] * below**2, self.variances[name] * above**2
        low, high = self.value - self._half_width(downs, alpha), self.value + self._half_width(ups, alpha)
        bend = normal_quantile(alpha) ** 2 * self.bend
        return low + min(bend, 0), high + max(bend, 0)

    def _half_width(self, variances: Mapping[str, float], alpha: float) -> float:
        """No less than any one source would give alone.

        Two or three draws that happen to agree get too many of Satterthwaite's degrees of freedom from another source.
        """
        width = student_quantile(alpha, self.degrees_of_freedom) * math.sqrt(sum(variances.values()))
        for name, variance in variances.items():
            width = max(width, student_quantile(alpha, self.errors[name].count - 1) * math.sqrt(variance))
        return width

    def p_value(self) -> float:
        """The smallest α at which the interval leaves out zero, so that test and interval always agree."""
        return self._smallest_alpha(lambda low, high: not low <= 0 <= high)

    def p_within(self, margin: float) -> float:
        """The smallest α at which the interval lies inside ±`margin`."""
        return self._smallest_alpha(lambda low, high: -margin < low and high < margin)

    def _smallest_alpha(self, holds: Callable[[float, float], bool]) -> float:
        too_small, enough = math.log(SMALLEST_P), 0.0
        for _ in range(40):
            middle = (too_small + enough) / 2
            too_small, enough = (too_small, middle) if holds(*self.interval(math.exp(middle))) else (middle, enough)
        return math.exp(enough)

    def estimate(
        self, alpha: float, diverged: int = 0, floor: float = -math.inf, ceiling: float = math.inf
    ) -> Estimate:
        """`floor` and `ceiling` are the least and the most that the true value can be."""
        if not self.has_interval:
            return Estimate(self.value, reason="an interval needs at least 2 independent runs", diverged=diverged)
        return within_range(self.value, *self.interval(alpha), diverged, floor, ceiling)


def within_range(
    value: float, low: float, high: float, diverged: int, floor: float, ceiling: float = math.inf
) -> Estimate:
    """An unbiased estimate below `floor` stays as it is, and gets the upper limit of an estimate at `floor`."""
    if value < floor:
        return Estimate(value, floor, floor + high - value, NEGATIVE_ESTIMATE, diverged)
    return Estimate(value, max(low, floor), min(high, ceiling), diverged=diverged)


def _added(ours: Mapping[Key, np.ndarray], theirs: Mapping[Key, np.ndarray]) -> dict[Key, np.ndarray]:
    return {**ours, **{name: ours[name] + values if name in ours else values for name, values in theirs.items()}}


def _interaction(table: np.ndarray, units: int) -> float:
    """MS_residual/(RM) of the two-way analysis of variance of R units × M examples."""
    rows, columns = table.shape
    shares = np.bincount(table_rows(units, columns)) / units
    residuals = table - shares[:, None] * table.sum(axis=0)
    return float(np.sum(residuals.var(axis=1, ddof=1) / shares)) / (rows - 1) / columns
