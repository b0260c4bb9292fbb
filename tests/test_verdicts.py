from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

import gemtheory as gt
from gemtheory.report.figures import panels


def arms(**test_losses):
    """Paired runs, of which only the test losses are known."""
    parts = {name: gt.Runs.from_arrays(None, values, draw=range(len(values))) for name, values in test_losses.items()}
    return gt.Runs.concatenate(parts)


def contrast(change, count=40, noise=0.01, seed=0, **options):
    rng = np.random.default_rng(seed)
    old = rng.normal(1, 0.1, count)
    return gt.compare(arms(erm=old, new=old + change + rng.normal(0, noise, count)), **options)["new", "test_loss"]


def point(objectives=("erm",), change=0.0, size=30, seed=0, **design):
    """Runs as a store gives them. The draws matter far more than `change` does, so only pairing finds it."""
    rng = np.random.default_rng(seed)
    train, test = rng.gamma(4, 0.1, 12), rng.gamma(2, 0.5, (12, 1)) + rng.gamma(2, 0.5, size)
    runs = {
        name: gt.Runs.from_arrays(train, test + change * (index + 1), True, draw=range(12))
        for index, name in enumerate(objectives)
    }
    joined = gt.Runs.concatenate(runs)
    stated = {"loss": "mse", "data": "a", "test_set": "t", "root_seed": 0} | design
    return replace(joined, design=replace(joined.design, **stated))


@pytest.mark.parametrize(("change", "verdict"), [(-0.05, "better"), (0.05, "worse"), (0, "undecided")])
def test_verdicts(change, verdict):
    found = contrast(change)
    assert found.verdict == verdict and found.difference.covers(change)


def test_ties_widen_an_interval_only_where_the_arms_learned_the_same():
    accuracy, loss = np.linspace(0.8, 0.9, 10), np.linspace(0.4, 0.3, 10)
    gain = np.array([0.01, -0.01] * 2 + [0] * 6)

    def half_width(gain, change_in_loss):
        parts = {
            "erm": gt.Runs.from_arrays(None, loss, draw=range(10), test_accuracy=accuracy),
            "new": gt.Runs.from_arrays(None, loss + change_in_loss, draw=range(10), test_accuracy=accuracy + gain),
        }
        found = gt.difference(gt.Runs.concatenate(parts), "new", "test_accuracy")
        return (found.high - found.low) / 2

    students = stats.t.ppf(0.975, 9) * stats.sem(gain)
    assert half_width(gain, 0.001) == pytest.approx(students)
    assert half_width(gain, -gain) > 1.5 * students
    assert half_width(0, 0.001) > 0


def test_students_sleep_data():
    first = np.array([0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0])
    second = np.array([1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4])
    found = gt.compare(arms(erm=first, new=second))["new", "test_loss"]
    assert (found.verdict, found.wins, found.baseline_wins) == ("worse", 0, 0.9)
    assert found.p_value == pytest.approx(stats.ttest_rel(second, first).pvalue)


@pytest.mark.parametrize("count", [5, 10])
def test_power_is_close_to_the_paired_t_tests(count):
    ours = students = 0
    for change in np.random.default_rng(0).normal(3.4 / count**0.5, 1, (300, count)):
        ours += gt.difference(arms(erm=np.zeros(count), new=change), "new", "test_loss").low > 0
        students += stats.ttest_1samp(change, 0).pvalue < 0.05
    assert 0.85 * students <= ours <= students


def test_holm_is_over_the_arms_within_a_metric_and_p_agrees_with_the_interval():
    rng = np.random.default_rng(0)
    test = 1 + rng.normal(np.repeat([0, 0.01, 0.02], 20), 0.02)
    runs = gt.Runs.from_arrays(rng.random(60), test, objective=np.repeat(["erm", "a", "b"], 20), draw=[*range(20)] * 3)
    for _, rows in gt.compare(runs).to_frame().groupby("metric"):
        assert rows["p_holm"].tolist() == pytest.approx(multipletests(rows["p_value"], method="holm")[1])
    p = gt.compare(runs)["a", "test_loss"].p_value
    assert gt.difference(runs, "a", "test_loss", level=1 - p).low == pytest.approx(0, abs=1e-9)


def test_equivalence_needs_a_margin_that_holds_the_interval():
    limit = contrast(0.01).difference.high
    assert contrast(0, margin={"test_loss": 0.01}).verdict == "equivalent"
    assert contrast(0, margin={"test_loss": 0.001}).verdict == "undecided"
    assert contrast(0.01, margin={"test_loss": 0.99 * limit}).verdict == "worse"
    assert contrast(0.01, margin={"test_loss": 1.01 * limit}).reason.startswith("not zero, but within")
    for margin, message in [(0.01, "one metric"), ({"test_los": 1}, "did you mean"), ({"test_loss": 0}, "above 0")]:
        with pytest.raises(gt.InputError, match=message):
            contrast(0, margin=margin)


def test_the_draws_needed_give_the_stated_power():
    change = np.random.default_rng(0).normal(size=10)
    change = 0.4 + (change - change.mean()) / change.std(ddof=1)
    found = gt.compare(arms(erm=np.zeros(10), new=change))["new", "test_loss"]
    count = found.draws_needed
    assert stats.nct.sf(stats.t.ppf(0.975, count - 1), count - 1, 0.4 * count**0.5) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    ("change", "ours", "theirs", "verdict"),
    [
        (-0.1, 35, 0, "worse"),
        (-0.1, 40, 0, "worse"),
        (-0.1, 4, 0, "undecided"),
        (-0.1, 1, 0, "better"),
        (-0.1, 20, 20, "better"),
        (0.1, 4, 0, "worse"),
        (0.1, 0, 35, "better"),
        (0.1, 0, 4, "undecided"),
    ],
)
@pytest.mark.parametrize("paired", [True, False])
def test_divergence_is_part_of_the_verdict(change, ours, theirs, verdict, paired):
    old, new = np.random.default_rng(0).normal([[1], [1 + change]], 0.01, (2, 40))
    old[:theirs] = new[:ours] = np.nan
    draws = [*range(40)] * 2 if paired else None
    runs = gt.Runs.from_arrays(None, np.r_[old, new], objective=np.repeat(["erm", "new"], 40), draw=draws)
    (row,) = gt.compare(runs).to_frame().itertuples()
    assert (row.verdict, row.diverged, row.baseline_diverged) == (verdict, ours, theirs)
    assert f"diverged in {ours} of 40" in row.reason
    if paired and change < 0:
        assert (row.wins, row.baseline_wins) == ((40 - ours) / 40, (ours - theirs) / 40)


def test_points_with_one_objective_are_paired_if_their_data_and_root_seed_agree():
    points = {
        32: point(),
        64: point(change=0.05),
        "reseeded": point(change=0.05, root_seed=1),
        "larger": point(change=0.05, data="b"),
    }
    for runs in (points, gt.Runs.concatenate(points)):
        comparison = gt.compare(runs, baseline=32)
        verdicts = [comparison[name, "test_loss"].verdict for name in (64, "reseeded", "larger")]
        assert verdicts == ["worse", "undecided", "undecided"]
        assert "root seed" in comparison.pairing[1] and "data or sizes" in comparison.pairing[2]
        assert gt.difference(runs, 64, "test_loss", 32) == comparison[64, "test_loss"].difference


def test_points_with_several_objectives():
    points = {"w=1": point(("erm", "gem")), "w=2": point(("erm", "gem"), change=0.1)}

    def changes(baseline):
        rows = gt.compare(points, baseline).to_frame().query("metric == 'test_loss'")
        return {(row.objective, row.against): round(row.difference, 6) for row in rows.itertuples()}

    assert changes("w=1") == {("w=2/erm", "w=1/erm"): 0.1, ("w=2/gem", "w=1/gem"): 0.2}
    assert changes("erm") == {("w=1/gem", "w=1/erm"): 0, ("w=2/gem", "w=2/erm"): 0.1}
    assert changes("w=2/gem") == {
        ("w=1/erm", "w=2/gem"): -0.2,
        ("w=1/gem", "w=2/gem"): -0.2,
        ("w=2/erm", "w=2/gem"): -0.1,
    }
    assert gt.compare(points, "w=1")["w=2", "gem", "gap"].verdict == "worse"
    differences, terms = panels(
        [lambda ax: gt.plots.differences(points, "gap", "w=1", ax), lambda ax: gt.plots.terms(points, ax=ax)]
    ).axes
    assert [line.get_ydata()[0] for line in differences.lines] == pytest.approx([0, 0.1, 0.2])
    assert terms.get_legend_handles_labels()[1] == ["w=1/erm", "w=1/gem", "w=2/erm", "w=2/gem"]


def test_the_errors_of_different_test_sets_do_not_cancel():
    def width(**design):
        found = gt.difference({"a": point(), "b": point(data="b", **design)}, "b", "test_loss", "a")
        return found.high - found.low

    assert width(test_set="other") > 1.1 * width()
    small, large = point(), point(size=90, data="b", test_set="other")
    comparison = gt.compare({"small": small, "large": large}, "small")
    expected = gt.estimate(large, "gamma", m=30).value - gt.estimate(small, "gamma").value
    assert (
        comparison["large", "gamma"].difference.value == pytest.approx(expected) and "m = 30" in comparison.pairing[0]
    )


def test_draws_of_two_root_seeds_are_all_counted():
    both = gt.Runs.concatenate([point(("erm", "gem"), 0.1, seed=seed, root_seed=seed) for seed in (0, 1)])
    assert gt.decompose(both["erm"]).setting.draws == 24 and "24 pairs" in str(gt.compare(both))


def test_what_cannot_be_compared_is_named():
    for points, baseline, message in [
        ({"a": point(), "b": point(loss="l1")}, "a", "different losses"),
        ({"a": point(), "b": point()}, "erm", "name one as the baseline"),
        ({"erm": point(("erm", "gem")), "b": point(("erm", "gem"))}, "erm", "the point or the objective"),
        ({"width=1": point(), "width=2": point()}, "with=1", "did you mean 'width=1'"),
        ([point()], "erm", "expected Runs"),
    ]:
        with pytest.raises(gt.InputError, match=message):
            gt.compare(points, baseline)
