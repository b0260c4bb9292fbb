"""The classical decomposition of the test loss into the bias and the variance of the predictions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax

from gemtheory.analysis.estimates import Estimate, Result
from gemtheory.analysis.example_gaps import CommonExamples
from gemtheory.analysis.independent_runs import IndependentRuns
from gemtheory.analysis.noise import noise
from gemtheory.analysis.overlap import Overlap
from gemtheory.analysis.setting import Setting
from gemtheory.analysis.uncertainty import TEST_SET, Uncertain, alpha_of, two_way_table
from gemtheory.errors import InputError, unknown
from gemtheory.runs import Runs
from gemtheory.tables import Table, number

LOSSES = {"mse": "squared error", "cross_entropy": "cross-entropy", "zero_one": "0-1 loss"}
LABELS = {
    "loss": "expected test loss",
    "bias": "bias, with the labels' noise",
    "variance": "variance",
    "net_variance": "net variance (loss − bias)",
}
ELEMENTS_READ_AT_ONCE = 1 << 24


@dataclass(frozen=True, repr=False)
class BiasVariance(Result):
    """loss = bias + net_variance. The net variance is the variance, except under the 0-1 loss.

    `plug_in` has the same terms with these runs taken for the whole population of runs, as mlxtend computes them.

    Attributes
    ----------
    loss_name
        The loss that was decomposed.
    examples
        The number of test examples.
    setting
        The objective, the runs and the confidence level that this rests on.
    """

    loss: Estimate
    bias: Estimate
    variance: Estimate
    net_variance: Estimate
    plug_in: dict[str, float]
    loss_name: str
    examples: int
    setting: Setting

    def table(self) -> Table:
        shown = [name for name in LABELS if name != "net_variance" or self.loss_name == "zero_one"]
        return Table(
            self.setting.titled(f"Bias and variance of the {LOSSES[self.loss_name]} for {self.setting.objective}"),
            ["quantity", "estimate", f"{100 * self.setting.level:g}% interval", "plug-in"],
            [[LABELS[name], *getattr(self, name).cells(), number(self.plug_in[name])] for name in shown],
            [*self.setting.notes(), *self.reasons()],
        )


def bias_variance(runs: Runs, loss: str | None = None, level: float = 0.95) -> BiasVariance:
    """Split one objective's test loss into the loss of its central prediction and the variance about that.

    The central prediction is the mean output for "mse", the normalised geometric mean of the probabilities for
    "cross_entropy", and the majority's class for "zero_one".

    Args:
        runs: With test outputs, on a shared test set or on resplits of a table in which rows were tested again.
        loss: One of those three; by default the runs' own.
        level: The confidence level.
    """
    alpha, sample = alpha_of(level), IndependentRuns(runs, population=False)
    predictions = Predictions(sample, _loss_name(sample.runs, loss))
    examples = predictions.examples
    totals, counts = predictions.totals()
    is_repeated = counts > 1
    if is_repeated.sum() < 2:
        raise InputError(
            "a variance needs several predictions for the same test rows, and no two finished draws share any; "
            "run more draws, or repeat the cross-validation"
        )

    # The jackknife over draws, for each example. It removes the 1/R by which the plug-in terms are off.
    plug_in = predictions.terms(totals / np.maximum(counts, 1)[:, None], np.arange(len(counts)))
    pseudo_values, tested = np.zeros((len(LABELS), sample.units, examples.ids.shape[1])), []
    for unit, (ids, summary) in enumerate(predictions.by_unit()):
        others = np.maximum(counts[ids] - 1, 1)
        without = predictions.terms((totals[ids] - summary) / others[:, None], ids)
        pseudo_values[:, unit] = plug_in[:, ids] + others * (plug_in[:, ids] - without)
        tested.append(ids)

    means = {}
    for name, values, of_examples in zip(LABELS, pseudo_values, plug_in, strict=True):
        means[name] = _mean(sample, examples, values, np.stack(tested), counts)
        if name.endswith("variance"):
            means[name] = replace(means[name], kind="term")
        if predictions.loss == "zero_one" and name in ("bias", "net_variance"):
            # A majority changes in jumps, which the jackknife cannot correct for.
            means[name] = replace(means[name], value=float(of_examples[is_repeated].mean()))
    ceiling = 1 if predictions.loss == "zero_one" else np.inf
    floors = dict.fromkeys(LABELS, 0) | {"net_variance": -1 if predictions.loss == "zero_one" else 0}
    setting = sample.setting(level)
    return BiasVariance(
        **{name: mean.estimate(alpha, sample.diverged, floors[name], ceiling) for name, mean in means.items()},
        plug_in=dict(zip(LABELS, plug_in[:, is_repeated].mean(axis=1).tolist(), strict=True)),
        loss_name=predictions.loss,
        examples=int(is_repeated.sum()),
        setting=replace(setting, cautions=(*_cautions(sample, counts), *setting.cautions)),
    )


class Predictions:
    """Each prediction as a summary whose mean over runs gives the central prediction, followed by its loss."""

    def __init__(self, sample: IndependentRuns, loss: str) -> None:
        runs = sample.runs
        self.sample, self.loss, self.examples = sample, loss, CommonExamples(sample)
        self.targets = self.examples.gathered("test_targets" if loss == "mse" else "test_labels")
        self.width = int(np.asarray(runs.arrays["test_outputs"].take(np.arange(1))).size)

    def by_unit(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each unit in turn, its examples' numbers [M] and the mean of its runs' summaries [M, K + 1]."""
        sample = self.sample
        step = max(1, ELEMENTS_READ_AT_ONCE // (self.width * int(sample.unit_sizes.max())))
        for first in range(0, sample.units, step):
            rows = np.flatnonzero((sample.unit >= first) & (sample.unit < first + step))
            outputs = np.asarray(sample.runs.arrays["test_outputs"].take(rows))
            for unit in range(first, min(first + step, sample.units)):
                own = sample.unit[rows] == unit
                ids = self.examples.ids[rows[own][0]]
                summaries = [self._summary(one.reshape(len(ids), -1).astype(float), ids) for one in outputs[own]]
                yield ids, np.mean(summaries, axis=0)

    def totals(self) -> tuple[np.ndarray, np.ndarray]:
        """For each example, the sum of the summaries of the units that tested it, and their number."""
        totals, counts = np.zeros((0, 0)), np.zeros(self.examples.count)
        for ids, summary in self.by_unit():
            totals = totals if totals.size else np.zeros((len(counts), summary.shape[1]))
            totals[ids] += summary
            counts[ids] += 1
        return totals, counts

    def terms(self, mean_summary: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """The terms of LABELS for each example, [4, M]."""
        centre, loss = mean_summary[:, :-1], mean_summary[:, -1]
        bias = self._loss_of(centre, ids)
        variance = 1 - centre.max(axis=1) if self.loss == "zero_one" else loss - bias
        return np.stack([loss, bias, variance, loss - bias])

    def _summary(self, outputs: np.ndarray, ids: np.ndarray) -> np.ndarray:
        if self.loss != "mse" and outputs.shape[1] == 1:  # one logit for two classes
            outputs = np.hstack([np.zeros_like(outputs), outputs])
        if self.loss == "zero_one":
            outputs = (outputs.argmax(axis=1)[:, None] == np.arange(outputs.shape[1])).astype(float)
        elif self.loss == "cross_entropy":
            outputs = np.maximum(log_softmax(outputs, axis=1), np.log(np.finfo(float).tiny))
        return np.column_stack([outputs, self._loss_of(outputs, ids)])

    def _loss_of(self, outputs: np.ndarray, ids: np.ndarray) -> np.ndarray:
        targets = self.targets[ids]
        if self.loss == "mse":
            return np.mean((outputs - targets.reshape(outputs.shape)) ** 2, axis=1)
        if self.loss == "zero_one":
            return (outputs.round(9).argmax(axis=1) != targets).astype(float)  # a tied vote goes to the first class
        return -log_softmax(outputs, axis=1)[np.arange(len(ids)), targets]


def _loss_name(runs: Runs, loss: str | None) -> str:
    if not len(runs):
        raise InputError("every run diverged, so there are no predictions to decompose")
    if "test_outputs" not in runs.arrays:
        raise InputError(
            "bias_variance needs the outputs on the test examples at the end of training, and these runs hold none; "
            "run the study with keep_outputs=True"
        )
    possible = ["mse"] if "test_targets" in runs.arrays else []
    if "test_labels" in runs.arrays:
        possible += ["cross_entropy", "zero_one"]
    if not possible:
        raise InputError("bias_variance needs a regression, or one class label for each example")
    name = (loss or runs.design.loss or possible[0]).replace("binary_", "")
    if name in possible:
        return name
    if loss is None or name in LOSSES:
        raise InputError(f"that loss has no decomposition for these runs; give loss={' or '.join(map(repr, possible))}")
    raise unknown("loss", loss, possible)


def _mean(
    sample: IndependentRuns, examples: CommonExamples, values: np.ndarray, ids: np.ndarray, counts: np.ndarray
) -> Uncertain:
    """The mean over examples of their mean over the units that tested them. `values` and `ids` are [units, M]."""
    if sample.shared_test:
        parts = noise(values, None if examples.groups is None else examples.groups[ids], shared=True)
        table = two_way_table(parts * np.sqrt(parts.shape[1] * (parts.shape[1] - 1)))
        return sample.over_draws(values.mean(axis=1)).on_shared_test_set(table)
    kept = counts > 1
    by_example = np.bincount(ids.ravel(), values.ravel()) / counts
    # A row's own mean has absorbed 1/count of each deviation's variance.
    weights = kept / np.sqrt(counts * np.maximum(counts - 1, 1)) / kept.sum()
    of_draws = sample.units * np.sum((values - by_example[ids]) * weights[ids], axis=1)
    (parts,) = noise(
        by_example[None, kept], None if examples.groups is None else examples.groups[None, kept], shared=True
    )
    mean = sample.over_draws(of_draws - of_draws.mean() + by_example[kept].mean())
    return mean + Uncertain(0.0, {TEST_SET: parts * np.sqrt(len(parts) * (len(parts) - 1))})


def _cautions(sample: IndependentRuns, counts: np.ndarray) -> list[str]:
    cautions = []
    share = 0 if sample.conditional else Overlap.of(sample.design).train_share
    if share >= 0.01:
        cautions.append(
            f"The variance is among training sets that each take {share:.0%} of the same examples. Among fresh ones it "
            f"could be up to about {1 / (1 - share):.3g} times as large, and the bias that much less."
        )
    if not sample.shared_test:
        repeated = counts[counts > 1]
        cautions.append(f"{len(repeated):,} rows were tested more than once, on average {repeated.mean():.3g} times.")
    return cautions
