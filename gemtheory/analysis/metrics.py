"""The scores that are estimated and compared."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gemtheory.analysis import estimators
from gemtheory.analysis.auc import has_auc, with_auc
from gemtheory.analysis.independent_runs import IndependentRuns, PerRun
from gemtheory.analysis.uncertainty import Uncertain
from gemtheory.errors import InputError, unknown
from gemtheory.runs import Runs


@dataclass(frozen=True)
class Metric:
    label: str
    columns: tuple[str, ...]  # that it needs
    is_share: bool = False  # from 0 to 1 by any loss; higher is better


METRICS = {
    "gamma": Metric("Γ", ("train_loss", "test_loss")),
    "gap": Metric("gap (test − train)", ("train_loss", "test_loss")),
    "error_gap": Metric("error gap", ("train_accuracy", "test_accuracy")),
    "train_loss": Metric("training loss", ("train_loss",)),
    "test_loss": Metric("test loss", ("test_loss",)),
    "train_accuracy": Metric("training accuracy", ("train_accuracy",), is_share=True),
    "test_accuracy": Metric("test accuracy", ("test_accuracy",), is_share=True),
    "auc": Metric("test AUC", ("auc",), is_share=True),
}
COMPARED = ("gamma", "gap", "test_loss", "test_accuracy", "auc")


def has_metric(runs: Runs, metric: str) -> bool:
    if metric == "auc":
        return has_auc(runs)
    return all(name in runs.columns for name in METRICS[metric].columns)


def check_metric(runs: Runs, metric: str, among: Iterable[str] = METRICS) -> None:
    if metric in runs.design.metrics or metric == "zero_one":
        raise InputError(f"{metric!r} takes the place of the loss: use 'test_loss' of runs.scored_by({metric!r})")
    if metric not in among:
        raise unknown("metric", metric, among)
    if metric == "auc" and not has_auc(runs):
        raise InputError("auc needs a task with two classes, and the test outputs at the end of training")
    if not has_metric(runs, metric):
        raise InputError(f"{metric} needs {' and '.join(METRICS[metric].columns)}, which these runs lack")


def depends_on_loss(metric: str) -> bool:
    return any(name.endswith("_loss") for name in METRICS[metric].columns)


def measured_mean(sample: IndependentRuns, metric: str) -> Uncertain:
    """The mean of one of METRICS. "gap" is L − W, and "error_gap" the test error less the training error."""
    columns = sample.runs.columns
    match metric:
        case "gamma":
            return sample.mean(estimators.gamma(sample))
        case "gap":
            return sample.mean(PerRun(columns["test_loss"] - columns["train_loss"], 1))
        case "error_gap":
            return sample.mean(PerRun(columns["train_accuracy"] - columns["test_accuracy"], -1), of="test_correct")
        case "test_loss":
            return sample.mean(PerRun(columns[metric], 1))
        case "test_accuracy":
            return sample.mean(PerRun(columns[metric], 1), of="test_correct")
        case "auc":
            ranked = with_auc(sample.runs)
            return IndependentRuns(ranked, population=sample.population).mean(
                PerRun(ranked.columns["auc"], 1), of="auc"
            )
        case _:
            return sample.mean_on_training_sets(columns[metric])


def range_of(runs: Runs, metric: str) -> tuple[float, float]:
    """The least and the most that a metric's mean can be. A loss never seen below 0 is taken to stay above it."""
    if metric == "gamma":
        return 0.0, math.inf
    if not depends_on_loss(metric):
        in_percent = any((runs.columns[name] > 1).any() for name in METRICS[metric].columns if name in runs.columns)
        most = 100.0 if in_percent else 1.0
        return (-most if metric == "error_gap" else 0.0), most
    most = 1.0 if runs.design.loss == "zero_one" else math.inf
    if metric == "gap":
        return -most, most
    losses = [runs.columns[name] for name in ("train_loss", "test_loss") if name in runs.columns]
    if runs.has_example_losses and "test_size" not in runs.columns:
        losses.append(runs.arrays["test_losses"].map(lambda block: block.min(axis=1)))
    return (-math.inf if np.any(np.less(losses, 0)) else 0.0), most


def is_accuracy(metric: str) -> bool:
    """Whether a metric is an accuracy or a difference of two, and so is shown in percent or points."""
    return any(name.endswith("_accuracy") for name in METRICS[metric].columns)


def to_percent(runs: Runs, metric: str) -> float:
    """The factor by which a metric is shown: 100 for an accuracy that is not yet in percent, and otherwise 1."""
    return 100 / range_of(runs, metric)[1] if is_accuracy(metric) else 1


def unit_of(metric: str, is_change: bool = False) -> str:
    """What follows a metric's label where it is shown `to_percent`."""
    if not is_accuracy(metric):
        return ""
    return " (points)" if is_change or metric == "error_gap" else " (%)"
