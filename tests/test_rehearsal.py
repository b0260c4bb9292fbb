"""What would fail at the end of a long study fails before it starts."""

import time

import numpy as np
import pytest
import torch
from batch_models import FAULTY_SEEDS
from helpers import assert_same_runs, dropout_mlp, run, study
from torch import nn

import gemtheory as gt
from gemtheory.runner import rehearsal, worker

ENDLESS = gt.Recipe(epochs=10**8, batch_size=16)


class Squeezing(nn.Linear):
    """It loses the batch's axis if there is one example."""

    def forward(self, x):
        return super().forward(x).squeeze(0)


def for_few_examples(inputs):
    return inputs + torch.zeros(5, 2)[: len(inputs)]


def sleeping_loop(model, run):
    time.sleep(1000)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"test_shifts": {"moved": for_few_examples}}, "for_few_examples"),
        ({"test_shifts": {"moved": for_few_examples}, "objectives": {"own": gt.Method(fit=sleeping_loop)}}, "'own'"),
        ({"model": lambda: Squeezing(2, 2), "data": gt.data.Spirals(32, 3 * 4096 + 1), "draws": 1}, "Traceback"),
    ],
)
def test_a_fault_at_the_end_is_met_before_training(changes, message, monkeypatch):
    monkeypatch.setattr("gemtheory.learners.network.execution.why_no_kernel", lambda *_: "this test is quicker")
    with pytest.raises(gt.InputError, match=f"(?s)(?=.*failed in a rehearsal).*{message}"):
        run(study(recipe=ENDLESS, **changes), "store")
    assert gt.status("store").objectives[0].finished == 0


@pytest.fixture
def rehearsals(monkeypatch):
    """The members of each."""
    seen, rehearse = [], worker.rehearse
    monkeypatch.setattr(
        worker, "rehearse", lambda job, members, *rest: (seen.append(members), rehearse(job, members, *rest))
    )
    return seen


def test_only_long_studies_are_rehearsed_and_no_result_changes(rehearsals, monkeypatch):
    subject = study(model=dropout_mlp, curve_every=1, metrics=["calibrated"], objectives={"gem": gt.GEM()})
    expected = run(subject)
    assert not rehearsals
    monkeypatch.setattr(rehearsal, "LONG_SECONDS", 0)
    monkeypatch.setattr(rehearsal, "WORTH_SECONDS", 0)
    found = run(subject, "store")
    assert_same_runs(found, expected)
    assert found.curves().equals(expected.curves())
    run(subject, "store")
    np.testing.assert_array_equal(rehearsals, [[[0, 0, 0], [1, 0, 0]]])


def test_one_runs_own_fault_does_not_stop_the_others(monkeypatch):
    def model():
        if torch.initial_seed() == FAULTY_SEEDS[0]:
            raise ZeroDivisionError
        return nn.Linear(2, 2)

    monkeypatch.setattr(rehearsal, "LONG_SECONDS", 0)
    monkeypatch.setattr(rehearsal, "WORTH_SECONDS", 0)
    with pytest.raises(gt.RunsFailed, match="1 run failed"):
        run(study(model=model), "store")
    assert len(gt.load("store")) == 3
