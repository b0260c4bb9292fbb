"""The CUDA path against the CPU. These tests run on a real card and on the simulated one."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cards import CROPS, assert_close_runs, cnn, exact_study, image_study, on_each_card, run_on
from helpers import assert_matches_plain_loop, blobs, dropout_mlp, mlp, run, started
from sklearn.linear_model import LogisticRegression
from torch import nn

import gemtheory as gt
from gemtheory.learners.network import execution
from gemtheory.runner import rehearsal, worker

pytestmark = on_each_card


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(9, 4), nn.Linear(4, 3)

    def forward(self, ids, mask):
        return self.head((self.embedding(ids) * mask[..., None]).mean(dim=1))


class ChannelsLast(nn.Module):
    def forward(self, x):
        return x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


def token_data():
    rng = np.random.default_rng(0)
    sides = [
        ({"ids": rng.integers(0, 9, (n, 5)), "mask": rng.random((n, 5)) < 0.8}, np.arange(n) % 3) for n in (40, 20)
    ]
    return gt.data.Arrays(*sides[0], *sides[1])


def own_loop(model, run):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batches in run.epochs():
        for inputs, targets in batches:
            optimizer.zero_grad()
            F.cross_entropy(model(inputs), targets).backward()
            optimizer.step()


JPEG = gt.data.JPEG(30)
MEASURED = {"curve_every": 1, "metrics": ["zero_one", "brier", "calibrated"], "keep_weights": True}
STUDIES = {
    "dropout, curves, metrics and probes": lambda: exact_study(model=dropout_mlp, probes=np.eye(2), **MEASURED),
    "mirrored data": lambda: exact_study(data=gt.data.Spirals(40, 30, symmetric=True)),
    "a stack with BatchNorm under shifts": lambda: image_study(
        objectives={"gem": gt.GEM(shift=JPEG)}, test_shifts={"jpeg": JPEG, "blur": gt.data.Blur(1.0, 3)}
    ),
    "channels last in a stack": lambda: image_study(
        model=lambda: nn.Sequential(ChannelsLast(), nn.BatchNorm2d(3), cnn())
    ),
    "one CNN": lambda: image_study({"optimizer": "adamw", "momentum": 0}, draws=1, test_shifts={"jpeg": JPEG}),
    "loader processes, erasing and mixing": lambda: image_study(
        {"epochs": 1, "augmentation": {"size": 8, "crop": "resized", "mixup": 0.2, "cutmix": 1, "erase": 0.5}}
    ),
    "a dict of inputs": lambda: exact_study(data=token_data(), model=Tokens),
    "early stopping, class weights and micro-batches": lambda: exact_study(
        {"early_stopping": 1, "class_weights": "balanced", "micro_batches": 2},
        data=gt.data.Arrays(*blobs(), n_train=30, validation=20),
        model=lambda: mlp(inputs=4, outputs=3),
    ),
    "other learners": lambda: exact_study(
        objectives={
            "rmsprop": gt.Method(optimizer=torch.optim.RMSprop),
            "own": gt.Method(fit=own_loop),
            "logistic": gt.Method(model=LogisticRegression()),
        },
        curve_every=1,
    ),
}


@pytest.fixture
def graphs(monkeypatch):
    """Even the shortest run is captured."""
    monkeypatch.setattr(execution, "GRAPH_STEPS", 0)


@pytest.fixture
def rehearsed(monkeypatch):
    """Even the shortest study is rehearsed."""
    monkeypatch.setattr(rehearsal, "LONG_SECONDS", 0)
    monkeypatch.setattr(rehearsal, "WORTH_SECONDS", 0)


@pytest.mark.parametrize("draws", [1, 3])
def test_graphs_train_as_a_plain_loop_does(card, graphs, draws, capsys):
    recipe = {"clip_norm": 0.5, "epochs": 4, "schedule": "cosine"}  # 40 examples leave a short last batch
    subject = exact_study(recipe, keep_weights=True, draws=draws, objectives={"erm": gt.ERM()})
    assert_matches_plain_loop(
        subject,
        run_on(card, subject),
        1e-7,
        make_optimizer=lambda model: torch.optim.Adam(model.parameters(), 0.02),
        make_scheduler=lambda optimizer: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4),
        clip=0.5,
    )
    assert "without a CUDA graph" not in capsys.readouterr().err


@pytest.mark.parametrize("name", STUDIES)
def test_the_card_gives_what_the_cpu_does(card, graphs, rehearsed, name, capsys):
    subject = STUDIES[name]()
    found = run_on(card, subject)
    assert "without a CUDA graph" not in capsys.readouterr().err
    assert_close_runs(found, run(subject, width=2))


def test_mobilenet_in_the_papers_jpeg_study(card, graphs, rehearsed, capsys):
    model = gt.models.factory("mobilenetv2", num_classes=3)
    recipe = {"epochs": 1, "lr": 1e-4, "drop_last": True}
    subject = image_study(recipe, side=32, model=model, test_shifts={"jpeg": JPEG})
    found = run_on(card, subject)
    assert "without a CUDA graph" not in capsys.readouterr().err
    assert_close_runs(found, run(subject), 1e-5)


def test_several_cores_shuffle_and_load_for_the_card_as_one_does(card, monkeypatch):
    subject = replace(STUDIES["loader processes, erasing and mixing"](), draws=3)
    expected = run(subject)
    monkeypatch.setattr("gemtheory.runner.command.cores", lambda: 2)
    monkeypatch.setattr("gemtheory.learners.network.feed.SHUFFLED_AT_ONCE", 1)
    assert_close_runs(run_on(card, subject), expected)


@pytest.mark.parametrize("name", ["a stack with BatchNorm under shifts", "channels last in a stack", "dropout"])
def test_networks_abreast_give_what_the_cpu_does(card, graphs, name, capsys, monkeypatch):
    monkeypatch.setattr(execution, "ABREAST_FLOPS", 0)
    with_dropout = image_study(model=lambda: nn.Sequential(nn.Dropout(0.2), cnn()), draws=3, curve_every=1)
    subject = with_dropout if name == "dropout" else STUDIES[name]()
    found, said = run_on(card, subject, progress=True), capsys.readouterr().err
    assert "abreast; as a CUDA graph" in said and "without a CUDA graph" not in said
    assert_close_runs(found, run(subject, width=3))


@pytest.mark.parametrize("draws", [1, 2])
def test_bfloat16_is_close_to_float32(card, graphs, draws):
    rough, full = (image_study({"precision": precision}, draws=draws) for precision in ("bfloat16", "model"))
    difference = np.abs(run_on(card, rough).test_losses - run(full).test_losses).max()
    assert 1e-5 < difference < 0.05


def test_a_graph_draws_the_dropout_masks_that_plain_steps_do(card, monkeypatch):
    subject = exact_study(model=dropout_mlp, draws=1)
    expected = run_on(card, subject)
    monkeypatch.setattr(execution, "GRAPH_STEPS", 0)
    assert_close_runs(run_on(card, subject), expected)


class Reading(nn.Linear):
    def forward(self, x):
        return super().forward(x) / x.abs().max().item()


class Tossing(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (1 + self.training * torch.rand(()).item())


@pytest.mark.parametrize(("model", "reason"), [(Reading, "reads a tensor's value"), (Tossing, "random numbers")])
def test_what_no_graph_can_replay_trains_without_one_and_says_so(card, graphs, model, reason, capsys):
    subject = exact_study(model=lambda: nn.Sequential(nn.BatchNorm1d(2), model(2, 2)), keep_weights=True)
    found, said = run_on(card, subject), capsys.readouterr().err
    assert said.count("without a CUDA graph") == 1 and reason in said
    assert_close_runs(found, run(subject))


@pytest.mark.parametrize("graph_steps", [0, 10**6])
@pytest.mark.parametrize("draws", [1, 2])
def test_no_step_waits_for_the_card(card, draws, graph_steps, monkeypatch):
    monkeypatch.setattr(execution, "GRAPH_STEPS", graph_steps)
    augmentation = CROPS | {"erase": 0.9, "erase_with": "noise", "mixup": 0.2}
    subject = image_study({"epochs": 3, "clip_norm": 1, "augmentation": augmentation}, draws=draws)
    with card():
        steps = started(subject, "gem", draws, "cuda").steps(None)
        list(islice(steps, 6))  # capturing waits, once for each size of batch
        torch.cuda.set_sync_debug_mode("error")
        try:
            assert list(steps)[-1] == 1
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("draws", [1, 2])
def test_a_stopped_study_resumes(card, graphs, draws, monkeypatch):
    subject = image_study({"epochs": 4, "optimizer": "adam", "momentum": 0}, draws=draws, curve_every=1)
    shares, progress = [], worker._Watcher.progress

    def stop_halfway(watcher, share):
        shares.append(share)
        if len(shares) == 5:
            watcher.worker.workspace.request_stop()
        progress(watcher, share)

    with monkeypatch.context() as patch:
        patch.setattr(worker, "HEARTBEAT_SECONDS", -1)
        patch.setattr(worker._Watcher, "progress", stop_halfway)
        with pytest.raises(gt.RunsFailed, match="told to stop"):
            run_on(card, subject, "store")
        assert list(Path("store").rglob("*.checkpoint"))
        resumed = run_on(card, subject, "store")
    assert len(shares) == 12
    assert_close_runs(resumed, run(subject))


class Masked(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.mask = torch.tensor([1.0, 0.5])

    def forward(self, x):
        return super().forward(x * self.mask)


def weighted_loss(weights):
    return lambda outputs, targets: F.cross_entropy(outputs, targets, weights, reduction="none")


def through_numpy(outputs, targets):
    return torch.from_numpy(np.abs(outputs.numpy()).max(axis=1))


@pytest.mark.parametrize("draws", [1, 2])
def test_tensors_that_were_left_on_the_cpu_are_brought_along(card, graphs, draws, capsys):
    loss = weighted_loss(torch.tensor([1.0, 3.0], dtype=torch.float64))
    subject = exact_study(model=Masked, loss=loss, metrics={"largest": through_numpy}, draws=draws)
    found = run_on(card, subject)
    assert "without a CUDA graph" not in capsys.readouterr().err
    assert_close_runs(found, run(subject))


class Summing(nn.Linear):
    def forward(self, x):
        total = torch.zeros(len(x), 2, dtype=x.dtype)
        total += super().forward(x)
        return total


class OffOnCards(nn.Linear):
    def forward(self, x):
        return super().forward(-x if x.is_cuda else x)


@pytest.mark.parametrize(("model", "message"), [(Summing, "register_buffer"), (OffOnCards, "differs from the CPU's")])
def test_a_rehearsal_refuses_what_the_card_gets_wrong(card, model, message):
    with pytest.raises(gt.InputError, match=message):
        run_on(card, exact_study({"epochs": 10**6}, model=lambda: model(2, 2)))


def test_noise_that_differs_between_devices_is_no_wrong_gradient(card, rehearsed):
    subject = exact_study(model=lambda: nn.Sequential(nn.Linear(2, 8), nn.AlphaDropout(0.5), nn.Linear(8, 2)))
    assert np.isfinite(run_on(card, subject).test_loss).all()


def test_tf32_reaches_training_and_the_record_but_not_measurement(card):
    seen = str(Path("seen").absolute())

    def model():
        def note(layer, inputs):
            if inputs[0].is_cuda:
                Path(f"{seen}-{layer.training}-{torch.backends.cuda.matmul.allow_tf32}").touch()

        layer = nn.Linear(2, 2)
        layer.register_forward_pre_hook(note)
        return layer

    torch.set_float32_matmul_precision("high")
    try:
        run_on(card, exact_study(model=model, curve_every=1), "store")
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert {path.name for path in Path().glob("seen-*")} == {"seen-True-True", "seen-False-False"}
    assert "tf32 in products" in str(gt.status("store"))


def test_stored_weights_are_scored_again_on_the_card(card):
    subject = image_study(keep_weights=True)
    run(subject, "store")
    with card():
        found = gt.rescore(subject, "store", {"jpeg": JPEG}, device="cuda")
    expected = run(replace(subject, test_shifts={"jpeg": JPEG}))
    np.testing.assert_allclose(found.under("jpeg").test_loss, expected.under("jpeg").test_loss, rtol=1e-7)
