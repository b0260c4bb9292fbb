import pickle
from dataclasses import replace

import numpy as np
import pytest

import gemtheory as gt
from gemtheory.report import figures
from gemtheory.report.subjects import Subject
from gemtheory.rows import Rows


def some(count=6, size=8, seed=0, **design):
    rng = np.random.default_rng(seed)
    runs = gt.Runs.from_arrays(rng.gamma(4, 0.1, count), rng.gamma(2, 0.5, (count, size)), draw=range(count))
    return replace(runs, design=replace(runs.design, **design))


def holding(runs, **arrays):
    return replace(runs, arrays={**runs.arrays, **{name: Rows.holding(array) for name, array in arrays.items()}})


@pytest.mark.parametrize(
    "columns",
    [
        {"fold": [1, 2, 3] * 2, "repeat": [7, 7, 7, 9, 9, 9]},
        {"fold": list("abc") * 2, "seed": [7, 7, 7, 9, 9, 9]},
        {"fold": [1, 2, 3] * 2, "draw": [0, 0, 0, 1, 1, 1]},
        {"fold": [1, 2, 3] * 2, "draw": range(6)},
        {"fold": [1, 2, 3] * 2},
        {"folds": 3},
    ],
)
def test_each_fold_of_each_repeat_is_a_draw(columns):
    runs = gt.Runs.from_arrays(np.zeros(6), np.arange(6), None, **columns)
    assert runs.columns["draw"].tolist() == list(range(6))
    assert (runs.design.sampling, runs.design.folds, runs.design.shared_test) == ("resplit", 3, False)


def test_folds_may_differ_in_size():
    runs = gt.Runs.from_arrays([0, 0], [[1, 2, 3], [1, 3]], folds=2)
    assert runs.test_loss.tolist() == [2, 2] and runs.columns["test_loss_spread"].tolist() == [1, 2]


def test_runs_with_only_accuracies():
    accuracy = np.r_[np.linspace(0.7, 0.72, 8), np.linspace(0.8, 0.83, 8)]
    runs = gt.Runs.from_arrays(test_accuracy=accuracy, objective=["erm"] * 8 + ["new"] * 8, seed=[*range(8)] * 2)
    assert not runs.diverged.any() and "no train_loss or test_loss" in gt.decompose(runs["erm"]).gamma.reason
    assert [(c.metric, c.verdict) for c in gt.compare(runs).contrasts] == [("test_accuracy", "better")]
    text = str(gt.summarize(runs, full=True))
    assert "8 pairs" in text and "training sets" not in text and not figures.pictures_of(Subject("", runs))
    assert runs.scored_by("zero_one").test_loss == pytest.approx(1 - accuracy)


def test_curves_leave_out_runs_that_were_not_measured():
    curve = np.arange(12.0).reshape(4, 3)
    curve[:2, :2] = np.nan
    curves = {"epoch": [5, 10, 20], "train_loss": curve, "test_loss": 2 * curve}
    runs = gt.Runs.from_arrays(
        curve[:, -1], np.ones((4, 5)), objective=["erm", "erm", "new", "new"], draw=[0, 1] * 2, curves=curves
    )
    assert runs.at(10).objectives == ["new"] and runs.at(10).test_loss.tolist() == [14, 20]
    assert len(runs.curves()) == 8 and set(runs.curves()["status"]) == {"finished"}
    assert set(figures.pictures_of(Subject("", runs))) == {"terms", "curves", "proxy"}
    assert figures.panels([lambda ax: gt.plots.differences(runs, "gap", ax=ax)]).axes[0].lines[1].get_xdata() == [20]


def test_each_objective_keeps_its_own_arrays_columns_and_design():
    narrow, wide = np.ones((6, 1)), np.ones((6, 3))
    parts = {
        "narrow": holding(some(), features=narrow).with_columns(batch_size=np.full(6, 4)),
        "wide": holding(some(n=7), features=wide, probes=wide),
        "forest": some(),
    }
    joined = gt.Runs.concatenate(parts)
    for runs in (joined, pickle.loads(pickle.dumps(joined.in_memory())), joined.select(slice(None, None, -1))):
        assert set(runs.arrays) == set(runs["forest"].arrays) == {"test_losses"}
        assert [np.asarray(runs[name].arrays["features"]).shape[1] for name in ("narrow", "wide")] == [1, 3]
        assert runs["narrow"].columns["batch_size"].tolist() == [4] * 6 and "probes" in runs["wide"].arrays
        assert (runs.design.n, runs["wide"].design.n, runs["narrow"].design.n) == (None, 7, None)
    with pytest.raises(gt.InputError, match="differs in shape"):
        np.asarray(joined.select(slice(12)).arrays["features"])


def test_scored_by_takes_a_metric_for_the_loss():
    runs, other = some(metrics=("brier",)), some(seed=1)
    runs.train_loss[0] = np.nan
    scores = np.zeros((6, 1, 6))
    scores[:, 0, [0, 1, 5]] = np.c_[other.train_loss, other.test_loss, other.columns["test_loss_spread"]]
    scored = holding(runs, metric_scores=scores, metric_test_losses=other.test_losses[:, None]).scored_by("brier")
    assert scored.design.loss == "brier" and scored.diverged.tolist() == runs.diverged.tolist()
    assert gt.decompose(scored, m=3).gamma.value == gt.decompose(other.select(slice(1, None)), m=3).gamma.value


def test_bad_input_is_named():
    train, test = np.zeros(4), np.ones((4, 3))
    for call, message in [
        (lambda: gt.Runs.from_arrays(), "at least one of"),
        (lambda: gt.Runs.from_arrays(train, test, True, folds=4), "cannot go with"),
        (lambda: gt.Runs.from_arrays(train, test, test_share=20), "such as 0.2"),
        (lambda: gt.Runs.from_arrays(train, test, groups=[0, 1]), r"shape \(3,\)"),
        (lambda: gt.Runs.from_arrays(train, test, groups=["a", None, "b"]), "no group"),
        (lambda: gt.Runs.from_arrays(train, train, groups=[0, 1]), "need test_losses"),
        (lambda: gt.Runs.from_arrays(train, test, curves={"train_loss": test.T}), "runs by epochs"),
        (lambda: gt.Runs.concatenate({"a": some(loss="mse"), "b": some(loss="l1")}), "different losses"),
        (lambda: gt.Runs.concatenate([some(data="a"), some(data="b")]), "differ in their data"),
        (lambda: some().scored_by("brier"), "add it to the study's metrics"),
    ]:
        with pytest.raises(gt.InputError, match=message):
            call()
