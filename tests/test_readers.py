import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gemtheory as gt

ROWS = [("0.25", "0.75"), ("0.5", "1.5"), ("0.125", "1.25"), ("1e-3", "2")]


def read(text, **options):
    Path("runs.csv").write_text(text, encoding="utf-8", newline="")
    return gt.read_runs("runs.csv", **options)


@given(
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", "."), (",", ",")]),
    st.sampled_from([("train_loss", "test_loss"), ("Train Loss", "TEST_LOSS "), ("train/loss", "metrics.test_loss")]),
    st.sampled_from(["", "My runs, May; 2026\n\n", "sep=;\n"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.lists(st.booleans(), min_size=4, max_size=4),
)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(marks, names, title, newline, flags):
    (delimiter, decimal), (byte_order_mark, quoted, blanks, extras) = marks, flags
    lines = []
    for index, row in enumerate([names, *ROWS]):
        cells = [cell.replace(".", decimal) if index else cell for cell in row]
        cells = [str(index or ""), *cells, "note"] if extras else cells
        lines.append(delimiter.join(f'"{cell}"' if quoted or delimiter == decimal else cell for cell in cells))
        lines += [delimiter * 2, ""] * blanks
    runs = read("\ufeff" * byte_order_mark + (title + "\n".join(lines)).replace("\n", newline))
    assert np.column_stack([runs.train_loss, runs.test_loss]).tolist() == np.array(ROWS, float).tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("train_loss,test_loss\n", "no runs"),
        ("train_loss,val_loss\n1,2", "no column 'test_loss' among 'train_loss', 'val_loss'"),
        ("train_loss,test_loss,Test Loss\n1,2,3", "could both be test_loss"),
        ("train_loss,test_loss\n0,5,1,5", "line 2 has 4 cells"),
        ("train_loss,test_loss\n1,2\n1,oops", "line 3: test_loss is 'oops'"),
        ("train_loss;test_loss\n1,250;2,500", "line 2.*decimals or thousands"),
        ("train_loss;test_loss\n0,5;0.7", "mixes decimal points and commas"),
        ("run,train_loss,test_loss\na,1,2\nb,1,3\nMean,1,2.5", "line 4.*summary"),
        ("epoch,train_loss,test_loss\n11,3,3\n12,2,3\n13,1,3\n20,1,3", "--history or --no-history"),
        ("train_loss,test_loss,note\n1,2,a\nExported today", "line 3 has 1 cells"),
        ("trian_loss,test_loss\n1,2", "--column train_loss=trian_loss"),
        ("val_acc,train_acc\n0.5,0.6", "--column test_accuracy=val_acc"),
        ("train_loss,val_loss,test_acc\n1,2,0.5", "--column test_loss=val_loss"),
        ("seed,lr,train_loss,test_loss\n1,0.1,1,2\n1,0.2,1,3", "line 2 and line 3.*--column objective=lr"),
        ("State,train_loss,test_loss\nrunning,1,2\ncrashed,1,3", "no run has finished"),
        ("train_score,test_score\n3,4\n3,5", "could be a loss or a score"),
        ("draw,seed,train_loss,test_loss\n1,1,1,2\n1.0,1,1,3", "more than once"),
        ("objective,train_loss,test_loss\nerm,1,2\n,1,3", "line 3 has no objective"),
        ("objective,train_loss,test_loss\nerm,1,2\nERM,1,3", "letter case"),
    ],
)
def test_what_is_ambiguous_is_named(text, message):
    with pytest.raises(gt.InputError, match=message):
        read(text)


def test_options_settle_what_is_ambiguous():
    assert read("train_loss;test_loss\n1,250;2,500", decimal=",").test_loss.tolist() == [2.5]
    assert read("train_loss;test_loss\n0,5;1.234,5").test_loss.tolist() == [1234.5]
    assert read("a,b,test_loss\n1,2,3", columns={"train_loss": "a", "test_loss": "B"}).test_loss.tolist() == [2]
    assert read("train_loss,test_loss\n1,\n1,NaN\n1,inf\n1,2").diverged.tolist() == [True, True, True, False]


def test_parquet_and_npz_hold_each_examples_loss(cli):
    train, test = np.random.default_rng(0).random(20), np.random.default_rng(1).random((20, 6))
    np.savez("runs.npz", train_loss=train, test_losses=test)
    pd.DataFrame({"Train Loss": train, "test_losses": list(test)}).to_parquet("runs.parquet")
    expected = gt.decompose(gt.Runs.from_arrays(train, test, True), 3).to_dict()
    for name in ("runs.npz", "runs.parquet"):
        assert "--shared-test or --fresh-test" in cli("analyze", name)[2]
        assert json.loads(cli("analyze", name, "--json", "--shared-test", "--m", 3)[1])["gamma"] == expected["gamma"]
        Path(name).write_bytes(Path(name).read_bytes()[:300])
        assert cli("analyze", name)[0] == 2
    np.savez("objects.npz", train_loss=np.array([{}]), test_loss=[1.0])
    assert "Object arrays cannot be loaded" in cli("analyze", "objects.npz")[2]


def test_unfinished_runs_of_a_tracker_are_left_out_and_counted():
    text = "Name,State,epoch,seed,train/loss,test/loss\na,finished,9,1,0.1,0.5\na,finished,19,2,0.2,0.6\n"
    text += "c,crashed,3,3,1.7,1.8\nd,RUNNING,,,,\n"
    runs = read(text)
    assert runs.test_loss.tolist() == [0.5, 0.6]
    assert "2 unfinished runs left out (1 crashed, 1 running)" in runs.design.notices[0]
    assert "running mean" in runs.design.notices[1]
    assert read(text.rpartition("d,")[0], keep_unfinished=True).test_loss.tolist() == [0.5, 0.6, 1.8]


@pytest.mark.parametrize("epochs", [[100] * 5, [31, 12, 47, 20, 25], [23, 25, 26, 31, 40], [3, 1, 2, 2, 4]])
def test_the_epoch_at_which_each_run_ended_does_not_make_a_history(epochs):
    frame = pd.DataFrame({"epoch": epochs, "train_loss": 0.1, "test_loss": np.arange(5.0)})
    assert gt.read_runs(frame).test_loss.tolist() == [0, 1, 2, 3, 4]
    assert len(gt.read_runs(frame.assign(seed=range(5), epoch=range(5)))) == 5


def test_accuracies_alone_are_compared_and_may_be_in_percent():
    rows = [f"{name},{seed},{level + seed % 3 / 10}" for name, level in (("a", 80), ("b", 90.05)) for seed in range(8)]
    runs = read("method,seed,Test Acc\n" + "\n".join(rows).replace("90.25", "90.3"))
    assert runs["a"].columns["test_accuracy"][:2] == pytest.approx([0.8, 0.801])
    assert gt.compare(runs, "a")["b", "test_accuracy"].verdict == "better"


def test_a_method_column_that_is_not_needed_is_offered():
    runs = read("model,train_loss,test_loss\na,1,2\na,1,3\nb,1,4\n")
    assert runs.objectives == ["runs"] and "--column objective=model" in runs.design.notices[0]


@pytest.mark.parametrize("scoring", ["neg_mean_squared_error", "r2", ["neg_mean_squared_error", "r2"]])
def test_scikit_learns_scores_never_turn_a_verdict(scoring):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV, cross_validate

    x = np.random.default_rng(0).normal(size=(200, 3))
    y = x.sum(axis=1) + np.random.default_rng(1).normal(size=200) / 4
    options = {"scoring": scoring, "cv": 8, "return_train_score": True}
    folds = {f"alpha={alpha}": pd.DataFrame(cross_validate(Ridge(alpha), x, y, **options)) for alpha in (1, 1000)}
    search = GridSearchCV(Ridge(), {"alpha": [1, 1000]}, refit=False, **options).fit(x, y)
    pd.DataFrame(search.cv_results_).to_csv("search.csv")
    metric, sign = ("test_accuracy", 1) if scoring == "r2" else ("test_loss", -1)
    for runs in (gt.read_runs(folds), gt.read_runs("search.csv")):
        assert runs["alpha=1"].columns[metric] == pytest.approx(sign * folds["alpha=1"].iloc[:, 2])
        assert (runs.design.sampling, runs.design.folds) == ("resplit", 8)
        assert gt.compare(runs, "alpha=1")["alpha=1000", metric].verdict == "worse"


def test_repeated_folds_are_not_taken_for_many_small_ones():
    frame = pd.DataFrame({"fit_time": 1.0, "score_time": 1.0, "test_score": -np.arange(30.0)})
    assert gt.read_runs(frame).design.folds == 5 and gt.read_runs(frame, folds=3).design.folds == 3
    assert gt.read_runs(frame, folds=3).columns["draw"].tolist() == list(range(30))
    assert gt.read_runs(frame, test_share=0.3).design.test_share == 0.3


def test_the_sign_of_a_chosen_column():
    chosen = {"train_loss": "train_score", "test_loss": "test_score"}
    assert read("train_score,test_score\n-1,-2\n-1,-3", columns=chosen).test_loss.tolist() == [2, 3]
    with pytest.raises(gt.InputError, match="more is usually better"):
        read("train_score,test_score\n0.9,0.8\n0.95,0.7", columns=chosen)
    densities = "train_loss,test_loss\n-3,-2\n-3,-1"  # a continuous model's log loss may be negative
    assert read(densities).test_loss.tolist() == [-2, -1] and "negated" in read(densities).design.notices[0]
    assert read(densities, columns={"test_loss": "-test_loss"}).test_loss.tolist() == [2, 1]
