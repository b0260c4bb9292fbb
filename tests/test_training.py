import random
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import (
    algorithm_1,
    assert_matches_plain_loop,
    assert_same_runs,
    blobs,
    dropout_mlp,
    kept_state,
    mlp,
    run,
    started,
    study,
)
from torch import nn, optim

import gemtheory as gt
from gemtheory.learners.network.stack_optimizer import StackOptimizer
from gemtheory.seeds import derive

EXACT = gt.Recipe(lr=0.05, epochs=4, batch_size=16, precision="float64")


def exact_study(**changes):
    return study(**{"recipe": EXACT, "keep_weights": True, "draws": 3, **changes})


def adam(model):
    return optim.Adam(model.parameters(), 0.05)


def trained_singly(runs):
    return any("trained singly" in notice for notice in runs.design.notices)


class Branching(nn.Sequential):
    """Depends on its data's values, which no stack can."""

    def forward(self, x):
        return super().forward(x if x.abs().sum() >= 0 else -x)


def vectors_undecayed(model):
    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decayed], "weight_decay": 0.1 * decayed}
        for decayed in (0, 1)
    ]
    return optim.AdamW(groups, 0.05)


def warm_cosine(optimizer):
    phases = [
        optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=2),
        optim.lr_scheduler.CosineAnnealingLR(optimizer, 2, 1e-3),
    ]
    return optim.lr_scheduler.SequentialLR(optimizer, phases, [2])


RECIPES = {
    "adam": ({"weight_decay": 0.01}, {"make_optimizer": lambda m: optim.Adam(m.parameters(), 0.05, weight_decay=0.01)}),
    "adamw": ({"optimizer": "adamw"}, {"make_optimizer": lambda m: optim.AdamW(m.parameters(), 0.05)}),
    "sgd, steps": (
        {
            "optimizer": "sgd",
            "momentum": 0.9,
            "nesterov": True,
            "weight_decay": 0.01,
            "schedule": "step",
            "milestones": (1, 3),
        },
        {
            "make_optimizer": lambda m: optim.SGD(m.parameters(), 0.05, 0.9, weight_decay=0.01, nesterov=True),
            "make_scheduler": lambda optimizer: optim.lr_scheduler.MultiStepLR(optimizer, [1, 3]),
        },
    ),
    "clipped": (
        {"optimizer": "sgd", "clip_norm": 0.2},
        {"make_optimizer": lambda m: optim.SGD(m.parameters(), 0.05), "clip": 0.2},
    ),
    "cosine": (
        {
            "optimizer": "adamw",
            "weight_decay": 0.1,
            "no_decay": "vectors",
            "schedule": "cosine",
            "warmup_epochs": 2,
            "warmup_start": 0.1,
            "min_lr": 1e-3,
        },
        {"make_optimizer": vectors_undecayed, "make_scheduler": warm_cosine},
    ),
    "micro-batches": ({"micro_batches": 3}, {"make_optimizer": adam}),
}


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("stacked", [True, False])
def test_members_match_a_plain_loop(name, stacked):
    settings, plain = RECIPES[name]
    recipe = replace(EXACT, label_smoothing=0.1, **settings)
    model = mlp if stacked else lambda: Branching(*mlp())
    subject = exact_study(model=model, recipe=recipe, objectives={"gem": gt.GEM(0.1, 0.3)}, draws=2, seeds=2)
    runs = run(subject)
    assert trained_singly(runs) != stacked
    assert_matches_plain_loop(subject, runs, loss=lambda *batch: algorithm_1(*batch, 0.1, 0.3, 0.1), **plain)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 4, batch_first=True), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.lstm(x[..., None])[0][:, -1])


class Unusual(nn.Module):
    """Tied, frozen and unused weights, a view and an in-place operation."""

    def __init__(self):
        super().__init__()
        self.first, self.again, self.unused, self.last = (
            nn.Linear(2, 4),
            nn.Linear(4, 4),
            nn.Linear(1, 1),
            nn.Linear(4, 2),
        )
        self.first.bias.requires_grad_(False)

    def forward(self, x):
        hidden = self.again(self.again(self.first(x)).relu_())
        return self.last(hidden.view(-1, 2, 2).flip(1).view(len(x), -1))


def off_centre(n, rng):
    y = rng.integers(2, size=n)
    return rng.normal(size=(n, 2)) + y[:, None] + rng.choice([-5, 0, 5]), y


def convolutional():
    return nn.Sequential(
        nn.Unflatten(1, (2, 1, 1)),
        nn.Conv2d(2, 3, 3, padding=2),
        nn.BatchNorm2d(3),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(3, 2),
    )


@pytest.mark.parametrize(
    ("model", "singly"),
    [
        (lambda: nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)), False),
        (lambda: nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4, momentum=None), nn.Linear(4, 2)), True),
        (Recurrent, True),
        (Unusual, False),
        (convolutional, False),
    ],
    ids=["batch norm", "cumulative batch norm", "lstm", "unusual", "convolutional"],
)
def test_each_member_keeps_its_own_statistics_or_trains_singly_and_says_so(model, singly):
    subject = exact_study(
        data=gt.data.Generator(off_centre, 40, 30), model=model, recipe=replace(EXACT, optimizer="sgd")
    )
    runs = run(subject, width=3)
    assert trained_singly(runs) == singly
    assert_matches_plain_loop(subject, runs, make_optimizer=lambda m: optim.SGD(m.parameters(), 0.05))


class RandomFeatures(nn.Linear):
    def __init__(self):
        super().__init__(5, 2)
        self.projection = torch.randn(2, 5, dtype=torch.float64)

    def forward(self, x):
        return super().forward(x @ self.projection)


def rarely_different():
    return nn.Sequential(nn.Linear(2, 4), nn.ReLU() if torch.rand(()) < 0.1 else nn.Tanh(), nn.Linear(4, 2))


@pytest.mark.parametrize("model", [RandomFeatures, rarely_different])
def test_networks_that_differ_outside_their_weights_are_not_merged(model):
    subject = exact_study(model=model, draws=20, recipe=replace(EXACT, epochs=1))
    assert_matches_plain_loop(subject, run(subject), make_optimizer=adam)


def test_a_forward_pass_that_uses_pythons_generator_is_not_shared():
    class Noisy(nn.Linear):
        def forward(self, x):
            return super().forward(x) * (1 + 1e-6 * random.random())

    assert trained_singly(run(study(model=lambda: Noisy(2, 2))))


def test_a_buffer_that_is_replaced_not_updated_trains_singly():
    class Centred(nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.register_buffer("centre", torch.zeros(2))

        def forward(self, x):
            if self.training:
                self.centre = 0.999 * self.centre + 0.001 * x.mean(0)
            return super().forward(x - self.centre)

    subject = exact_study(model=Centred)
    assert_matches_plain_loop(subject, run(subject), make_optimizer=adam)


def test_gem_without_a_penalty_is_erm():
    runs = run(study(model=dropout_mlp, objectives={"erm": gt.ERM(), "none": gt.GEM(0, 0), "gem": gt.GEM()}))
    np.testing.assert_array_equal(runs["erm"].test_losses, runs["none"].test_losses)
    assert not np.array_equal(runs["erm"].test_losses, runs["gem"].test_losses)


@pytest.mark.parametrize("settings", [{}, {"optimizer": "sgd", "momentum": 0.9}])
def test_a_run_does_not_depend_on_its_neighbours_or_the_width(settings):
    subject = study(model=dropout_mlp, draws=5, recipe=gt.Recipe(lr=0.05, epochs=4, batch_size=16, **settings))
    widest = run(subject, width=5)
    for width in (1, 2, 4):
        assert_same_runs(run(subject, width=width), widest)
    assert_same_runs(run(subject, width=1, part=(4, 5)).select([0]), widest.select([3]))


def test_stacked_dropout_is_dropout():
    from gemtheory.learners.network.member_ops import MemberOps

    def masks(key):
        with MemberOps(key):
            return torch.stack([F.dropout(torch.ones(200, 50), 0.3) for _ in range(2)]), F.dropout2d(
                torch.ones(9, 9, 2, 2)
            )

    plain, channels = torch.vmap(masks)(torch.tensor(derive(0, np.arange(300)).view(np.int64)))
    assert plain.unique().tolist() == pytest.approx([0, 1 / 0.7]) and plain.mean().item() == pytest.approx(1, abs=0.01)
    for rows in (plain.reshape(600, -1), plain.reshape(300, -1)[:, :600].T):  # between masks, and between units
        correlations = (torch.corrcoef(rows) - torch.eye(600)) * rows.shape[1] ** 0.5
        assert correlations.abs().max() < 6 and correlations.std().item() == pytest.approx(1, abs=0.05)
    assert channels.std(dim=(3, 4)).max() == 0 and channels.std() > 0.9


class Constant(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        return self.w + 0 * x[:, 0]


def test_members_losses_are_summed_not_averaged():
    data = gt.data.Arrays(np.arange(4.0), np.ones(4), np.arange(4.0) + 9, np.ones(4))
    recipe = gt.Recipe(optimizer="sgd", lr=0.1, epochs=1)
    runs = run(study(data=data, model=Constant, loss="mse", recipe=recipe, draws=2, keep_weights=True))
    assert [kept_state(runs, row)["w"].item() for row in (0, 1)] == pytest.approx([0.2, 0.2])


def test_both_sets_are_measured_in_the_same_way():
    x, y, *_ = blobs(classes=2, features=2)
    recipe = gt.Recipe(epochs=3, batch_size=16, label_smoothing=0.1)
    with pytest.warns(UserWarning, match="overlap: 60 of the 60"):
        runs = run(
            study(data=gt.data.Arrays(x, y, x, y), model=dropout_mlp, recipe=recipe, objectives={"gem": gt.GEM()})
        )
    np.testing.assert_allclose(runs.train_loss, runs.test_loss, rtol=1e-6)
    assert "overlap" in str(gt.decompose(runs))


def test_a_curve_point_is_the_study_cut_short_and_does_not_disturb_it():
    subject = study(data=gt.data.Arrays(*blobs(m=3000, classes=2, features=2), n_train=30), model=dropout_mlp, draws=8)
    runs, short = (
        run(replace(subject, curve_epochs=(0, 2))),
        run(replace(subject, recipe=replace(subject.recipe, epochs=2))),
    )
    assert runs.design.epochs == (0, 2, 3) and len(runs.curves()) == 24
    assert runs.at(2).to_frame().equals(short.to_frame())
    assert_same_runs(runs, run(subject))
    for metric in ("gamma", "error_gap"):  # a curve keeps only groups of test examples, yet has the same error bars
        grouped, whole = gt.estimate(runs.at(2), metric), gt.estimate(short, metric)
        assert grouped.high - grouped.low == pytest.approx(whole.high - whole.low, rel=0.1)


def test_the_proxy_on_training_batches_is_gems_penalty_averaged_over_batches():
    runs = run(study(draws=1))
    losses, rng = torch.tensor(np.asarray(runs.arrays["train_losses"])[0]), np.random.default_rng(0)
    sampled = [gt.gem_penalty(losses[rng.permutation(40)[:16]], 1 / 30, 29 / 30).item() for _ in range(4000)]
    assert gt.audit_proxy(runs).training_proxy.value == pytest.approx(np.mean(sampled), abs=4 * np.std(sampled) / 63)


def test_diverged_runs_are_stored_and_harm_no_neighbour():
    def model(poisoned):
        network = mlp()
        if torch.rand(()) < 0.5 and poisoned:
            network[0].weight.data[0, 0] = torch.nan
        return network

    recipe = gt.Recipe(epochs=3, batch_size=16, clip_norm=0.1)
    healthy, mixed = (
        run(study(model=lambda p=p: model(p), recipe=recipe, objectives={"gem": gt.GEM()}, draws=12), "store")
        for p in (0, 1)
    )
    good = ~mixed.diverged
    assert 0 < good.sum() < 12 and set(gt.load("store").to_frame()["status"]) == {"finished", "diverged"}
    np.testing.assert_array_equal(mixed.test_losses[good], healthy.test_losses[good])
    assert gt.decompose(mixed).gamma.diverged == gt.status("store").objectives[0].diverged == 12 - good.sum()


def test_batch_norm_survives_a_last_batch_of_one():
    runs = run(study(data=gt.data.Spirals(33, 10), model=lambda: nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2))))
    assert not runs.diverged.any()


def test_bfloat16_is_close_to_float32():
    full, half = (run(study(recipe=gt.Recipe(epochs=3, precision=precision))) for precision in ("model", "bfloat16"))
    assert 0 < np.abs(full.test_loss - half.test_loss).max() < 0.01


def test_float32_products_keep_every_bit():
    from gemtheory.runner.torch_settings import fastest_libraries

    a, b = torch.randn(4, 96, 300), torch.randn(4, 300, 64)
    with fastest_libraries(torch.device("cpu"), True):
        assert ((a @ b).double() - a.double() @ b.double()).abs().max() < 2e-4  # bfloat16 would err by 0.1


def test_running_out_of_memory_narrows_the_stack(monkeypatch):
    expected, step = run(study(draws=7)), StackOptimizer.step

    def small_card(self, *arguments):
        if self.population.size > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        step(self, *arguments)

    monkeypatch.setattr(StackOptimizer, "step", small_card)
    assert_same_runs(run(study(draws=7)), expected)


def test_no_step_reads_a_value_back_from_the_device():
    from torch.utils._python_dispatch import TorchDispatchMode

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.add(func.__name__.partition(".")[0])
            return func(*args, **(kwargs or {}))

    images = np.random.default_rng(0).integers(0, 256, (40, 3, 8, 8), np.uint8)
    data = gt.data.Arrays(images[:30], np.arange(30) % 2, images[30:], np.arange(10) % 2, images=True)
    recipe = gt.Recipe(epochs=1, batch_size=8, clip_norm=1, augmentation={"crop": "padded", "flip": True})
    objectives = {"gem": gt.GEM(shift=gt.data.Blur(1)), "dom": gt.DOM(adaptive=True, start=0), "held": gt.HeldOutGEM()}
    subject = study(
        data=data, model=gt.models.factory("cnn", num_classes=2, size=8), recipe=recipe, objectives=objectives
    )
    for arm in objectives:
        training, seen = started(subject, arm, 2, width=2), set()
        with Spy():
            list(training.steps(None))
        assert "_fused_adam_" in seen and not seen & {"_local_scalar_dense", "nonzero", "masked_select", "equal"}
