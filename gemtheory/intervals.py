"""Confidence intervals for means and variances. Knows nothing of training."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtri, stdtrit

MIN_VALUES_FOR_VARIANCE = 5
MOST_STRETCH = 1.3
ASSUMED_KURTOSIS = 9  # an exponential law's

Kind = Literal["mean", "paired", "term"]


@dataclass(frozen=True)
class MeanError:
    """What the interval for the mean of independent values depends on."""

    count: int
    standard_error: float
    skewness: float
    kurtosis: float

    @classmethod
    def of(cls, values: np.ndarray) -> "MeanError":
        """`values` is [R], with R ≥ 2."""
        count = len(values)
        deviations = values - values.mean()
        scale = float(np.abs(deviations).max())
        if np.ptp(values) == 0:
            return cls(count, 0.0, 0.0, 0.0)
        deviations = deviations / scale  # the cube of a blown-up loss would overflow
        squares = deviations * deviations
        second = float(squares.mean())
        third, fourth = float(squares @ deviations) / count, float(squares @ squares) / count
        return cls(count, scale * math.sqrt(second / (count - 1)), third / second**1.5, fourth / second**2)

    def stretches(self, alpha: float, kind: Kind = "mean") -> tuple[float, float]:
        """By what factors the lower and the upper half of Student's 1 − α interval grow.

        A "mean" gets the hull of Student's interval and Hall's. A "paired" difference has no reason to be skewed, so
        its sample skewness is trusted less. A "term", which is a variance or a difference of squares, is skewed
        whatever the sample shows, and also widens with the kurtosis, by constants chosen on the example oracles.
        """
        t = student_quantile(alpha, self.count - 1)
        c = self.skewness / math.sqrt(self.count)
        if t <= 0:
            return 1.0, 1.0
        down, up = max(1, _hall(t, c) / t), max(1, -_hall(-t, c) / t)
        if kind == "mean":
            return down, up
        widening = 1 + min(3 * self.kurtosis, 10) / max(self.count, 10) if kind == "term" else 1
        return min(down, MOST_STRETCH) * widening, min(up, MOST_STRETCH) * widening


def _hall(x: float, c: float) -> float:
    """(3/c)·(∛(1 + c(x − c/6)) − 1), in a form that is exact at c = 0."""
    root = math.cbrt(1 + c * (x - c / 6))
    return 3 * (x - c / 6) / (root * root + root + 1)


def normal_quantile(alpha: float) -> float:
    """z such that ±z holds 1 − α of a standard normal law."""
    return -float(ndtri(alpha / 2))


def student_quantile(alpha: float, degrees_of_freedom: float) -> float:
    """t such that ±t holds 1 − α of Student's law."""
    return -float(stdtrit(degrees_of_freedom, alpha / 2))


def mean_interval(values: np.ndarray, alpha: float = 0.05, kind: Kind = "mean") -> tuple[float, float]:
    """The t–Hall hull for the mean of `values` [R], R ≥ 2."""
    error, mean = MeanError.of(values), float(values.mean())
    half_width = error.standard_error * student_quantile(alpha, error.count - 1)
    down, up = error.stretches(alpha, kind)
    return mean - half_width * down, mean + half_width * up


def long_tail_factor(count: int, alpha: float) -> float:
    """The upper limit of a variance over its estimate from `count` values, if their law has the assumed kurtosis."""
    return math.exp(normal_quantile(alpha) * math.sqrt((ASSUMED_KURTOSIS - (count - 3) / (count - 1)) / count))


def bonett_interval(values: np.ndarray, alpha: float = 0.05) -> tuple[float, float]:
    """Bonett's interval for the variance of `values` [R], R ≥ 5."""
    count = len(values)
    variance = float(values.var(ddof=1))
    if np.ptp(values) == 0 or variance == 0:
        return 0.0, 0.0
    z = normal_quantile(alpha)
    cut = min(int(count / (2 * math.sqrt(count - 4))), (count - 1) // 2)
    standardised = (values - np.sort(values)[cut : count - cut].mean()) / math.sqrt(variance)
    kurtosis = count * float(np.sum(standardised**4)) / (count - 1) ** 2
    k = count / max(count - z, 1)
    spread = math.exp(z * k * math.sqrt((kurtosis - (count - 3) / count) / (count - 1)))
    return k * variance / spread, k * variance * spread


def unseen_failure_rate(count: int, alpha: float = 0.05) -> float:
    """The upper confidence limit on the rate of a failure that none of `count` independent runs showed."""
    return 1 - alpha ** (1 / count)
