import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import on_two_ranks
import pytest
from helpers import kept_state, run

import gemtheory as gt


def assert_known_answers(runs):
    assert (runs.at(0).test_loss[0], runs.design.test_size) == (pytest.approx(4 / 3), 3)
    gradients = (1 - kept_state(runs, 0)["w"].numpy()) / [1, 1, 3, 3]
    assert gradients == pytest.approx([0.3025, 0.3025, 0.3075, 0.3075])


def test_two_gloo_processes_give_what_one_does():
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    finished = subprocess.run([*launch, on_two_ranks.__file__], capture_output=True, text=True, timeout=240)
    assert finished.returncode == 0, finished.stderr
    first, second = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert (first[0] + second[0]) / 2 == pytest.approx(2.225)
    assert np.array(first[1:] + second[1:]) / 2 == pytest.approx([0.3025, 0.3025, 0.3075, 0.3075])  # DDP averages
    assert_known_answers(gt.load("store", "known"))
    assert "2 × " in str(gt.status("store"))
    for one in on_two_ranks.STUDIES[1:]:
        np.testing.assert_allclose(gt.load("store", one.name).test_losses, run(one).test_losses, rtol=1e-12)


def test_micro_batches_and_measuring_in_batches_of_two(monkeypatch):
    monkeypatch.setattr("gemtheory.learners.network.execution.MEASURING_BYTES", {"cpu": 0})
    known = on_two_ranks.STUDIES[0]
    assert_known_answers(run(replace(known, recipe=replace(known.recipe, micro_batches=2))))
