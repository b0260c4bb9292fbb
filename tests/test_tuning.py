import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_same_runs, blobs, run, study
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss, roc_auc_score
from sklearn.tree import DecisionTreeRegressor

import gemtheory as gt
from gemtheory.tuning import search

STRENGTHS = [1e-3, 0.03, 1.0, 1000.0]


def tune(study, grids, store="results", **options):
    return search.tune(study, grids, store, 1, **{"draws": 2, "progress": False, "device": "cpu", **options})


def logistic(data):
    return gt.Study("logistic", data, LogisticRegression(), draws=2)


def noisy_table(rows=80):
    x, y, *_ = blobs(rows, 0, classes=2)
    return pd.DataFrame(x).add_prefix("x").assign(y=y, patient=np.arange(rows) // 2)


@pytest.mark.parametrize(
    ("by", "score", "best"),
    [
        ("loss", log_loss, np.argmin),
        ("brier", brier_score_loss, np.argmin),
        ("auc", roc_auc_score, np.argmax),
        ("accuracy", lambda y, p: accuracy_score(y, p > 0.5), np.argmax),
    ],
)
def test_scores_and_winner_are_those_of_a_plain_search(by, score, best):
    x, y, u, v = blobs(200, 10, classes=2, features=6)
    x[:, 2:] = np.random.default_rng(1).normal(scale=5, size=(200, 4))
    data = gt.data.Arrays(x, y, u, v, validation=150)
    train, validation = data.open().draw(0, 0).train.rows, data.open().validation(0, 0).rows
    fits = [LogisticRegression(C=C).fit(x[train], y[train]) for C in STRENGTHS]
    expected = [score(y[validation], fit.predict_proba(x[validation])[:, 1]) for fit in fits]
    tuned = tune(logistic(data), {"erm": {"C": np.array(STRENGTHS)}}, by=by)
    np.testing.assert_allclose(tuned.tuning.to_frame()[f"validation_{by}"], expected, rtol=1e-6)
    assert isinstance(tuned, gt.Study) and STRENGTHS[best(expected)] == tuned.arms["erm"].model.C


@pytest.mark.parametrize("sizes", [{}, {"n_train": 40, "validation": 30}])
def test_scrambling_the_test_set_changes_no_score_and_no_choice(sizes):
    x, y, u, v = blobs(100, 40)
    arms = {"gem": gt.GEM(), "linear": gt.Method(model=LogisticRegression())}
    grids = {"gem": {"lr": [0.001, 0.1], "lam": [0.0, 0.5]}, "linear": {"C": STRENGTHS}}
    frames = []
    for store, test in (("a", (u, v)), ("b", (-u, np.random.default_rng(0).permutation(v)))):
        mine = study(data=gt.data.Arrays(x, y, *test, **sizes), model=gt.models.factory("linear"), objectives=arms)
        tuned = tune(mine, grids, store)
        frames.append(tuned.tuning.to_frame())
        assert tuned.data is mine.data
    pd.testing.assert_frame_equal(*frames, check_exact=True)
    assert frames[0]["validation_loss"].is_unique


@pytest.mark.parametrize("options", [{}, {"folds": 4, "validation": 10}, {"groups": "patient"}])
def test_the_rows_that_a_table_is_tuned_by_are_never_tested_on(options):
    frame = noisy_table() if "groups" in options else noisy_table().drop(columns="patient")
    tuned = tune(logistic(gt.data.Table(frame, "y", **options)), {"erm": {"C": [0.1, 1]}})
    (trials,) = gt.load_sweep("results/tuning", "logistic tuning").values()
    scored = set(np.asarray(trials.arrays["test_rows"]).ravel())
    tested = set(np.asarray(run(replace(tuned, draws=40)).arrays["test_rows"]).ravel())
    assert len(scored) == options.get("validation", 16) and tested == set(range(80)) - scored
    assert ("were set aside" in str(tuned.tuning)) == ("validation" not in options)


def test_trials_have_draws_of_their_own_and_stay_out_of_the_results():
    mine = study(data=gt.data.Spirals(40, 30, validation=30))
    runs = run(tune(mine, {"erm": {"lr": [0.02]}}), "results")
    (trials,) = gt.load_sweep("results/tuning", "small tuning").values()
    assert not set(trials.train_loss) & set(runs.train_loss)
    assert_same_runs(gt.load("results"), run(mine))


def test_a_second_search_trains_only_what_is_new():
    def files():
        return {path: path.stat().st_mtime_ns for path in Path("results").rglob("*.npz")}

    first, stored = tune(study(), {"erm": {"lr": [0.01, 0.1]}}), files()
    assert str(tune(study(), {"erm": {"lr": np.array([0.01, 0.1])}}).tuning) == str(first.tuning) and files() == stored
    tune(study(), {"erm": {"lr": [0.001, 0.01, 0.1]}})
    assert stored.items() < files().items() and len(files()) == 3 * len(stored) / 2


def test_a_grid_reaches_the_objective_the_recipe_the_model_and_a_users_loop():
    def descend(model, run, rate=0.0):
        optimizer = torch.optim.SGD(model.parameters(), rate)
        for batches in run.epochs():
            for x, y in batches:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(x), y).backward()
                optimizer.step()

    data, arms = gt.data.Arrays(*blobs(100)), {"gem": gt.GEM(), "own": gt.Method(fit=descend), "erm": gt.ERM()}
    mine = study(data=data, model=gt.models.factory("mlp"), objectives=arms, curve_epochs=(1, 3))
    grids = {
        "gem": [{"lr": [0.0]}, {"beta": [0.5], "model.width": [6], "epochs": [2], "optimizer": [torch.optim.RMSprop]}],
        "own": {"rate": [0.0, 0.1]},
    }
    by_hand = {
        "gem": gt.Method(gt.GEM(beta=0.5), model=gt.models.factory("mlp", width=6), epochs=2, optimizer="rmsprop"),
        "erm": gt.ERM(),
    }
    tuned = tune(mine, grids)
    assert tuned.tuning.chosen["own"] == {"rate": 0.1} and tuned.tuning.budgets == {"gem": 2, "own": 2, "erm": 0}
    ours, expected = run(tuned), run(replace(mine, objectives=by_hand))
    for arm in by_hand:
        assert_same_runs(ours[arm], expected[arm])


def test_early_stopping_can_be_tuned_on_data_that_had_no_validation_sample():
    tuned = tune(study(curve_epochs=(3,)), {"erm": {"early_stopping": [1], "epochs": [2]}})
    assert run(tuned).design.epochs == (2,)


def test_the_table_gives_budgets_edges_and_settings_without_effect(capsys):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 1))
    arms = {name: gt.Method(model=Ridge()) for name in ("low", "untuned")}
    arms["tree"] = gt.Method(model=DecisionTreeRegressor())
    mine = gt.Study("line", gt.data.Arrays(x[:100], x[:100, 0], x[100:], x[100:, 0]), objectives=arms)
    grids = {
        "low": {"alpha": [1, 10, 100], "copy_X": [True, False]},
        "tree": {"max_depth": [1, 2]},
    }
    tune(mine, grids)
    said = " ".join(capsys.readouterr().out.split())
    assert "low: alpha=1 lies on the edge of its grid; a smaller" in said and "copy_X made no difference" in said
    assert "tree: max_depth=2 lies on the edge of its grid; a larger" in said
    assert "Budget of low: 6 candidates, 12 runs" in said and "Budget of untuned: none" in said
    assert "budgets differ" in said


def test_a_winner_inside_its_grid_gets_no_remark_and_a_diverged_candidate_loses():
    x, y, u, v = blobs(100)
    data = gt.data.Arrays(x, y + 0.5, u, v + 0.5)
    mine = study(data=data, model=gt.models.factory("linear"), recipe=gt.Recipe(optimizer="sgd", batch_size=8))
    tuning = tune(mine, {"erm": {"lr": [1000, 0.01, 0]}}).tuning
    assert tuning.chosen == {"erm": {"lr": 0.01}} and "diverged in 2 draws" in str(tuning)
    assert "edge" not in str(tuning) and "budgets differ" not in str(tuning)
    with pytest.raises(gt.InputError, match="every candidate of 'erm' diverged"):
        tune(mine, {"erm": {"lr": [1000]}})


def test_a_long_grid_is_trained_in_portions(monkeypatch):
    mine, grids = logistic(gt.data.Arrays(*blobs())), {"erm": {"C": STRENGTHS}}
    whole = tune(mine, grids).tuning.to_frame()
    monkeypatch.setattr(search, "CANDIDATES_AT_A_TIME", 3)
    pd.testing.assert_frame_equal(tune(mine, grids, "other").tuning.to_frame(), whole)


@pytest.mark.parametrize(
    ("grids", "options", "message"),
    [
        ({}, {}, "at least one arm"),
        ({"lr": [0.1]}, {}, "unknown arm 'lr'"),
        ({"erm": [0.1]}, {}, "must name settings"),
        ({"erm": {"lr": 0.1}}, {}, "list of values for lr"),
        ({"erm": {"optimizer": "sgd"}}, {}, "list of values"),
        ({"erm": {"lr": []}}, {}, "list of values"),
        ({"erm": {"epoch": [1]}}, {}, "did you mean 'epochs'"),
        ({"erm": {"lr": [0.1, -1]}}, {}, "'erm', at lr=-1"),
        ({"erm": {"model.width": [4], "model.inputs": [2, 3]}}, {}, "model.inputs=3"),
        ({"erm": {"lr": range(10**6), "epochs": range(10**6)}}, {}, "the limit is 10,000"),
        ({"erm": {"lr": [0.1]}}, {"by": "acuracy"}, "did you mean 'accuracy'"),
        ({"erm": {"lr": [0.1]}}, {"by": "calibrated"}, "temperature"),
        ({"erm": {"lr": [0.1]}}, {"draws": 0}, "draws"),
        ({"erm": {"lr": [0.1]}}, {"part": (1, 2)}, "unknown option"),
    ],
)
def test_a_bad_search_is_refused_before_training(grids, options, message):
    with pytest.raises(gt.InputError, match=message):
        tune(study(), grids, **options)
    assert not list(Path().rglob("*.npz"))


def test_a_score_that_the_task_lacks_is_refused():
    with pytest.raises(gt.InputError, match="two classes"):
        tune(logistic(gt.data.Arrays(*blobs())), {"erm": {"C": [1]}}, by="auc")
    with pytest.raises(gt.InputError, match="needs classes"):
        tune(gt.Study("ridge", gt.data.Arrays(*blobs()), Ridge()), {"erm": {"alpha": [1]}}, by="accuracy")


FILE = """draws = 3
data = { name = "table", path = "table.csv", target = "y", groups = "patient" }
model = "sklearn.linear_model:LogisticRegression"
[tune]
draws = 2
by = "brier"
erm = [{ C = [1e-6, 1e-3] }, { C = [0.5], fit_intercept = [false] }]
"""


def test_the_commands_tune_a_file_as_python_does(cli):
    noisy_table().to_csv("table.csv", index=False)
    Path("logistic.toml").write_text(FILE)
    grids = {"erm": [{"C": [1e-6, 1e-3]}, {"C": [0.5], "fit_intercept": [False]}]}
    expected = tune(
        replace(logistic(gt.data.Table("table.csv", "y", groups="patient")), draws=3), grids, "a", by="brier"
    )
    status, output, _ = cli("tune", "logistic.toml", "--jobs", 1)
    assert status == 0 and str(expected.tuning).split("* Budget")[0] in output
    assert output.endswith("gemtheory run logistic.toml --store results\n")
    status, _, errors = cli("run", "logistic.toml", "--jobs", 1)
    assert status == 0 and "6 runs, 0 to train" in errors
    assert_same_runs(gt.load("results"), run(expected))
    pd.testing.assert_frame_equal(tune("logistic.toml", None).tuning.to_frame(), expected.tuning.to_frame())
    with pytest.warns(UserWarning, match="not tuned"):
        gt.read_study("logistic.toml")


def test_the_command_that_tune_prints_trains_the_winner_of_a_grid_option(cli):
    noisy_table().to_csv("table.csv", index=False)
    Path("logistic.toml").write_text(FILE.partition("[tune]")[0])
    assert "has no grid" in cli("tune", "logistic.toml")[2]
    grids = ["--grid", "erm.C=1e-6,0.5", "--grid", "erm.solver=liblinear"]
    output = cli("tune", "logistic.toml", *grids, "--draws", 2, "--jobs", 1)[1]
    assert cli(*shlex.split(output.partition("winners: gemtheory ")[2]), "--jobs", 1)[0] == 0
    data = gt.data.Table("table.csv", "y", groups="patient", validation=0.2)
    winner = gt.Study("logistic", data, LogisticRegression(C=0.5, solver="liblinear"), draws=3)
    assert_same_runs(gt.load("results"), run(winner))


def test_each_point_of_a_sweep_has_its_own_winner():
    frame = noisy_table().drop(columns="patient")
    frames = {"signal": frame, "noise": frame.assign(y=np.random.default_rng(0).permutation(frame["y"]))}
    points = {name: {"data.frame": one} for name, one in frames.items()}
    tuned = tune(gt.Sweep(logistic(gt.data.Table(frame, "y")), points=points), {"erm": {"C": [1e-4, 10]}})
    assert [one.tuning.chosen["erm"]["C"] for one in tuned.studies.values()] == [10, 1e-4]
    assert list(run(tuned, "results")) == list(gt.load_sweep("results", "logistic")) == ["signal", "noise"]
    with pytest.raises(gt.InputError, match="the sweep sets recipe.lr"):
        tune(gt.Sweep(study(), {"recipe.lr": [0.1]}), {"erm": {"lr": [0.2]}})
