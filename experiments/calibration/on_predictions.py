"""AUC, and the bias and variance of a linear classifier's predictions, on a shared test set."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from scipy.stats import mannwhitneyu

import gemtheory as gt
from experiments.calibration.observations import Observation
from experiments.calibration.on_tables import sample
from experiments.calibration.tally import tally
from gemtheory.analysis.bias_and_variance import bias_variance

TRAIN, TEST, STUDIES = 40, 300, 600
LOSSES, TERMS = ("mse", "cross_entropy", "zero_one"), ("bias", "variance")


def logits_and_labels(rng: np.random.Generator, draws: int, test_size: int) -> tuple[np.ndarray, np.ndarray]:
    train, test = sample(rng, draws, TRAIN, 1)[:, :, 0], sample(rng, 1, test_size, 1)[0, :, 0]
    x = train[..., :-1]
    weights = np.linalg.solve(x.mT @ x, x.mT @ np.sign(train[..., -1:]))[..., 0]
    return 3 * weights @ test[:, :-1].T, (test[:, -1] > 0).astype(int)


@cache
def true_values() -> dict[str, float]:
    """From the definitions, on 100 studies of 1,000 fits and 4,000 test examples."""
    rng, found = np.random.default_rng(0), []
    for _ in range(100):
        logits, labels = logits_and_labels(rng, 1000, 4000)
        signs, centre, votes = 2 * labels - 1, logits.mean(axis=0), (logits > 0).mean(axis=0)
        bias = np.logaddexp(0, -signs * centre).mean()
        ranked_right = mannwhitneyu(logits[:50, labels == 1], logits[:50, labels == 0], axis=1).statistic
        found.append(
            {
                "bias, mse": np.mean((centre - signs) ** 2),
                "variance, mse": logits.var(axis=0).mean(),
                "bias, cross_entropy": bias,
                "variance, cross_entropy": np.logaddexp(0, -signs * logits).mean() - bias,
                "bias, zero_one": np.mean((votes > 0.5) != labels),
                "variance, zero_one": np.minimum(votes, 1 - votes).mean(),
                "AUC": ranked_right.mean() / labels.sum() / (1 - labels).sum(),
            }
        )
    return {name: np.mean([one[name] for one in found]) for name in found[0]}


def studies(draws: int) -> Iterator[Observation]:
    rng, truth = np.random.default_rng(draws), true_values()
    for _ in range(STUDIES):
        logits, labels = logits_and_labels(rng, draws, TEST)
        predictions = {"test_outputs": logits, "test_labels": labels, "test_targets": 2 * labels - 1}
        runs = gt.Runs.from_arrays(None, (logits > 0) != labels, True, draw=range(draws), **predictions)
        yield Observation("AUC", gt.estimate(runs, "auc"), truth["AUC"])
        for loss in LOSSES:
            result = bias_variance(runs, loss)
            for term in TERMS:
                yield Observation(f"{term}, {loss}", getattr(result, term), truth[f"{term}, {loss}"])


def measure(draws: int) -> list[dict[str, Any]]:
    return list(tally(studies(draws), design="predictions", learner="linear classifier", draws=draws))


def cells() -> list[tuple[Any, ...]]:
    return [(measure, draws) for draws in (10, 30)]
