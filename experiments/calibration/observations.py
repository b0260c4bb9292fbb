"""Every interval that one study yields, beside the truth and the values that Student's interval is given."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import gemtheory as gt
from gemtheory.analysis import estimators
from gemtheory.analysis.independent_runs import IndependentRuns
from gemtheory.analysis.metrics import measured_mean
from gemtheory.analysis.proposition import per_run_train_variance
from gemtheory.analysis.uncertainty import DRAWS

TERMS = {
    "test_variance": estimators.testing_variance,
    "squared_gap": estimators.squared_gap,
    "proxy": estimators.proxy,
    "proxy_error": estimators.proxy_error,
}
LABELS = {
    "gamma": "Γ",
    "test_variance": "A",
    "squared_gap": "B + C",
    "proxy": "proxy",
    "proxy_error": "proxy − Γ",
    "var_train_loss": "V",
    "train_variance": "B",
    "squared_bias": "C",
    "slack": "V − B",
    "gap": "gap",
    "error_gap": "error gap",
    "train_loss": "training loss",
    "test_loss": "test loss",
    "test_accuracy": "test accuracy",
}


class Observation(NamedTuple):
    quantity: str
    interval: gt.Estimate | gt.Bracket
    truth: float
    values: np.ndarray | None = None  # one for each draw, with the estimate as their mean


def of_means(runs: gt.Runs, m: int | None, truth: Mapping[str, float]) -> Iterator[Observation]:
    """Γ, V, and the losses and accuracies."""
    sample = IndependentRuns(runs, m)
    variances = estimators.train_loss_variance_by_unit(sample)[0]
    yield Observation("V", estimators.train_loss_variance(sample, 0.05), truth["var_train_loss"], variances)
    for metric in ("gamma", "gap", "error_gap", "train_loss", "test_loss", "test_accuracy"):
        if metric in truth:
            yield Observation(LABELS[metric], gt.estimate(runs, metric, m), truth[metric], _by_draw(runs, m, metric))


def _by_draw(runs: gt.Runs, m: int | None, metric: str) -> np.ndarray:
    apart = replace(runs, design=replace(runs.design, shared_test=False))  # saves a pass over the test losses
    return measured_mean(IndependentRuns(apart, m), metric).sources[DRAWS]


def of_one_objective(runs: gt.Runs, m: int, truth: Mapping[str, float]) -> Iterator[Observation]:
    yield from of_means(runs, m, truth)
    sample, terms, audit = IndependentRuns(runs, m), gt.decompose(runs, m), gt.audit_proxy(runs, m)
    for name, estimator in TERMS.items():
        values = sample.unit_means(estimator(sample).values)
        yield Observation(LABELS[name], getattr(terms, name), truth[name], values)
    yield Observation("(proxy − Γ)/Γ", audit.relative_error, truth["proxy_error"] / truth["gamma"])
    yield Observation("proxy on training batches", audit.training_proxy, truth["training_proxy"])
    if "train_variance" not in truth:
        return
    yield Observation("bracket on B", terms.train_variance, truth["train_variance"])
    yield Observation("bracket on C", terms.squared_bias, truth["squared_bias"])
    yield Observation("bracket on E J(J − 2K)", audit.cross_term, -truth["proxy_error"] - truth["train_variance"])
    values = per_run_train_variance(sample)[0]
    if values is not None:
        apart, b = gt.check_proposition(runs, m), sample.unit_means(values)
        c = sample.unit_means(estimators.squared_gap(sample).values) - b
        slack = estimators.train_loss_variance_by_unit(sample)[0] - b
        for name, per_draw in (("train_variance", b), ("squared_bias", c), ("slack", slack)):
            yield Observation(LABELS[name], getattr(apart, name), truth[name], per_draw)


def of_a_pair(runs: gt.Runs, m: int | None, truth: Mapping[str, float]) -> Iterator[Observation]:
    baseline, objective = runs.objectives
    for metric in ("gamma", "gap", "test_loss", "test_accuracy"):
        if metric in truth:
            values = _by_draw(runs[objective], m, metric) - _by_draw(runs[baseline], m, metric)
            interval = gt.difference(runs, objective, metric, baseline, m)
            yield Observation(f"paired {LABELS[metric]}", interval, truth[metric], values)


def of_a_split(runs: gt.Runs, m: int, truth: Mapping[str, float]) -> Iterator[Observation]:
    split = gt.split_variance(runs, m)
    for name, value in truth.items():
        yield Observation(f"variance from {name.replace('_', ' ')}", getattr(split, name), value)
