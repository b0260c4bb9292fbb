"""Coverage, power and width of our intervals, beside Student's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import stats

from experiments.calibration.observations import Observation

T_POWER = 0.8


def tally(observations: Iterable[Observation], **cell: Any) -> Iterator[dict[str, Any]]:
    """One record for each quantity, in percent. Studies in which no interval is printed do not count.

    Student's interval takes the draws for independent, and leaves out a shared test set's error.
    """
    by_quantity = defaultdict(list)
    for observation in observations:
        if observation.interval.low is not None:
            by_quantity[observation.quantity].append(observation)
    for quantity, seen in by_quantity.items():
        truth = seen[0].truth
        ours = np.array([(one.interval.low, one.interval.high) for one in seen]).T
        record = cell | {"quantity": quantity, "studies": len(seen), "coverage": _covering(ours, truth)}
        if seen[0].values is not None:
            values = np.stack([one.values for one in seen])
            half_width = stats.t.ppf(0.975, values.shape[1] - 1) * stats.sem(values, axis=1)
            students = values.mean(axis=1) + np.array([-half_width, half_width])
            record["t_coverage"] = _covering(students, truth)
            record["width_over_t"] = round(np.median(ours[1] - ours[0]) / np.median(2 * half_width), 2)
            if quantity.startswith("paired"):
                record["power"], record["t_power"] = _power(ours - truth, students - truth)
        yield record


def _covering(limits: np.ndarray, truth: float) -> float:
    return round(100 * np.mean((limits[0] <= truth) & (truth <= limits[1])), 1)


def _power(ours: np.ndarray, students: np.ndarray) -> tuple[float, float]:
    """For limits about a truth of zero, moved by the effect that Student's interval finds 80% of the time.

    The effect goes up in half of the trials and down in the other half, as skewness helps one way and hurts the other.
    """
    ours, students = (np.concatenate([-limits[0], limits[1]]) for limits in (ours, students))
    effect = np.quantile(students, T_POWER)
    return round(100 * np.mean(ours < effect), 1), round(100 * np.mean(students < effect), 1)
