"""What only the simulated card can show: its launches, its uploads, and faults that are made on purpose."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from cards import assert_close_runs, exact_study, run_on
from helpers import REPOSITORY, blobs, mlp, run, started
from image_files import pictures
from PIL import Image
from torch import nn

import gemtheory as gt
from experiments.card.simulation import simulated_card
from experiments.card.simulation.graphs import Graph
from gemtheory import verify
from gemtheory.data import gathering
from gemtheory.data.loader_processes import loaded
from gemtheory.learners.network import execution, graphs, member_ops
from gemtheory.learners.network.plain import Plain

pytestmark = pytest.mark.simulated_card


@pytest.fixture(autouse=True)
def graphs_for_short_runs(monkeypatch):
    monkeypatch.setattr(execution, "GRAPH_STEPS", 0)


def test_the_simulation_refuses_mixed_devices_and_forbidden_waits():
    with simulated_card():
        values = torch.ones(3, device="cuda")
        with pytest.raises(RuntimeError, match="same device"):
            values + torch.ones(3)
        torch.cuda.set_sync_debug_mode("error")
        for wait in (values.cpu, values.sum().item, lambda: torch.ones(3).cuda(), lambda: values[values > 0]):
            with pytest.raises(RuntimeError, match="synchronizing"):
                wait()


@pytest.mark.parametrize("draws", [1, 4])
def test_a_step_takes_few_launches_however_deep_the_network(draws):
    def deep():
        return nn.Sequential(*(layer for _ in range(10) for layer in (nn.Linear(2, 2), nn.Dropout(0.1), nn.Tanh())))

    subject = exact_study({"epochs": 3}, model=deep, draws=draws)
    with simulated_card() as card:
        fit = started(subject, "erm", draws, "cuda")
        assert isinstance(fit.population, Plain) == (draws == 1)
        for _ in fit.steps(None):
            member_ops._random_table.cache_clear()  # a graph may not rest on a cache
            if fit.steps_done == 6:
                card.launches.clear()
    assert card.launches["graph"] == 3 and card.launches.total() < 3 * 15


def with_stale_inputs(monkeypatch):
    monkeypatch.setattr(graphs._Captured, "replay", lambda self, arguments: (self.graph.replay(), self.results)[1])


def with_a_capture_that_breaks_off(monkeypatch):
    record = Graph.record

    def waiting(graph, func, *rest):
        if "backward" in func.__name__:
            torch.cuda.synchronize()
        return record(graph, func, *rest)

    monkeypatch.setattr(Graph, "record", waiting)
    monkeypatch.setattr(graphs, "_SPOILT", [])


def with_a_full_card(monkeypatch):
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 1 << 40)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (with_stale_inputs, "not the plain step's"),
        (with_a_capture_that_breaks_off, "error during capture"),
        (with_a_full_card, "no room"),
    ],
)
def test_a_faulty_graph_is_dropped_and_changes_no_result(fault, reason, monkeypatch, capsys):
    def model():
        return nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Tanh(), nn.Linear(4, 2))

    subject = exact_study(model=model, draws=1, keep_weights=True, objectives={"erm": gt.ERM()})
    expected = run_on(simulated_card, subject)
    assert "without a CUDA graph" not in capsys.readouterr().err
    with simulated_card(), monkeypatch.context() as patch:
        fault(patch)
        found = run(subject, device="cuda")
    assert reason in capsys.readouterr().err
    assert_close_runs(found, expected)


@pytest.mark.parametrize(
    ("n_train", "free_bytes", "large_uploads"),
    [(250, 1 << 30, [400]), (16, 1 << 30, []), (250, 50_000, [])],
    ids=["once for all stacks", "only the rows that are used", "a batch at a time"],
)
def test_what_is_uploaded_of_a_pool(n_train, free_bytes, large_uploads, monkeypatch):
    monkeypatch.setattr(gathering, "SMALL_BYTES", 0)
    data, row_bytes = gt.data.Arrays(*blobs(400, 20, features=64), n_train=n_train), 64 * 8
    recipe = {"epochs": 1, "batch_size": 32}
    subject = exact_study(recipe, data=data, model=lambda: mlp(2, 64, 3), draws=4, objectives={"erm": gt.ERM()})
    monkeypatch.setattr(execution, "MEASURING_BYTES", {"cpu": 0, "cuda": 0})
    with simulated_card() as card:
        card.free_bytes = free_bytes
        found = run(subject, device="cuda", width=2)
    assert [size / row_bytes for size in card.uploads if size > 64 * row_bytes] == large_uploads
    assert_close_runs(found, run(subject))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_backbone_runs_on_the_studys_device(device):
    for split in ("train", "val"):
        for index, (image, label) in enumerate(zip(*pictures(4, 2, 8, seed=len(split)), strict=True)):
            Path("images", split, str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.transpose(1, 2, 0)).save(f"images/{split}/{label}/{index}.png")
    data = gt.data.ImageFiles(
        "images", backbone=lambda: nn.Sequential(nn.Conv2d(3, 4, 8), nn.Flatten()), backbone_size=8
    )
    with simulated_card() as card:
        run(exact_study({"epochs": 1}, data=data, model=lambda: mlp(inputs=4), draws=1), device=device)
    assert bool(card.launches["convolution"]) == (device == "cuda")


class ProcessIds(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return os.getpid()


def test_a_daemon_such_as_a_dask_worker_starts_loaders(monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    with simulated_card():
        assert os.getpid() not in torch.cat(list(loaded(ProcessIds(), torch.device("cuda"))))
    assert multiprocessing.current_process().daemon


WITH_LOADERS = """
import time
from pathlib import Path
from cards import image_study, run_on, simulated_card
from gemtheory.runner import worker

def progress(watcher, share, progress=worker._Watcher.progress):
    if not Path("waiting").exists():
        Path("waiting").touch()
        time.sleep(2)
    progress(watcher, share)

worker._Watcher.progress = progress
run_on(simulated_card, image_study({"batch_size": 2, "augmentation": {"size": 8, "crop": "resized"}}), "store")
"""


def test_sigterm_to_the_whole_job_leaves_the_loaders_until_there_is_a_checkpoint():
    command = [sys.executable, "-c", WITH_LOADERS]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            while not Path("waiting").exists() and process.poll() is None:
                time.sleep(0.02)
            assert process.poll() is None, process.stderr.read()
            os.killpg(process.pid, signal.SIGTERM)
            said = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 128 + signal.SIGTERM and "Stopped." in said and "Traceback" not in said, said
    (checkpoint,) = Path("store").rglob("*.checkpoint")
    assert np.load(checkpoint)["steps_done"] == 1


def test_the_command_for_cards_runs_to_its_end():
    said = subprocess.check_output([sys.executable, "-m", "experiments.card", "--simulated"], text=True)
    assert " passed" in said and "| 2-16-16-2 relu |" in said and "| cnn |" in said and "simulated card" in said


@pytest.mark.parametrize("lr_on_card", [0.01, 0.1])
def test_verify_compares_the_card_with_the_cpu(cli, monkeypatch, lr_on_card):
    """The checks that need thousands of runs are left to test_report.py."""
    small = replace(verify.SPIRALS, draws=6, recipe=replace(verify.SPIRALS.recipe, epochs=2))

    def run_with_a_fault(study, store, device, **options):
        if device != "cpu":
            study = replace(study, recipe=replace(study.recipe, lr=lr_on_card))
        return gt.run(study, store, device=device, **options)

    monkeypatch.setattr(verify, "SPIRALS", small)
    monkeypatch.setattr(verify, "BOUNDARY_DRAWS", 2)
    monkeypatch.setattr(verify, "run", run_with_a_fault)
    monkeypatch.setattr(verify, "_checks", lambda runs: [])
    monkeypatch.setattr(
        verify, "terms_by_noise", lambda: pd.read_csv(REPOSITORY / "experiments/recorded/tables/pool.csv")
    )
    with simulated_card() as card:
        status, output, _ = cli("verify", "--device", "cuda")
    agrees = lr_on_card == small.recipe.lr
    assert card.launches["graph"] and "as they do on the CPU" in output
    assert status == (0 if agrees else 1) and ("All 2 checks passed" in output) == agrees
