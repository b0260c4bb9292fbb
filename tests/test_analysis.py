import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import gemtheory as gt
from gemtheory.analysis.independent_runs import IndependentRuns
from gemtheory.analysis.metrics import measured_mean
from gemtheory.intervals import bonett_interval, mean_interval
from gemtheory.oracles import EXAMPLES
from gemtheory.report import findings


def losses(runs=40, size=30, seed=0):
    rng = np.random.default_rng(seed)
    return rng.gamma(4, 0.1, runs), rng.gamma(2, 0.5, (runs, size))


def paired(difference, count=60, noise=0.01):
    train, test = losses(count)
    other = test + difference + np.random.default_rng(1).normal(0, noise, (count, 1))
    return gt.Runs.concatenate({"erm": gt.Runs.from_arrays(train, test), "gem": gt.Runs.from_arrays(train, other)})


def test_mean_interval_is_the_hull_of_student_and_hall():
    values = np.random.default_rng(0).lognormal(size=25)
    t, c = stats.t.ppf(0.975, 24), stats.skew(values) / 5
    hall = 3 / c * (np.cbrt(1 + c * (-t - c / 6)) - 1)
    assert mean_interval(values) == pytest.approx(values.mean() - stats.sem(values) * np.array([t, hall]))


def test_bonett_interval():
    values, z = np.random.default_rng(0).gamma(3, size=29), stats.norm.ppf(0.975)
    kurtosis = 29 * np.sum((values - stats.trim_mean(values, 0.1)) ** 4) / np.sum((values - values.mean()) ** 2) ** 2
    k = 29 / (29 - z)
    expected = k * values.var(ddof=1) * np.exp(np.array([-z, z]) * k * np.sqrt((kurtosis - 26 / 29) / 28))
    assert bonett_interval(values) == pytest.approx(expected)


@pytest.mark.parametrize("m", [None, 5, 1000])
def test_estimates_are_the_formulas(m):
    train, test = losses()
    mean, spread, size = test.mean(1), test.var(1, ddof=1), m or 30
    result, g = gt.decompose(gt.Runs.from_arrays(train, test), m), (train - mean) ** 2 + spread * (1 / size - 1 / 30)
    assert [result.gamma.value, result.gamma.low, result.gamma.high] == pytest.approx([g.mean(), *mean_interval(g)])
    assert result.test_variance.value == pytest.approx(spread.mean() / size)
    assert result.var_train_loss.value == pytest.approx(train.var(ddof=1))
    assert result.proxy.value == pytest.approx(np.mean(mean**2 + spread * (1 / size - 1 / 30)))
    assert result.proxy_error.value == pytest.approx(result.proxy.value - result.gamma.value)
    assert not hasattr(result.train_variance, "value") and result.m == size


@pytest.mark.parametrize(("count", "size", "tolerance"), [(6, 40, 1e-9), (60, 4000, 0.01)])
def test_a_shared_test_set_has_the_two_way_variance(count, size, tolerance):
    rng = np.random.default_rng(0)
    test = 50 + rng.normal(size=(count, size)) + rng.normal(0, 0.4, size) + rng.normal(0, 0.01, (count, 1))
    residuals = test - test.mean(0) - test.mean(1, keepdims=True) + test.mean()
    interaction = np.sum(residuals**2) / ((count - 1) * (size - 1)) / test.size
    of_runs, of_examples = stats.sem(test.mean(1)) ** 2, stats.sem(test.mean(0)) ** 2
    variance = of_runs + of_examples - interaction
    mean = measured_mean(IndependentRuns(gt.Runs.from_arrays(np.zeros(count), test, True)), "test_loss")
    assert sum(mean.variances.values()) == pytest.approx(variance, rel=tolerance)
    satterthwaite = variance**2 / (of_runs**2 / (count - 1) + of_examples**2 / (size - 1))
    assert mean.degrees_of_freedom == pytest.approx(satterthwaite, rel=2 * tolerance)


def test_limits_keep_to_the_range_and_a_negative_square_is_explained():
    skewed = np.array([40, 5, 12, 20, 2, 6, 90, 3, 1000, 350])
    runs = gt.Runs.from_arrays(np.zeros(10), skewed, test_accuracy=1 - skewed / 1000)
    assert gt.estimate(runs, "test_loss").low == 0 and gt.estimate(runs, "test_accuracy").high == 1
    assert gt.estimate(gt.Runs.from_arrays(np.zeros(10), skewed - 3), "test_loss").low < 0  # such as a log-density
    test = losses()[1]
    result = gt.decompose(gt.Runs.from_arrays(test.mean(1), test))
    assert result.squared_gap.value < 0 == result.squared_gap.low < result.squared_gap.high
    assert "estimated below zero" in str(result)


def test_seeds_of_one_draw_count_as_one():
    train, test = losses(12)
    nested = gt.decompose(gt.Runs.from_arrays(train.repeat(5), test.repeat(5, 0), draw=np.arange(12).repeat(5)))
    alone = gt.decompose(gt.Runs.from_arrays(train, test))
    for name in ("gamma", "var_train_loss"):
        assert vars(getattr(nested, name)) == pytest.approx(vars(getattr(alone, name)))


def test_nested_variance_is_the_anova_estimate():
    train = np.random.default_rng(0).normal(size=(8, 1)) + np.random.default_rng(1).normal(size=(8, 4))
    runs = gt.Runs.from_arrays(train.ravel(), np.zeros(32), draw=np.arange(8).repeat(4), seed=np.tile(range(4), 8))
    between, within = 4 * train.mean(1).var(ddof=1), train.var(1, ddof=1).mean()
    assert gt.decompose(runs).var_train_loss.value == pytest.approx(between / 4 + 0.75 * within)
    split = gt.split_variance(runs)
    assert [split.data.value, split.seed.value] == pytest.approx([(between - within) / 4, within])


def test_one_training_set_is_labelled_conditional():
    train, test = losses()
    for options in ({"fixed_train": True}, {"draw": np.zeros(40)}):
        runs = gt.Runs.from_arrays(train, test, **options)
        result = gt.decompose(runs)
        assert "given one training set" in str(result)
        assert result.train_variance.high > result.var_train_loss.high  # V bounds nothing here
        assert gt.check_proposition(runs).verdict.startswith("inconclusive")


@pytest.mark.parametrize("count", [1, 2, 3])
def test_few_runs_give_what_they_can_and_say_why(count):
    result = gt.decompose(gt.Runs.from_arrays(*losses(count)))
    assert result.gamma.value > 0 and (result.gamma.low is None) == (count == 1)
    assert (result.var_train_loss.value is None) == (count == 1) and result.var_train_loss.low is None
    assert result.var_train_loss.reason in str(result) and "nan" not in str(result).lower().split()


def test_constant_losses():
    result = gt.decompose(gt.Runs.from_arrays(np.full(50, 0.1), np.full((50, 4), 0.35)))
    assert [result.gamma.low, result.gamma.high] == pytest.approx([0.0625, 0.0625])
    assert result.var_train_loss.high == 0 and "same losses" in str(result)


def test_diverged_runs_are_counted_and_left_out():
    train, test = losses()
    expected = gt.decompose(gt.Runs.from_arrays(train[3:], test[3:])).gamma
    train[0], test[1, 4], test[2, 0] = np.nan, np.inf, 1e200
    result = gt.decompose(gt.Runs.from_arrays(train, test))
    assert (result.gamma.value, result.gamma.diverged) == (expected.value, 3) and "3 of 40 runs diverged" in str(result)
    assert gt.decompose(gt.Runs.from_arrays(train[:3], test[:3])).gamma.reason == "every run diverged"


@given(st.data(), st.integers(1, 7), st.integers(1, 3), st.booleans())
def test_no_result_holds_a_nan(data, draws, seeds, shared):
    values = st.sampled_from([0.0, 1.0, 1.0, 0.5, 2.0, 1e-30, 1e30, np.nan, np.inf]) | st.floats(0, 10)
    count = 2 * draws * seeds
    train, test = (data.draw(arrays(float, shape, elements=values)) for shape in (count, (count, 3)))
    objective, draw, seed = np.indices((2, draws, seeds)).reshape(3, -1)
    runs = gt.Runs.from_arrays(train, test, shared, objective=objective, draw=draw, seed=seed)
    json.dumps(
        [findings.as_json(runs), gt.audit_proxy(runs["0"]).to_dict(), gt.check_proposition(runs["0"]).to_dict()],
        allow_nan=False,
    )
    assert not any(
        "nan" in cell.split()
        for table in gt.summarize(runs, full=True).every_table()
        for row in table.rows
        for cell in row
    )


@given(st.floats(1e-3, 1e3), st.integers(0, 99))
def test_results_scale_with_the_loss_and_ignore_the_order_of_runs(scale, seed):
    train, test = losses(12, 8, seed)
    order = np.random.default_rng(seed).permutation(12)
    a, b = (
        gt.decompose(gt.Runs.from_arrays(train, test, True)),
        gt.decompose(gt.Runs.from_arrays(scale * train[order], scale * test[order], True)),
    )
    for name in ("gamma", "var_train_loss", "proxy_error", "squared_bias"):
        assert getattr(b, name).high == pytest.approx(scale**2 * getattr(a, name).high)


def test_analysis_does_not_copy_the_losses():
    runs = gt.Runs.from_arrays(np.zeros(2000), np.ones((2000, 5000), np.float32), shared_test=True)
    tracemalloc.start()
    gt.decompose(runs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 5000 * 4 / 3


def test_pairs_are_matched_by_draw_not_by_row():
    runs = paired(0.02)
    shuffled = runs.select(np.random.default_rng(0).permutation(len(runs)))
    assert vars(gt.compare(shuffled)["gem", "gamma"].difference) == pytest.approx(
        vars(gt.compare(runs)["gem", "gamma"].difference)
    )
    unpaired = gt.Runs.from_arrays(runs.train_loss, runs.test_losses, objective=runs.columns["objective"])
    assert "not paired" in str(gt.compare(unpaired)) and gt.compare(unpaired)["gem", "gamma"].difference.covers(0)


def test_a_diverged_run_takes_its_partner_out():
    runs = paired(0.05)
    runs.train_loss[-1] = np.nan
    comparison = gt.compare(runs)
    assert "59 pairs" in str(comparison) and comparison["gem", "gamma"].difference.diverged == 1


def test_proxy_audit_on_an_oracle_where_small_variance_does_not_save_it():
    oracle = EXAMPLES["O2"]
    exact, audit = oracle.exact(), gt.audit_proxy(oracle.run(4000), level=0.999)
    assert audit.relative_error.covers(exact.proxy / exact.gamma - 1) and audit.relative_error.low > 0.5
    assert audit.cross_term.covers(exact.gamma - exact.proxy - exact.train_variance)
    assert audit.training_proxy.high < audit.proxy.low


def test_planned_draws_give_the_wanted_precision_and_power():
    oracle = EXAMPLES["G2"]
    need = gt.plan(oracle.run(5000), precision=0.1).needs[0]
    values = [gt.estimate(oracle.run(need.draws, root_seed=seed), "gamma").value for seed in range(1, 300)]
    assert 1.96 * np.std(values) / oracle.exact().gamma == pytest.approx(0.1, rel=0.15)
    detect = gt.plan(paired(0, count=4000, noise=0.1), effect=0.02, metric="test_loss").needs[-1]
    assert detect.draws == pytest.approx(7.85 * (0.1 / 0.02) ** 2, rel=0.1)


def test_plan_says_when_only_test_data_helps():
    oracle = EXAMPLES["O2"]
    small, large = (gt.plan(oracle.run(100, test_size=size, shared_test=True), m=20).needs[0] for size in (100, 20_000))
    assert small.draws is None and small.test_size > 100 and small.advice.startswith("more test data")
    assert large.advice == "more runs"


def test_users_text_stays_text():
    table = gt.decompose(gt.Runs.from_arrays(*losses(), objective="<script>|$x_1$")).table()
    assert "<script>" not in table.html() and r"\<script>\|\$x_1\$" in table.markdown()


def test_bad_input_is_named():
    train, test = losses()
    for call, message in [
        (lambda: gt.Runs.from_arrays(train, test.T), "shape"),
        (lambda: gt.decompose(paired(0)), "pick one"),
        (lambda: gt.decompose(gt.Runs.from_arrays(train, test), m=0), "whole number"),
        (lambda: gt.decompose(gt.Runs.from_arrays(train, test), level=95), "such as 0.95"),
        (lambda: gt.compare(paired(0), baseline="ERM"), "did you mean 'erm'"),
        (lambda: gt.Runs.from_arrays(train, test, draw=np.zeros(40), seed=np.zeros(40)), "more than once"),
    ]:
        with pytest.raises(gt.InputError, match=message):
            call()
