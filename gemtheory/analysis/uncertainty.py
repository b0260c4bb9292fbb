"""A value together with its independent sources of error, from which intervals and p-values follow."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gemtheory.analysis.estimates import Estimate
from gemtheory.errors import InputError
from gemtheory.intervals import MeanError, normal_quantile, unseen_failure_rate

DRAWS, TEST_SET = "draws", "test set"
SMALLEST_P = 1e-12


def alpha_of(level: float) -> float:
    if not 0.5 <= level < 1:
        raise InputError(f"level must be at least 0.5 and below 1, such as 0.95, not {level}")
    return 1 - level


@dataclass(frozen=True)
class Uncertain:
    """To first order the error of `value` is the sum, over `sources`, of the error of each array's mean.

    A source has one element for each independent unit: a draw, or an example of a shared test set. Sources with the
    same name are paired. `bend` is the square of the test set's standard error times half the value's second
    derivative, which first order misses where a squared gap is near zero.
    """

    value: float
    sources: Mapping[str, np.ndarray] = field(default_factory=dict)
    bend: float = 0.0
    cautious: bool = False

    def __add__(self, other: "Uncertain") -> "Uncertain":
        sources = dict(self.sources)
        for name, values in other.sources.items():
            sources[name] = sources[name] + values if name in sources else values
        return Uncertain(self.value + other.value, sources, self.bend + other.bend, self.cautious or other.cautious)

    def __mul__(self, factor: float) -> "Uncertain":
        sources = {name: values * factor for name, values in self.sources.items()}
        return Uncertain(self.value * factor, sources, self.bend * factor, self.cautious)

    def __sub__(self, other: "Uncertain") -> "Uncertain":
        return replace(self + other * -1, cautious=True)

    def __truediv__(self, other: "Uncertain") -> "Uncertain":
        """The delta method."""
        ratio = self.value / other.value
        return Uncertain(ratio) + (self - other * ratio) * (1 / other.value)

    def unpaired(self) -> "Uncertain":
        """The same, with draws that are independent of any other value's."""
        sources = {"other draws" if name == DRAWS else name: values for name, values in self.sources.items()}
        return replace(self, sources=sources)

    def allowing_for_unseen(self, size: float) -> "Uncertain":
        """Where draws repeat a few outcomes, allow for one that differs by `size`, at a rate that could go unseen."""
        count = len(self.sources[DRAWS])
        spread = np.resize([-1.0, 1.0], count) * size * unseen_failure_rate(count) * math.sqrt(count) / 2
        return replace(self, sources={**self.sources, "unseen outcomes": spread})

    @property
    def has_interval(self) -> bool:
        return all(len(values) > 1 for values in self.sources.values())

    @cached_property
    def errors(self) -> dict[str, MeanError]:
        return {name: MeanError.of(values) for name, values in self.sources.items()}

    def interval(self, alpha: float) -> tuple[float, float]:
        """Each source's distances to its own limits, added in quadrature."""
        down, up = zip(*(error.distances(alpha, self.cautious) for error in self.errors.values()), strict=True)
        bend = normal_quantile(alpha) ** 2 * self.bend
        return self.value - math.hypot(*down) + min(bend, 0), self.value + math.hypot(*up) + max(bend, 0)

    def p_value(self) -> float:
        """The smallest α at which the interval leaves out zero, so that test and interval always agree."""

        def covers_zero(log_alpha: float) -> bool:
            low, high = self.interval(math.exp(log_alpha))
            return low <= 0 <= high

        inside, outside = math.log(SMALLEST_P), 0.0
        for _ in range(40):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if covers_zero(middle) else (inside, middle)
        return math.exp(outside)

    def estimate(self, alpha: float, diverged: int = 0, floor: float = -math.inf) -> Estimate:
        """`floor` is the least that the true value can be."""
        if not self.has_interval:
            return Estimate(self.value, reason="an interval needs at least 2 independent runs", diverged=diverged)
        low, high = self.interval(alpha)
        return Estimate(self.value, min(max(low, floor), self.value), max(high, floor), diverged=diverged)
