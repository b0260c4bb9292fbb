"""Trackers' logs, laid out as their writers do."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemtheory as gt
from gemtheory.readers.names import labels_in

TRAIN, TEST = [1.0, 0.5, 0.25, 0.125], [1.5, 1.0, 0.75, 0.625]


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content)
    return path


def said(runs):
    return " ".join(runs.design.notices)


def lightning(train=TRAIN, test=TEST, start=0, final=None, per_epoch=True):
    """Rows for steps, validation and the epoch's end, and at last one for `Trainer.test`."""
    rows, batch = [], "train_loss_step" if per_epoch else "train_loss"
    for epoch, (train_loss, test_loss) in enumerate(zip(train, test, strict=True), start):
        rows.append({"step": 10 * epoch, "lr-SGD": 0.1})
        rows += [
            {"epoch": epoch, "step": 10 * epoch + 4 + 5 * late, batch: train_loss + (0.5 - late) / 8} for late in (0, 1)
        ]
        rows.append({"epoch": epoch, "step": 10 * epoch + 9, "val_loss": test_loss})
        if per_epoch:
            rows.append({"epoch": epoch, "step": 10 * epoch + 9, "train_loss_epoch": train_loss})
    if final:
        rows.append(final)
    names = sorted({name for row in rows for name in row})
    return "\n".join([",".join(names), *(",".join(str(row.get(name, "")) for name in names) for row in rows)]) + "\n"


def keras(train=TRAIN, test=TEST, start=0):
    rows = [f"{epoch},0.5,{a},0.4,{b}\n" for epoch, (a, b) in enumerate(zip(train, test, strict=True), start)]
    return "epoch,accuracy,loss,val_accuracy,val_loss\n" + "".join(rows)


def timm(train=TRAIN, test=TEST):
    """Older versions write the header again when they resume."""
    rows = [f"{epoch},{a},{b},0.8,3.3,0.1\n" for epoch, (a, b) in enumerate(zip(train, test, strict=True))]
    header = "epoch,train_loss,eval_loss,eval_top1,eval_top5,lr\n"
    return header + rows[0] + header + "".join(rows[1:])


def trainer_state(train=TRAIN, test=TEST, epochs=None):
    log = []
    for epoch, (a, b) in enumerate(zip(train, test, strict=True), 1):
        log += [
            {"epoch": epoch - 0.5, "step": 10 * epoch - 5, "loss": 9.0},
            {"epoch": epoch, "step": 10 * epoch, "loss": a},
        ]
        log.append({"epoch": epoch, "step": 10 * epoch, "eval_loss": b, "eval_runtime": 1.0})
    if not epochs:
        log.append({"epoch": len(train), "step": 10 * len(train), "train_loss": 7.0, "total_flos": 1e9})
    return json.dumps(
        {"global_step": 10 * len(train), "max_steps": 10 * (epochs or len(train)), "log_history": log}, indent=2
    )


def wandb(train=TRAIN, test=TEST):
    """`wandb.log` was called apart for the two losses."""
    rows = [
        {name: loss}
        for pair in zip(train, test, strict=True)
        for name, loss in zip(("train/loss", "val/loss"), pair, strict=True)
    ]
    return "\n".join(json.dumps(row | {"_step": step, "_runtime": 1.5}) for step, row in enumerate(rows))


def mlflow(train=TRAIN, test=TEST, run="5ca1ab1e"):
    rows = [
        f"{run},{key},{loss},{step},1700000000000\n"
        for key, losses in (("train_loss", train), ("val_loss", test))
        for step, loss in enumerate(losses)
    ]
    return "run_id,key,value,step,timestamp\n" + "".join(rows)


def phases(train=TRAIN, test=TEST):
    return "epoch,phase,loss\n" + "".join(
        f"{e},train,{a}\n{e},val,{b}\n" for e, (a, b) in enumerate(zip(train, test, strict=True))
    )


WRITERS = {
    "metrics.csv": lightning,
    "steps.csv": lambda *losses: lightning(*losses, per_epoch=False),
    "training.log": keras,
    "history.json": lambda train, test: json.dumps({"loss": train, "val_loss": test}),
    "history.csv": lambda train, test: pd.DataFrame({"loss": train, "val_loss": test}).to_csv(),
    "summary.csv": timm,
    "trainer_state.json": trainer_state,
    "wandb-history.jsonl": wandb,
    "mlflow.csv": mlflow,
    "phases.csv": phases,
}


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=3)
@given(st.lists(st.tuples(st.integers(1, 64), st.integers(1, 64)), min_size=2, max_size=6))
def test_the_last_epoch_is_the_result_and_the_rest_the_curve(name, eighths):
    train, test = (np.array(eighths).T / 8).tolist()
    runs = gt.read_runs(write(name, WRITERS[name](train, test)))
    assert (runs.train_loss.tolist(), runs.test_loss.tolist()) == (train[-1:], test[-1:])
    assert (runs.curves()["train_loss"].tolist(), runs.curves()["test_loss"].tolist()) == (train, test)
    assert "loss' as the test loss" in said(runs) and "running mean" in said(runs)


@pytest.mark.parametrize("name", WRITERS)
def test_a_run_that_ends_in_nan_has_diverged(name):
    runs = gt.read_runs(write(name, WRITERS[name]([1.0, 0.5, np.nan], [1.5, 1.0, np.nan])))
    assert runs.diverged.tolist() == [True]


@pytest.mark.parametrize("blank", ["", "NA", "nan"])
def test_an_epoch_without_validation_has_not_diverged(blank):
    runs = gt.read_runs(write("log.csv", keras([5, 4, 3, 2, 1], [blank, 6, blank, 5, blank])))
    assert (runs.train_loss[0], runs.test_loss[0], runs.design.epochs) == (2, 5, (1, 3))
    assert "Training went on" in said(runs)


def test_a_line_that_was_cut_off_is_no_epoch():
    assert gt.read_runs(write("log.csv", keras() + "4,0.5,0.")).train_loss.tolist() == TRAIN[-1:]


@pytest.mark.parametrize("clock", [{"epoch": 4, "step": 40}, {"epoch": 1, "step": 20}, {"epoch": 0, "step": 0}])
def test_a_final_test_is_the_result_and_validation_the_curve(clock):
    write("logs/version_0/metrics.csv", lightning(final=clock | {"test_loss": 0.7, "test_acc": 81.0}))
    write("logs/version_1/metrics.csv", lightning(final=clock | {"test_loss": 0.8, "test_acc": 0.79}))
    write("logs/version_2/metrics.csv", lightning(TRAIN[:2], TEST[:2]))
    write("logs/version_3/metrics.csv", "epoch,step,train_loss_step\n0,4,2.3\n")
    write("logs/version_4/metrics.csv", "")
    runs = gt.read_runs("logs/*/metrics.csv")
    assert runs.train_loss.tolist() == [0.125] * 2 and runs.test_loss.tolist() == [0.7, 0.8]
    assert runs.columns["test_accuracy"].tolist() == [0.81, 0.79] and runs.at(3).test_loss.tolist() == [0.625] * 2
    assert "2 unfinished runs left out" in said(runs) and "version_2" in said(runs) and "version_4" in said(runs)
    by_validation = gt.read_runs("logs/version_[01]/metrics.csv", {"test_loss": "val_loss"})
    assert by_validation.test_loss.tolist() == [0.625] * 2 and "test_accuracy" not in by_validation.columns


def test_timm_logs_accuracy_in_percent():
    assert gt.read_runs(write("summary.csv", timm())).columns["test_accuracy"] == pytest.approx([0.008])


def test_a_resumed_log_forgets_the_epochs_that_were_lost():
    lost, again = keras([1.0, 0.5, 9, 9, 9], [1.5, 1.0, 9, 9, 9]), keras(TRAIN[2:], TEST[2:], start=2)
    assert gt.read_runs(write("log.csv", lost + again)).curves()["test_loss"].tolist() == TEST
    write("logs/version_0/metrics.csv", lightning([1.0, 0.5, 9], [1.5, 1.0, 9]))
    write("logs/version_1/metrics.csv", lightning())
    write("logs/version_2/metrics.csv", lightning(TRAIN[2:], TEST[2:], start=2))
    assert gt.read_runs("logs/*/metrics.csv").curves()["train_loss"].tolist() == np.repeat(TRAIN, 2).tolist()


def test_a_run_that_was_cut_short_differs_from_one_that_stopped_early():
    for seed in range(3):
        write(f"seed{seed}.csv", keras())
    write("seed3.csv", keras(TRAIN[:3], [1.5, 1.0, 1.25]))
    write("seed4.csv", keras(TRAIN[:1], TEST[:1]))
    runs = gt.read_runs("seed*.csv")
    assert runs.test_loss.tolist() == [0.625] * 3 + [1.25] and "(1 cut short): seed4.csv" in said(runs)
    assert len(runs.at(2)) == 4 and len(runs.at(3)) == 3
    assert len(gt.read_runs("seed*.csv", keep_unfinished=True)) == 5


def test_checkpoints_of_one_run_are_one_run():
    for folder in ("a/checkpoint-20", "b/checkpoint-20"):
        write(f"out/{folder}/trainer_state.json", trainer_state(TRAIN[:2], TEST[:2], epochs=4))
    write("out/a/checkpoint-100/trainer_state.json", trainer_state(epochs=4))
    runs = gt.read_runs("out/**/trainer_state.json")
    assert runs.test_loss.tolist() == [0.625] and "(1 checkpoint)" in said(runs)
    alone = gt.read_runs("out/b/checkpoint-20/trainer_state.json")
    assert alone.test_loss.tolist() == [1.0] and "1 unfinished run included" in said(alone)


def long_table():
    rows = [
        (name, seed, epoch, TRAIN[epoch], TEST[epoch] + shift + seed / 64)
        for name, shift in (("erm", 0), ("gem", 1))
        for seed in range(3)
        for epoch in range(4)
    ]
    return pd.DataFrame(rows, columns=["method", "seed", "epoch", "train_loss", "val_loss"])


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: frame.sort_values("epoch", kind="stable"),
        lambda frame: frame.sample(frac=1, random_state=0),
        lambda frame: frame.assign(run=frame.pop("method") + "-seed" + frame.pop("seed").astype(str)),
        lambda frame: frame.melt(["method", "seed", "epoch"], var_name="metric"),
        lambda frame: frame.assign(epoch=(frame["epoch"] + 1).astype(str) + "/4"),
    ],
)
def test_several_runs_in_one_file(change):
    change(long_table()).to_parquet("all.parquet")
    for runs in (gt.read_runs(write("all.csv", change(long_table()))), gt.read_runs("all.parquet")):
        assert sorted(runs["gem"].test_loss) == [1.625 + seed / 64 for seed in range(3)]
        assert gt.difference(runs, "gem", "test_loss").value == 1 and "3 pairs" in str(gt.compare(runs))


@pytest.mark.parametrize("order", ["seed", "epoch"])
def test_runs_that_no_known_column_tells_apart_are_refused(order):
    frame = long_table().query("method == 'erm'").sort_values(order, kind="stable").rename(columns={"seed": "width"})
    with pytest.raises(gt.InputError, match=r"line \d repeats the start.*--column objective=width"):
        gt.read_runs(write("all.csv", frame))
    assert len(gt.read_runs("all.csv", {"run": "width"})) == 3


def test_exports_of_one_measure_each_are_joined_by_run():
    names = [f"{method}-{index}" for method in ("erm", "gem") for index in range(2)]
    for metric, losses in (("train/loss", TRAIN), ("val/loss", TEST)):
        series = {
            f"{name} - {metric}{end}": np.add(losses, at)
            for at, name in enumerate(names)
            for end in ("", "__MIN", "__MAX")
        }
        write(f"wandb_export_{metric[:3]}.csv", pd.DataFrame({"Step": range(4), **series}))
        for at, name in enumerate([*names, "gem-2"]):
            write(f"mlruns/0/{at:032x}/meta.yaml", f"run_name: {name}\nstatus: {3 if at < 4 else 4}\n")
            write(
                f"mlruns/0/{at:032x}/metrics/{metric}",
                "".join(f"1700000000000 {loss + at} {step}\n" for step, loss in enumerate(losses)),
            )
    for pattern in ("wandb_export_*.csv", "mlruns/0/*/metrics/**"):
        runs = gt.read_runs(pattern)
        assert runs["erm"].train_loss.tolist() == [0.125, 1.125] and runs["gem"].test_loss.tolist() == [2.625, 3.625]
    assert "(1 failed)" in said(runs)


@pytest.mark.parametrize(
    ("template", "methods", "paired"),
    [
        ("logs/{method}/seed{index}/lightning_logs/version_0/metrics", ["erm", "gem"], True),
        ("/home/s3/run-7/cifar_{method}_s{index}/metrics", ["erm", "gem_strong"], True),
        ("multirun/seed={index},{method}/log", ["lr=0.1", "lr=0.01"], True),
        ("{method}/version_{index}/metrics", ["resnet18", "resnet50"], False),
        ("{method}/{index}/metrics", ["width_64", "width_128"], False),
        ("{method}{index}_history", ["erm", "gem"], False),
        ("train/2026010{index}-12000{index}-{method}/summary", ["resnet50-224", "vit-384"], False),
        ("{method}/x{index}f{index}q/log", ["erm", "gem"], False),
        ("logs/version_{index}/metrics", [None], False),
        ("logs/x{index}y/metrics", [None], False),
        ("logs/seed_{index}", [None], True),
    ],
)
def test_paths_name_the_method_and_the_seed(template, methods, paired):
    found = labels_in([template.format(method=method, index=index) for method in methods for index in range(3)])
    assert found.get("objective", [None] * 3) == [method for method in methods for _ in range(3)]
    assert found.get("seed") == (["0", "1", "2"] * len(methods) if paired else None)


def test_the_command_compares_and_plans_from_many_files(cli):
    shifts = {"erm": 0, "gem": -0.25}
    paths = [
        write(f"logs/{name}/seed{seed}/metrics.csv", lightning(test=np.add(TEST, shift + seed**2 / 64)))
        for name, shift in shifts.items()
        for seed in range(5)
    ]
    for arguments, name in (
        (paths, "gem"),
        (["logs/*/*/metrics.csv"], "gem"),
        (["erm=logs/e*/*/*.csv", "new=logs/g*/*/*.csv"], "new"),
    ):
        result = json.loads(cli("analyze", *arguments, "--json")[1])
        assert result[name]["comparison"]["test_loss"]["difference"]["value"] == -0.25
    assert "gem − erm" in "".join(cli("plan", *paths, "--effect", 0.01)[1:])
    write("logs/gem/seed0/again/metrics.csv", "epoch,loss,val_loss\n0,1,oops\n1,1,1\n")
    assert "again/metrics.csv: line 2" in cli("analyze", "logs/**/metrics.csv")[2]


def test_a_log_that_starts_again_is_refused():
    with pytest.raises(gt.InputError, match="line 7 repeats the start"):
        gt.read_runs(write("log.csv", keras() + keras()))


def test_hugging_faces_mean_over_training_is_not_a_training_loss():
    state = json.loads(trainer_state())
    state["log_history"] = [entry for entry in state["log_history"] if "loss" not in entry]
    with pytest.raises(gt.InputError, match="no column 'train_loss'"):
        gt.read_runs(write("trainer_state.json", json.dumps(state)))
    state["log_history"].append({"epoch": 4, "step": 40, "eval_train_loss": 0.1})
    runs = gt.read_runs(write("trainer_state.json", json.dumps(state)))
    assert runs.train_loss.tolist() == [0.1] and "running mean" not in said(runs)


def test_rows_without_an_epoch_are_runs_unless_the_user_says_otherwise():
    frame = pd.DataFrame({"train_loss": np.geomspace(1, 0.125, 8), "test_loss": 1.0})
    assert len(gt.read_runs(frame)) == 8 and "give --history" in said(gt.read_runs(frame))
    for runs in (gt.read_runs(frame, history=True), gt.read_runs(frame.assign(Epochs=range(1, 9)))):
        assert runs.train_loss.tolist() == [0.125]
