"""Real workers, real signals and a real Dask cluster."""

import os
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import batch_models
import numpy as np
import psutil
import pytest
import torch
from helpers import assert_same_runs, run, study
from sklearn.linear_model import LogisticRegression
from torch import nn

import gemtheory as gt

KILLS = int(os.environ.get("GEMTHEORY_TEST_KILLS", 2))
STUDY = """
draws = {draws}
curve_every = 5
data = {{ name = "spirals", n_train = 48, n_test = 20 }}
model = {{ name = "batch_models:Slow", pause = {pause}, log = "steps.log" }}
recipe = {{ optimizer = "sgd", lr = 0.05, momentum = 0.9, epochs = 20, batch_size = 16, schedule = "step", milestones = [8] }}
"""


def slow_study(draws=6, pause=0.02):
    Path("slow.toml").write_text(STUDY.format(draws=draws, pause=pause))
    return run(gt.read_study("slow.toml", {"model.pause": 0, "model.log": None}))


@contextmanager
def command(*options, store="store"):
    arguments = [sys.executable, "-m", "gemtheory", "run", "slow.toml", "--device", "cpu", "--store", store, *options]
    with subprocess.Popen(
        arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def steps_taken():
    return Path("steps.log").stat().st_size if Path("steps.log").exists() else 0


def stored_rows(store="store"):
    return sum(len(np.load(path)["runs"]) for path in Path(store).glob("runs/*/*.npz"))


def test_killed_at_random_moments_then_truncated_it_ends_as_if_unbroken():
    expected, rng = slow_study(draws=max(6, KILLS), pause=0.015), random.Random(0)
    for kill in range(KILLS):
        with command("--jobs", str(1 + kill % 2), "--checkpoint-seconds", "0") as process:
            moment = steps_taken() + rng.randint(1, 90)
            wait_for(lambda moment=moment: steps_taken() >= moment)
            time.sleep(rng.random() / 20)
            children = psutil.Process(process.pid).children()
            process.kill()
            assert process.wait() == -signal.SIGKILL
            wait_for(lambda some=children: not any(c.is_running() and c.status() != "zombie" for c in some))
    run(gt.read_study("slow.toml"), "store")
    path = sorted(Path("store").glob("runs/*/*.npz"))[1]
    path.write_bytes(path.read_bytes()[:500])
    resumed = run(gt.read_study("slow.toml"), "store")
    assert_same_runs(resumed, expected)
    assert resumed.curves().equals(expected.curves()) and stored_rows() == len(expected)


@pytest.mark.parametrize(("number", "jobs", "whole_group"), [(signal.SIGINT, 1, False), (signal.SIGTERM, 2, True)])
def test_a_signal_checkpoints_and_no_step_is_repeated(number, jobs, whole_group):
    expected = slow_study(draws=2, pause=0.04)
    with command("--jobs", str(jobs)) as process:
        wait_for(lambda: steps_taken() > 10 and gt.status("store").objectives[0].running == jobs)
        (os.killpg if whole_group else os.kill)(process.pid, number)
        assert process.wait() == 128 + number and "Stopped." in process.stderr.read()
    assert list(Path("store").rglob("*.checkpoint")) and gt.status("store").objectives[0].running == 0
    assert_same_runs(run(gt.read_study("slow.toml"), "store"), expected)
    assert steps_taken() == 2 * 60


def test_two_commands_on_one_store_train_each_run_once():
    expected = slow_study(draws=3)
    with command("--jobs", "1") as first, command("--jobs", "1") as second:
        assert first.wait() == second.wait() == 0
        assert "Waiting for another command" in first.stderr.read() + second.stderr.read()
    assert_same_runs(gt.load("store"), expected)
    assert stored_rows() == 3 and steps_taken() == 3 * 60


def faulty_study(fault, folder):
    (folder / fault).touch()
    return study(model=partial(batch_models.faulty, fault, str(folder)), draws=8)


def test_the_users_exception_is_shown_once_and_the_other_runs_go_on(cli, tmp_path):
    (tmp_path / "raise").touch()
    Path("faulty.toml").write_text(
        "draws = 12\ndata.name = 'spirals'\nrecipe.epochs = 1\n[model]\nname = 'batch_models:faulty'\nfault = 'raise'\n"
    )
    arguments = ["run", "faulty.toml", "--jobs", 2, "--device", "cpu", "--set", f"model.folder={tmp_path}"]
    status, _, errors = cli(*arguments)
    progress = gt.status("results").objectives[0]
    assert status == 1 and errors.count("Traceback") == 1 and "batch_models.py" in errors
    assert (progress.failed, progress.finished) == (3, 9) and "ZeroDivisionError" in cli("status")[1]
    (tmp_path / "raise").unlink()
    assert cli(*arguments)[0] == 0 and gt.status("results").objectives[0].finished == 12


def test_a_crashed_worker_is_retried(tmp_path):
    subject = faulty_study("crash once", tmp_path)
    assert_same_runs(run(subject, jobs=2, width=4), run(subject))
    assert not (tmp_path / "crash once").exists()


def test_runs_that_always_crash_fail_alone(tmp_path):
    from dataclasses import replace

    with pytest.raises(gt.RunsFailed, match="1 run failed .a worker died 3 times"):
        run(replace(faulty_study("crash", tmp_path), draws=3), "store", jobs=2, width=1)
    assert len(gt.load("store")) == 2


def test_each_worker_gets_its_share_of_the_threads(tmp_path, monkeypatch):
    monkeypatch.setattr("gemtheory.runner.command.cores", lambda: 2)

    def model(folder=str(tmp_path)):
        if torch.initial_seed() > 99:
            Path(folder, f"threads-{os.getpid()}-{torch.get_num_threads()}").touch()
        return nn.Sequential(nn.Linear(2, 1500), nn.Linear(1500, 1500), nn.Linear(1500, 2))

    before = torch.get_num_threads()
    run(study(model=model, recipe=gt.Recipe(epochs=1)), jobs=2)
    assert {path.name.split("-")[2] for path in tmp_path.glob("threads-*")} == {
        "1"
    } and torch.get_num_threads() == before
    run(study(model=model, recipe=gt.Recipe(epochs=1), draws=1), jobs=1)
    assert (tmp_path / f"threads-{os.getpid()}-2").exists() and torch.get_num_threads() == before


def test_only_a_study_that_is_worth_it_gets_workers(trained, monkeypatch):
    monkeypatch.setattr("gemtheory.runner.command.cores", lambda: 2)
    # An estimator's time cannot be foreseen, so its first run is timed in this process.
    networks, estimators = study(), study(model=LogisticRegression(), recipe=gt.Recipe())
    expected = [run(subject, jobs=None, width=1) for subject in (networks, estimators)]
    assert len(trained) == 8
    monkeypatch.setattr("gemtheory.runner.command.WORTH_WORKERS_SECONDS", 0)
    for subject, runs, trained_here in zip((networks, estimators), expected, (0, 1), strict=True):
        trained.clear()
        assert_same_runs(run(subject, jobs=None, width=1), runs)
        assert len(trained) == trained_here


def test_leases_spread_processes_over_the_machines_cards(tmp_path, monkeypatch):
    from gemtheory.runner import devices

    def lease(visible, job=""):
        """As a new process would."""
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        monkeypatch.setenv("SLURM_JOB_ID", job)
        return visible.split(",")[devices.lease_one_of.__wrapped__(range(len(visible.split(","))))]

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(devices, "_LEASES", [])
    assert [lease("0,1"), lease("2,3"), lease("0,1"), lease("2,3")] == ["0", "2", "1", "3"]
    assert [lease("3"), lease("3,2"), lease("1,4")] == ["3", "2", "4"]
    assert [lease("0,1", job) for job in "abab"] == ["0", "0", "1", "1"]


def test_the_callers_precision_reaches_workers_and_is_recorded(tmp_path):
    def model(folder=str(tmp_path)):
        Path(folder, f"precision-{os.getpid()}-{torch.get_float32_matmul_precision()}").touch()
        return nn.Linear(2, 2)

    torch.set_float32_matmul_precision("high")
    try:
        run(study(model=model), "store", jobs=2, width=1)
    finally:
        torch.set_float32_matmul_precision("highest")
    seen = [path.name.split("-")[2] for path in tmp_path.glob("precision-*")]
    assert len(seen) > 1 and set(seen) == {"high"} and "tf32 in products" in str(gt.status("store"))


def test_a_cluster_tries_a_crashing_run_three_times_and_says_when_it_has_no_workers(tmp_path, monkeypatch):
    import dask
    from distributed import Client, LocalCluster

    def model(log=tmp_path / "crashes", seed=batch_models.FAULTY_SEEDS[0]):
        if torch.initial_seed() == seed:
            with log.open("a") as file:
                file.write(".")
            os.kill(os.getpid(), signal.SIGKILL)
        return nn.Linear(2, 2)

    said = []
    monkeypatch.setattr("gemtheory.runner.cluster.say", said.append)
    with (
        # By default the cluster gives a worker up for good if it is down, again or still, 15 seconds after it died.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster),
        pytest.raises(gt.RunsFailed, match="1 run failed .a worker died 3 times"),
    ):
        run(study(model=model, draws=3), "store", jobs=None, width=1)
    assert (tmp_path / "crashes").read_text() == "..." and len(gt.load("store")) == 2
    assert "has no workers" in said[0]


def test_a_dask_cluster_gives_the_same_runs_even_if_a_worker_is_killed(tmp_path):
    from distributed import Client, LocalCluster

    class DefinedHere(nn.Sequential):
        def forward(self, x):
            time.sleep(0.01 * self.training)
            return super().forward(x)

    x, y = gt.data.Spirals().sample(200_000, np.random.default_rng(0))
    data = gt.data.Arrays(x[50:], y[50:], x[:50], y[:50], n_train=48)
    subject = study(data=data, model=lambda: DefinedHere(nn.Linear(2, 8), nn.Dropout(), nn.Linear(8, 2)), draws=24)
    expected = run(subject, width=1)
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        with Client(cluster) as client:
            sent, scatter = [], client.scatter
            client.scatter = lambda data, **options: sent.append(data) or scatter(data, **options)
            assert_same_runs(run(subject, jobs=None, width=1), expected)
            assert len(sent) == 1 < len(expected)  # the data went once, not with each job
            pids = list(client.run(os.getpid).values())

        def kill():
            wait_for(lambda: stored_rows() >= 4)
            killed_at.append(stored_rows())
            os.kill(pids[0], signal.SIGKILL)

        killed_at, killer = [], threading.Thread(target=kill)
        killer.start()
        assert_same_runs(run(subject, "store", width=1, scheduler=cluster.scheduler_address), expected)
        killer.join()
    assert killed_at[0] < 24 and stored_rows() == 24


@contextmanager
def mounted(folder, size):
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "-l", folder], check=True)


def test_a_really_full_disk_and_a_really_read_only_store(tmp_path, monkeypatch):
    from gemtheory.runner.collection import Collector

    expected, take = run(study()), Collector.take
    with mounted(tmp_path / "disk", "256k") as disk:

        def fill(self, report):
            take(self, report)
            subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=1k", "count=999"], capture_output=True)

        with monkeypatch.context() as patch, pytest.raises(gt.StoreError, match="No space left"):
            patch.setattr(Collector, "take", fill)
            run(study(), disk / "store", width=1)
        (disk / "filler").unlink()
        assert len(gt.load(disk / "store")) == gt.merge(tmp_path / "cache" / "rescued", disk / "store") == 1
        run(study(), disk / "store")
        subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
        assert_same_runs(run(study(), disk / "store"), expected)
        with pytest.raises(gt.StoreError, match="Read-only"):
            run(study(draws=5), disk / "store")
        assert gt.status(disk / "store").objectives[0].finished == 4


def test_a_notebook_model_runs_on_two_workers_and_an_edit_retrains():
    import nbformat
    from nbclient import NotebookClient

    model = (
        "class Net(torch.nn.Linear):\n    def forward(self, x):\n        return super().forward(torch.{}(x))\n"
        "runs = gt.run(gt.Study('mine', gt.data.Spirals(40, 30), lambda: Net(2, 2), gt.Recipe(epochs=2), draws=4), 'store', 2, width=2)\n"
        "gt.decompose(runs)"
    )
    sources = ["import torch, gemtheory as gt", model.format("tanh"), model.format("tanh"), model.format("sin")]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
    NotebookClient(notebook, timeout=180).execute()
    said = ["".join(output.get("text", "") for output in cell.outputs) for cell in notebook.cells[1:]]
    assert ["4 to train" in text for text in said] == [
        True,
        False,
        True,
    ] and "changed since it was last run: model" in said[2]
    assert "<table>" in notebook.cells[3].outputs[-1]["data"]["text/html"]
    assert not np.array_equal(gt.load("store", version=0).train_loss, gt.load("store").train_loss)
