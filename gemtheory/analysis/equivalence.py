"""The test that two quantities are equal to within a margin."""

import math
from dataclasses import dataclass
from typing import Literal

from gemtheory.analysis.estimates import Estimate
from gemtheory.analysis.uncertainty import DRAWS, Uncertain
from gemtheory.errors import InputError
from gemtheory.intervals import normal_quantile
from gemtheory.symbols import writable

TWO_ONE_SIDED_ALPHA = 0.1  # two tests at 5% are one 90% interval
POWER = 0.9
RULED_OUT = 0.01
MIN_UNITS_FOR_VERDICT = 10

Verdict = Literal["holds", "violated", "inconclusive"]


@dataclass(frozen=True)
class Equivalence:
    """`discrepancy` is relative, with a 90% interval. It holds inside ±margin and is violated wholly outside."""

    verdict: Verdict
    discrepancy: Estimate
    margin: float
    draws_needed: int | None = None  # in all, for a verdict with 90% power
    reason: str | None = None

    @classmethod
    def undecidable(cls, margin: float, reason: str) -> "Equivalence":
        return cls("inconclusive", Estimate(None, reason=reason), margin, reason=reason)

    def __str__(self) -> str:
        if self.draws_needed:
            return f"{self.verdict}: about {self.draws_needed:,} draws would decide"
        return writable(f"{self.verdict}: {self.reason}") if self.reason else self.verdict


def check_margin(margin: float) -> None:
    if not 0 < margin < 1:
        raise InputError(f"margin is a relative difference between 0 and 1, such as 0.1, not {margin}")


def equivalence(difference: Uncertain, scale: Uncertain, margin: float, diverged: int = 0) -> Equivalence:
    """Whether `difference` is within ±`margin` times `scale`."""
    if scale.value <= 0:
        return Equivalence.undecidable(margin, "the quantity compared with is not above zero")
    relative = difference / scale
    estimate = relative.estimate(TWO_ONE_SIDED_ALPHA, diverged)
    if len(relative.sources[DRAWS]) < MIN_UNITS_FOR_VERDICT or estimate.low is None or estimate.high is None:
        reason = f"a verdict needs at least {MIN_UNITS_FOR_VERDICT} independent runs"
        return Equivalence("inconclusive", estimate, margin, reason=reason)
    if -margin < estimate.low and estimate.high < margin:
        return Equivalence("holds", estimate, margin)
    # The delta method fails when the scale's own error is large, so a violation must also show without dividing.
    above = (difference - scale * margin).interval(TWO_ONE_SIDED_ALPHA)[0] > 0
    below = (difference + scale * margin).interval(TWO_ONE_SIDED_ALPHA)[1] < 0
    if above or below:
        return Equivalence("violated", estimate, margin)

    # Plan for no discrepancy, unless the runs already rule that out.
    distance = margin if relative.p_value() > RULED_OUT else abs(margin - abs(relative.value))
    allowed = (distance / (normal_quantile(TWO_ONE_SIDED_ALPHA) + normal_quantile(1 - POWER))) ** 2
    allowed -= relative.variance_of_data
    if allowed <= 0:
        return Equivalence("inconclusive", estimate, margin, reason="more runs cannot decide; it takes more test data")
    draws = relative.errors[DRAWS]
    # The variance is itself an estimate, and with long tails mostly too low: take its one-sided 95% limit.
    doubt = 1 + normal_quantile(TWO_ONE_SIDED_ALPHA) * math.sqrt(max(draws.kurtosis - 1, 0) / draws.count)
    needed = math.ceil(doubt * draws.count * draws.standard_error**2 / allowed)
    return Equivalence("inconclusive", estimate, margin, draws_needed=max(needed, math.ceil(1.5 * draws.count)))
