"""Coverage and width of our intervals, of Student's, and of SciPy's percentile and BCa bootstraps."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import stats

from experiments.calibration.observations import Observation

RESAMPLES = 999


def tally(observations: Iterable[Observation]) -> Iterator[dict[str, Any]]:
    """One record for each quantity. Studies in which no interval is printed do not count."""
    by_quantity = defaultdict(list)
    for observation in observations:
        if observation.interval.low is not None:
            by_quantity[observation.quantity].append(observation)
    for quantity, seen in by_quantity.items():
        truth = seen[0].truth
        limits = {"ours": np.array([(one.interval.low, one.interval.high) for one in seen]).T}
        if seen[0].values is not None:
            limits |= _rivals(np.stack([one.values for one in seen]))
        record = {"quantity": quantity, "studies": len(seen)}
        for method, (low, high) in limits.items():
            record[method] = round(100 * np.mean((low <= truth) & (truth <= high)), 2)
        if "bca" in limits:
            ours, bca = (np.nanmedian(np.diff(limits[method], axis=0)) for method in ("ours", "bca"))
            record["width"] = round(ours / bca, 3)
        yield record


def _rivals(values: np.ndarray) -> dict[str, Any]:
    options = {"axis": 1, "batch": 50, "rng": np.random.default_rng(0)}
    with warnings.catch_warnings(action="ignore"):  # constant samples have no BCa interval, and count as misses
        percentile = stats.bootstrap((values,), np.mean, n_resamples=RESAMPLES, method="percentile", **options)
        bca = stats.bootstrap((values,), np.mean, n_resamples=0, bootstrap_result=percentile, method="BCa", **options)
        student = stats.t.interval(0.95, values.shape[1] - 1, values.mean(axis=1), stats.sem(values, axis=1))
    return {"t": student, "percentile": percentile.confidence_interval, "bca": bca.confidence_interval}
