"""Coverage, power and width of our intervals, beside Student's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import stats

import gemtheory as gt
from experiments.calibration.observations import Observation

POWER = 0.8
KNOWN_ERROR_EFFECT = stats.norm.ppf(0.975) + stats.norm.ppf(POWER)  # in standard errors


def tally(observations: Iterable[Observation], **cell: Any) -> Iterator[dict[str, Any]]:
    """One record for each quantity, in percent. Studies in which no interval is printed do not count.

    Student's interval takes the draws for independent, and leaves out a shared test set's error. Power is the share
    of studies that find an effect which a reference test finds 80% of the time: Student's, or a z test that knows the
    estimate's true standard error.
    """
    by_quantity = defaultdict(list)
    for observation in observations:
        if observation.interval.low is not None:
            by_quantity[observation.quantity].append(observation)
    for quantity, seen in by_quantity.items():
        truth = seen[0].truth
        ours = np.array([(one.interval.low, one.interval.high) for one in seen]).T
        record = cell | {"quantity": quantity, "studies": len(seen), "coverage": _covering(ours, truth)}
        if isinstance(seen[0].interval, gt.Estimate):
            standard_error = np.std([one.interval.value for one in seen], ddof=1)
            record["power_against_known_error"] = _finding(ours - truth, KNOWN_ERROR_EFFECT * standard_error)
        if seen[0].values is not None:
            values = np.stack([one.values for one in seen])
            half_width = stats.t.ppf(0.975, values.shape[1] - 1) * stats.sem(values, axis=1)
            students = values.mean(axis=1) + np.array([-half_width, half_width])
            record["t_coverage"] = _covering(students, truth)
            record["width_over_t"] = round(np.median(ours[1] - ours[0]) / np.median(2 * half_width), 2)
            effect = np.quantile(_reaches(students - truth), POWER)
            record["power_against_t"] = _finding(ours - truth, effect)
        yield record


def _covering(limits: np.ndarray, truth: float) -> float:
    return round(100 * np.mean((limits[0] <= truth) & (truth <= limits[1])), 1)


def _reaches(limits: np.ndarray) -> np.ndarray:
    """For limits about a truth of zero, the least effect that each interval would find, upwards and downwards.

    Both directions count, as skewness helps one way and hurts the other.
    """
    return np.concatenate([-limits[0], limits[1]])


def _finding(limits: np.ndarray, effect: float) -> float:
    return round(100 * np.mean(_reaches(limits) < effect), 1)
