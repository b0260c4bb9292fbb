"""Studies that train in kernels, against a plain loop and against the other back ends."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import algorithm_1, assert_matches_plain_loop, assert_same_runs, blobs, dropout_mlp, mlp, run, study
from torch import nn, optim

import gemtheory as gt
from gemtheory.learners.network import execution
from gemtheory.learners.network.building import Builder
from gemtheory.learners.network.initial_weights import Initialiser
from gemtheory.learners.network.kernel import operations, training
from gemtheory.learners.network.population import state_of
from gemtheory.runner import worker
from gemtheory.seeds import derive, seed_globals

EXACT = gt.Recipe(lr=0.05, epochs=4, batch_size=16, precision="float64")
KERNEL = "in a compiled kernel"
pytestmark = pytest.mark.filterwarnings("ignore:The training and test sets overlap")


@pytest.fixture(autouse=True)
def free_compiling(monkeypatch):
    """So that the smallest study takes a kernel."""
    monkeypatch.setattr(execution, "KERNEL_SECONDS_PER_CALL", -1)


def exact_study(**changes):
    return study(**{"recipe": EXACT, "keep_weights": True, "draws": 3, "data": gt.data.Spirals(32, 30), **changes})


def how(subject):
    return " | ".join(gt.cost(subject, "cpu", timed=False).points[0].how.values())


def in_kernels(subject, capsys, **options):
    runs = run(subject, progress=True, **options)
    said = capsys.readouterr().err
    assert f"({KERNEL})" in said and "singly" not in said
    return runs


def assert_as_without_kernels(subject, capsys, monkeypatch):
    ours = in_kernels(subject, capsys)
    monkeypatch.setattr(execution, "KERNEL_SECONDS_PER_CALL", 1e9)
    theirs = run(subject)
    assert ours.arrays.keys() == theirs.arrays.keys() and not theirs.diverged.any()
    for name in ours.arrays:
        np.testing.assert_allclose(ours.arrays[name], theirs.arrays[name], rtol=1e-6, atol=1e-9, err_msg=name)
    return ours, theirs


def test_runs_match_a_plain_loop_with_a_short_last_batch(capsys):
    subject = exact_study(data=gt.data.Spirals(40, 70), objectives={"gem": gt.GEM()}, draws=5, seeds=2)
    runs = in_kernels(subject, capsys, width=9)
    assert_matches_plain_loop(
        subject, runs, make_optimizer=lambda m: optim.Adam(m.parameters(), 0.05), loss=algorithm_1
    )


def jitter(x):
    return x + 0.1 * torch.randn_like(x)


# Each setting and each built-in objective occurs in one of these.
SETTINGS = {
    "nesterov": (gt.DOM(adaptive=True), {"optimizer": "sgd", "momentum": 0.9, "nesterov": True, "weight_decay": 0.01}),
    "clipped": (gt.HeldOutGEM(), {"optimizer": "sgd", "clip_norm": 0.2, "schedule": "step", "milestones": (1, 3)}),
    "adamw": (
        gt.ConfidencePenalty(),
        {"optimizer": "adamw", "no_decay": "vectors", "schedule": "cosine", "schedule_per": "step", "warmup_epochs": 1},
    ),
    "weighted": (gt.LabelSmoothing(), {"class_weights": "balanced", "batch_size": 12, "drop_last": True}),
    "micro-batches": (gt.StepMatchedERM(), {"micro_batches": 2, "weight_decay": 0.1, "betas": (0.8, 0.9)}),
    "dropout": (gt.Dropout(0.3), {"optimizer": "sgd", "momentum": 0.5, "label_smoothing": 0.1}),
    "stability": (gt.StabilityTraining(shift=jitter, tau=0.5), {"eps": 1e-3}),
    "shifted": (gt.CleanPlusShifted(shift=jitter), {}),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_objectives_and_recipes_train_as_without_kernels(name, capsys, monkeypatch):
    objective, settings = SETTINGS[name]
    subject = exact_study(model=dropout_mlp, objectives={name: objective}, recipe=replace(EXACT, **settings))
    assert_as_without_kernels(subject, capsys, monkeypatch)


def test_early_stopping_curves_and_shifts_are_as_without_kernels(capsys, monkeypatch):
    data, recipe = gt.data.Spirals(32, 30, validation=20), replace(EXACT, lr=0.2, epochs=30, early_stopping=2)
    subject = exact_study(data=data, recipe=recipe, draws=8, curve_epochs=(0, 3), test_shifts={"jitter": jitter})
    ours, theirs = assert_as_without_kernels(replace(subject, draws=8), capsys, monkeypatch)
    assert ours.columns["epochs"].tolist() == theirs.columns["epochs"].tolist()
    assert len(set(ours.columns["epochs"])) > 1


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.norm, self.head = nn.Embedding(9, 4), nn.LayerNorm(4), nn.Linear(4, 3)

    def forward(self, ids, mask):
        return self.head(self.norm(self.words(ids)) * mask[..., None]).transpose(1, 2)


def test_several_inputs_and_ignored_labels_train_as_without_kernels(capsys, monkeypatch):
    rng = np.random.default_rng(0)
    ids, mask = rng.integers(9, size=(60, 5)), np.arange(5) < rng.integers(1, 6, size=(60, 1))
    labels = np.where(mask, ids % 3, -100)
    train, test = (({"ids": ids[rows], "mask": mask[rows]}, labels[rows]) for rows in (slice(32), slice(32, 60)))
    subject = exact_study(data=gt.data.Arrays(*train, *test), model=Tagger, objectives={"gem": gt.GEM()})
    assert_as_without_kernels(subject, capsys, monkeypatch)


@pytest.mark.parametrize("augmentation", [{}, {"crop": "padded", "flip": True, "mixup": 0.5}])
def test_images_train_as_without_kernels(augmentation, capsys, monkeypatch):
    def model():
        unit = nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.SiLU(), nn.AvgPool2d(2)
        return nn.Sequential(*unit, nn.Flatten(), nn.Linear(36, 2))

    images, labels = np.random.default_rng(0).integers(0, 256, (42, 3, 6, 6), np.uint8), np.arange(42) % 2
    data = gt.data.Arrays(images[:32], labels[:32], images[32:], labels[32:], images=True)
    subject = exact_study(data=data, model=model, recipe=replace(EXACT, epochs=2, augmentation=augmentation))
    assert_as_without_kernels(subject, capsys, monkeypatch)


def test_a_run_depends_on_neither_its_group_nor_its_curves_nor_a_stop(capsys, monkeypatch):
    data = gt.data.Arrays(*blobs(classes=2, features=2), n_train=48)
    subject = study(data=data, model=dropout_mlp, draws=9, recipe=gt.Recipe(lr=0.05, epochs=5, batch_size=16))
    whole = in_kernels(subject, capsys, width=9)
    curves = run(replace(subject, curve_epochs=(2,)), width=2)
    assert_same_runs(curves, whole)

    monkeypatch.setattr(training, "STRETCH_SECONDS", 0)
    monkeypatch.setattr(worker, "HEARTBEAT_SECONDS", -1)
    steps, take = [], training.KernelTraining._take_steps
    monkeypatch.setattr(training.KernelTraining, "_take_steps", lambda *given: steps.append(1) or take(*given))
    with monkeypatch.context() as stopping:
        stopping.setattr(worker._Worker, "must_stop", lambda _: len(steps) == 7)
        with pytest.raises(gt.RunsFailed, match="told to stop"):
            run(subject, "store", width=9)
    assert_same_runs(run(subject, "store", width=9), whole)
    assert len(steps) == 15


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("tanh_backward", lambda _, gradient, y: -gradient * (1 - y * y)),
        ("tanh_backward", lambda _, gradient, y: 1.2 * gradient * (1 - y * y)),
        ("sqrt", lambda _, x: x),
    ],
    ids=["uphill", "too long", "in the optimiser"],
)
def test_a_wrong_kernel_is_caught_and_the_runs_are_right(name, wrong, capsys, monkeypatch):
    monkeypatch.setitem(operations.RULES, name, wrong)
    subject = exact_study(draws=2, recipe=replace(EXACT, lr=1e-5))
    runs = run(subject)
    assert "the kernel's step differs from torch's" in capsys.readouterr().err
    assert_matches_plain_loop(subject, runs, make_optimizer=lambda m: optim.Adam(m.parameters(), 1e-5))


class Sorting(nn.Linear):
    def forward(self, x):
        return super().forward(x.sort().values)


def hooked():
    network = mlp()
    network.register_forward_hook(lambda *call: 2 * call[2])
    return network


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"model": lambda: Sorting(2, 2)}, "aten.sort"),
        ({"model": hooked}, "hooks"),
        ({"model": lambda: nn.Sequential(nn.BatchNorm1d(2, track_running_stats=False), mlp())}, "rest of the batch"),
        ({"recipe": gt.Recipe(precision="bfloat16")}, "bfloat16"),
        ({"objectives": {"late": lambda batch: batch.fit * (2 if batch.progress > 0.5 else 1)}}, "progress"),
    ],
)
def test_what_takes_another_back_end_says_why(changes, reason):
    way = how(study(**changes))
    assert reason in way and KERNEL not in way


def test_only_a_study_that_repays_compiling_takes_a_kernel(monkeypatch):
    monkeypatch.undo()
    assert "too short" in how(study()) and how(study(draws=20_000)) == KERNEL


class Aliased(nn.Linear):
    """It reaches its weights by paths that no swap of its parameters would follow."""

    def __init__(self):
        super().__init__(2, 2, dtype=torch.float64)
        self.listed = [self.weight]

    def forward(self, x):
        return super().forward(x) + x @ self.listed[0]


def rarely_different():
    return nn.Sequential(nn.Linear(2, 4), nn.ReLU() if torch.rand(()) < 0.1 else nn.Tanh(), nn.Linear(4, 2))


@pytest.mark.parametrize("model", [Aliased, rarely_different])
def test_a_kernel_trains_each_network_as_its_factory_made_it(model):
    subject = exact_study(model=model, draws=20, recipe=replace(EXACT, epochs=1))
    assert_matches_plain_loop(
        subject, run(subject, width=10), make_optimizer=lambda m: optim.Adam(m.parameters(), 0.05)
    )


def holding(make):
    return lambda: nn.ParameterList([make()])


def reinitialised():
    layer = nn.Linear(3, 4)
    layer.weight.data = torch.randn(4, 3) * torch.tensor([1.0, 2, 3]).mul_(2)
    nn.init.xavier_normal_(layer.bias.view(2, 2))
    return layer.double()


@pytest.mark.parametrize(
    ("factory", "is_recorded"),
    [
        (lambda: nn.Sequential(nn.Embedding(5, 3, 0), nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), mlp()), True),
        (reinitialised, True),
        (holding(lambda: torch.tensor(np.random.rand(3))), False),
        (holding(lambda: torch.ones(3) * (random.random() < 0.1)), False),
        (holding(lambda: torch.ones(3) * (2 if torch.rand(()) < 0.1 else 1)), False),
        (holding(lambda: torch.ones(3) * (torch.rand(1).tolist()[0] < 0.1)), False),
        (holding(lambda: torch.ones(3) * (torch.initial_seed() % 7)), False),
    ],
)
def test_initial_weights_are_the_factorys_own(factory, is_recorded):
    keys, expected = derive(0, np.arange(40)), []
    for key in keys:
        seed_globals(key)
        expected.append(state_of(factory()))
    state = {name: torch.zeros(40, *value.shape, dtype=value.dtype) for name, value in expected[0].items()}
    initialiser = Initialiser(Builder(factory, False), gt.ERM().adapt)
    initialiser.fill(state, keys)
    assert all(torch.equal(state[name][row], own[name]) for row, own in enumerate(expected) for name in own)
    assert bool(initialiser._recording) == is_recorded
