"""Confidence intervals for means and variances. Knows nothing of training."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

MIN_VALUES_FOR_VARIANCE = 5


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

    def distances(self, alpha: float, cautious: bool = False) -> tuple[float, float]:
        """From the mean down and up to the limits of the hull of Student's and Hall's 1 − α intervals.

        Differences and variances are `cautious`: a long tail can lie unseen, whatever the sample's skewness. They
        trust the skewness less and widen with the kurtosis, by constants that were chosen on the oracles.
        """
        t = -float(stdtrit(self.count - 1, alpha / 2))
        c = self.skewness / math.sqrt(self.count)
        down, up = max(t, _hall(t, c)), max(t, -_hall(-t, c))
        if cautious:
            widening = 1 + min(3 * self.kurtosis, 10) / max(self.count, 10)
            down, up = min(down, 1.3 * t) * widening, min(up, 1.3 * t) * widening
        return self.standard_error * down, self.standard_error * up


def _hall(x: float, c: float) -> float:
    """(3/c)·(∛(1 + c(x − c/6)) − 1), in a form that is exact at c = 0."""
    root = math.cbrt(1 + c * (x - c / 6))
    return 3 * (x - c / 6) / (root * root + root + 1)


def normal_quantile(alpha: float) -> float:
    """z such that ±z holds 1 − α of a standard normal law."""
    return -float(ndtri(alpha / 2))


def mean_interval(values: np.ndarray, alpha: float = 0.05) -> tuple[float, float]:
    """The t–Hall hull for the mean of `values` [R], R ≥ 2."""
    down, up = MeanError.of(values).distances(alpha)
    return float(values.mean()) - down, float(values.mean()) + up


def bonett_interval(values: np.ndarray, alpha: float = 0.05) -> tuple[float, float]:
    """Bonett's interval for the variance of `values` [R], R ≥ 5."""
    count = len(values)
    if np.ptp(values) == 0:
        return 0.0, 0.0
    variance = float(values.var(ddof=1))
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
