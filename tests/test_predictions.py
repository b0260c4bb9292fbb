"""What is computed from outputs and labels: AUC, bias and variance, and the gap by class and example."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score

import gemtheory as gt
from gemtheory.analysis.bias_and_variance import bias_variance
from gemtheory.analysis.class_gaps import gap_by_class
from gemtheory.analysis.example_gaps import gap_by_example
from gemtheory.rows import Rows


def classifiers(count=12, size=60, classes=3, seed=0, shared=True, **options):
    """Logits that are noisy about an informative centre."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=size)
    logits = np.eye(classes)[labels] + rng.normal(size=(size, classes)) + rng.normal(size=(count, size, classes))
    losses = -special.log_softmax(logits, axis=2)[:, np.arange(size), labels]
    options = {"draw": range(count), "test_outputs": logits, "test_labels": labels} | options
    return gt.Runs.from_arrays(np.full(count, 0.2), losses, shared, **options), logits, labels


def test_auc_is_scikit_learns_with_delongs_error():
    _, logits, labels = classifiers(1, classes=2)
    scores = (logits[0, :, 1] - logits[0, :, 0]).round()  # with ties
    runs = gt.Runs.from_arrays(None, np.ones(40), True, test_outputs=np.tile(scores, (40, 1)), test_labels=labels)
    right = (np.sign(scores[labels == 1, None] - scores[labels == 0]) + 1) / 2
    delong = np.hypot(stats.sem(right.mean(0)), stats.sem(right.mean(1)))
    auc = gt.estimate(runs, "auc")
    assert auc.value == pytest.approx(roc_auc_score(labels, scores))
    assert auc.high - auc.value == pytest.approx(stats.t.ppf(0.975, 59) * delong, rel=0.02)


def test_each_runs_auc_is_its_own_with_ties_and_a_missing_class():
    from gemtheory.analysis.auc import with_auc

    rng = np.random.default_rng(0)
    scores, labels = rng.integers(0, 4, (5, 30)).astype(float), rng.integers(0, 2, (5, 30))
    labels[4] = 1
    runs = gt.Runs.from_arrays(None, scores, test_outputs=scores, test_labels=labels)
    areas = with_auc(runs).columns["auc"]
    assert areas[:4] == pytest.approx(list(map(roc_auc_score, labels[:4], scores[:4]))) and np.isnan(areas[4])


def test_a_difference_in_auc_covers_the_populations():
    rng, covered = np.random.default_rng(0), 0
    truth = stats.norm.cdf(1.5 / np.sqrt(2.5)) - stats.norm.cdf(1 / np.sqrt(2.5))
    for _ in range(150):
        labels = rng.integers(2, size=100)
        scores = np.repeat([1, 1.5], 8)[:, None] * labels + rng.normal(size=(2, 100)).repeat(8, 0)
        runs = gt.Runs.from_arrays(
            test_accuracy=np.ones(16),
            shared_test=True,
            objective=np.repeat(["erm", "new"], 8),
            draw=[*range(8)] * 2,
            test_outputs=scores + rng.normal(0, 0.5, (16, 100)),
            test_labels=labels,
        )
        covered += gt.difference(runs, "new", "auc").covers(truth)
    assert covered >= 0.9 * 150
    assert gt.compare(runs)["new", "auc"].difference == gt.difference(runs, "new", "auc")


@pytest.mark.parametrize(("loss", "theirs"), [("mse", "mse"), ("zero_one", "0-1_loss")])
def test_plug_in_terms_are_mlxtends(loss, theirs):
    from mlxtend.evaluate import bias_variance_decomp

    runs, logits, labels = classifiers()
    predictions = logits.argmax(2)
    if loss == "mse":
        predictions = logits[..., 0]
        runs = gt.Runs.from_arrays(None, np.ones(12), True, test_outputs=predictions, test_targets=labels)

    class Replay:
        remaining = iter(predictions)

        def fit(self, x, y):
            return self

        def predict(self, x):
            return next(self.remaining)

    x = np.zeros((60, 1))
    expected = bias_variance_decomp(Replay(), x, labels, x, labels, loss=theirs, num_rounds=12)
    result = bias_variance(runs, loss)
    assert [result.plug_in[name] for name in ("loss", "bias", "variance")] == pytest.approx(expected)
    assert result.loss.value == pytest.approx(result.bias.value + result.net_variance.value)
    if loss == "mse":
        assert result.variance.value == pytest.approx(predictions.var(axis=0, ddof=1).mean())


def test_least_squares_has_its_exact_bias_and_variance():
    oracle = gt.oracles.LeastSquares(n=30, m=50, p=5, sigma=2)
    results = [bias_variance(oracle.run(10, test_size=200, shared_test=True, root_seed=seed)) for seed in range(200)]
    for name, exact in [("bias", 4), ("variance", 4 * 5 / 24)]:  # it is unbiased, so only the noise is left in the bias
        estimates = [getattr(result, name) for result in results]
        assert np.mean([one.value for one in estimates]) == pytest.approx(exact, rel=0.04)
        assert np.mean([one.covers(exact) for one in estimates]) >= 0.9


def test_cross_entropys_variance_is_the_divergence_from_the_geometric_mean():
    runs, logits, _ = classifiers()
    log_p = special.log_softmax(logits, axis=2)
    divergence = special.rel_entr(special.softmax(log_p.mean(0), axis=1), np.exp(log_p)).sum(2).mean()
    result = bias_variance(runs)
    assert result.plug_in["variance"] == pytest.approx(divergence) and result.variance.value > divergence
    assert result.loss.value == pytest.approx(runs.test_loss.mean())
    two, logits, _ = classifiers(classes=2)
    one_logit = classifiers(classes=2, test_outputs=logits[..., 1] - logits[..., 0])[0]
    assert vars(bias_variance(one_logit).variance) == pytest.approx(vars(bias_variance(two).variance))


def test_resplits_use_the_draws_that_tested_each_row():
    rng = np.random.default_rng(0)
    targets, rows = rng.normal(size=30), np.array([rng.permutation(30)[:8] for _ in range(9)])
    outputs = rng.normal(size=rows.shape)
    options = {"test_outputs": outputs, "test_targets": targets[rows], "test_rows": rows + 100, "test_share": 0.25}
    runs = gt.Runs.from_arrays(np.zeros(9), (outputs - targets[rows]) ** 2, draw=range(9), **options)
    repeated = [outputs[rows == row] for row in range(30) if np.sum(rows == row) > 1]
    result = bias_variance(runs)
    assert result.variance.value == pytest.approx(np.mean([one.var(ddof=1) for one in repeated]))
    assert result.examples == len(repeated) < 30 and "4 times as large" in " ".join(result.setting.cautions)
    worst = gap_by_example(runs).examples[0]
    assert worst.loss.value == pytest.approx(runs.test_losses[rows == worst.row - 100].mean())


def test_the_gap_by_class_adds_up_and_each_class_stands_as_its_own_study():
    runs, _, labels = classifiers()
    rng = np.random.default_rng(1)
    means, counts = rng.random((12, 4)), rng.integers(1, 9, (12, 4))
    means[0, 2], counts[0, 2] = np.nan, 0
    arrays = {**runs.arrays, "class_train_losses": Rows.holding(means), "class_train_counts": Rows.holding(counts)}
    runs = replace(runs, arrays=arrays, design=replace(runs.design, classes=("a", "b", "c", "never tested")))
    runs = runs.with_columns(train_loss=np.nansum(means * counts, 1) / counts.sum(1))
    result = gap_by_class(runs)
    assert result.to_frame()["part_of_gap"].sum() == pytest.approx(gt.estimate(runs, "gap").value)
    alone = gt.Runs.from_arrays(means[1:, 2], runs.test_losses[1:, labels == 2], True)
    assert vars(result["c"].gap) == pytest.approx(vars(gt.estimate(alone, "gap")))
    assert result["never tested"].gap.reason in str(result) and json.dumps(result.to_dict(), allow_nan=False)


def test_a_mislabelled_example_carries_the_gap():
    losses = np.random.default_rng(0).normal(0.2, 0.01, (10, 100))
    losses[:, 37] += 9
    result = gap_by_example(gt.Runs.from_arrays(np.full(10, 0.19), losses, True), top=3)
    assert result.examples[0].row == 37 and result.examples[0].loss.covers(9.2)
    assert result.share_of_worst["1%"] == pytest.approx(0.9, abs=0.01) and "37" in str(result)
    assert result.to_frame()["share_of_gap"].sum() == pytest.approx(1)


def test_what_is_missing_is_named():
    runs = classifiers()[0]
    for call, message in [
        (lambda: gt.estimate(runs, "auc"), "two classes"),
        (lambda: bias_variance(runs, "mse"), "'cross_entropy' or 'zero_one'"),
        (lambda: bias_variance(runs.select([0])), "several predictions"),
        (lambda: bias_variance(classifiers(shared=False)[0]), "gt.data.Arrays with n_train"),
        (lambda: bias_variance(classifiers(test_outputs=None)[0]), "keep_outputs=True"),
        (lambda: classifiers(test_labels=np.full(60, 3)), "below the 3 classes"),
        (lambda: classifiers(test_labels=np.zeros(5)), "runs by examples"),
        (lambda: gap_by_class(runs), "each class's training loss"),
        (lambda: gap_by_example(gt.Runs.from_arrays([0], [1], True)), "only the mean"),
    ]:
        with pytest.raises(gt.InputError, match=message):
            call()
