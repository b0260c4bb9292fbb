"""Whatever a plain loop honours is honoured, by whichever back end takes the model."""

import gc
import re
import resource
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import algorithm_1, assert_matches_plain_loop, blobs, mlp, run, study
from torch import nn

import gemtheory as gt
from gemtheory.learners.network import execution

WIDTH = 4


def linear():
    return nn.Linear(WIDTH, WIDTH)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = linear(), linear()
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(self.first(x).tanh())


class MaxNorm(nn.Linear):
    def forward(self, x):
        self.weight.data = torch.renorm(self.weight.data, 2, 0, 0.6)
        return super().forward(x)


class Clamped(nn.Linear):
    def forward(self, x):
        if self.training:
            with torch.no_grad():
                self.weight.clamp_(-0.3, 0.3)
        return super().forward(x)


class Centred(nn.Module):
    def __init__(self, in_place):
        super().__init__()
        self.in_place = in_place
        self.register_buffer("centre", torch.zeros(WIDTH))

    def forward(self, x):
        if self.training and self.in_place:
            self.centre.lerp_(x.detach().mean(0), 0.1)
        elif self.training:
            self.centre = self.centre.lerp(x.detach().mean(0), 0.1)
        return x - self.centre


class Counting(nn.Module):
    steps = 0

    def forward(self, x):
        self.steps += self.training
        return x if self.steps < 20 else x / 2


class Branching(nn.Module):
    def forward(self, x):
        return x / 2 if self.training and x.mean() > 0.1 else x


class Gated(nn.Module):
    """Nothing reaches the branch in the first step."""

    def __init__(self):
        super().__init__()
        self.branch, self.gate, self.unused = linear(), nn.Parameter(torch.zeros(())), linear()

    def forward(self, x):
        return x + self.gate * self.branch(x)


class StraightThrough(nn.Linear):
    class Round(torch.autograd.Function):
        forward = staticmethod(lambda context, x: (8 * x).round() / 8)
        backward = staticmethod(lambda context, gradient: gradient.clamp(-0.01, 0.01))

    def forward(self, x):
        return self.Round.apply(super().forward(x))


def changed(change):
    def make():
        change(layer := linear())
        return layer

    return make


# A faster back end can take a model made only of the first list.
TENSOR_PARTS = [
    Tied,
    Gated,
    lambda: Centred(in_place=True),
    lambda: nn.BatchNorm1d(WIDTH),
    lambda: nn.BatchNorm1d(WIDTH).eval().requires_grad_(False),
    lambda: nn.LayerNorm(WIDTH),
    lambda: nn.Sequential(*[linear(), nn.Tanh()] * 2),
    changed(lambda layer: nn.init.zeros_(layer.weight)),
    changed(lambda layer: layer.requires_grad_(False)),
]
PYTHON_PARTS = [
    lambda: MaxNorm(WIDTH, WIDTH),
    lambda: Clamped(WIDTH, WIDTH),
    lambda: Centred(in_place=False),
    lambda: nn.utils.parametrizations.weight_norm(linear()),
    Counting,
    Branching,
    lambda: StraightThrough(WIDTH, WIDTH),
    lambda: nn.BatchNorm1d(WIDTH, momentum=None),
    changed(lambda layer: layer.weight.register_hook(lambda gradient: gradient.triu())),
    changed(lambda layer: layer.register_forward_hook(lambda module, inputs, outputs: outputs.tanh())),
    changed(lambda layer: layer.register_forward_pre_hook(lambda module, inputs: (inputs[0] / 2,))),
    changed(lambda layer: layer.register_full_backward_hook(lambda module, inward, outward: (-inward[0],))),
]


@pytest.mark.parametrize("seed", range(len(PYTHON_PARTS) + 4))
def test_random_models_of_awkward_parts_train_as_in_a_plain_loop(seed, monkeypatch, capsys):
    parts = [TENSOR_PARTS[index] for index in np.random.default_rng(seed).permutation(len(TENSOR_PARTS))[:3]]
    parts[1:2] += PYTHON_PARTS[seed : seed + 1]
    one = study(
        model=lambda: nn.Sequential(nn.Linear(2, WIDTH), *(part() for part in parts), nn.Linear(WIDTH, 2)),
        recipe=gt.Recipe(
            optimizer="sgd", lr=0.05, momentum=0.9, weight_decay=0.01, epochs=8, batch_size=8, precision="float64"
        ),
        objectives={"gem": gt.GEM()},
        draws=2,
        keep_weights=True,
    )
    back_ends = []
    for compiling, stack in ((-1, 20 << 20), (1e9, 20 << 20), (1e9, 0)):  # a kernel, a stack and singly, where they may
        if "singly" in back_ends:
            break
        monkeypatch.setattr(execution, "KERNEL_SECONDS_PER_CALL", compiling)
        monkeypatch.setitem(execution.STACK_BYTES, "cpu", stack)
        runs = run(one, progress=True)
        back_ends.append(re.search(r"to train \((\w+)", capsys.readouterr().err)[1])
        assert_matches_plain_loop(
            one,
            runs,
            tolerance=1e-7,
            make_optimizer=lambda model: torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=0.01),
            loss=algorithm_1,
        )
    assert seed < len(PYTHON_PARTS) or "stacked" in back_ends


def test_each_run_has_its_own_copy_of_an_objectives_state():
    steps = []

    def late(batch):
        steps.append(None)
        return batch.losses * (len(steps) > 6)

    def from_the_third_epoch(batch):
        return batch.losses * (batch.progress > 0.5)

    runs = run(study(objectives={"counted": late, "stateless": from_the_third_epoch}))
    np.testing.assert_allclose(runs["counted"].test_losses, runs["stateless"].test_losses, rtol=1e-4)
    assert not steps


def test_a_frozen_batch_norm_stays_frozen_and_a_loaded_model_trains():
    frozen = study(model=lambda: nn.Sequential(nn.BatchNorm1d(2).eval(), mlp()), keep_weights=True, curve_every=1)
    assert not np.any(run(frozen).arrays["weights.0.running_mean"])
    loaded = replace(frozen, model=lambda: nn.Sequential(nn.BatchNorm1d(2), mlp()).eval())
    assert np.all(run(loaded).arrays["weights.0.running_mean"])


@pytest.mark.parametrize(
    ("model", "loss"),
    [
        (lambda: nn.Sequential(mlp(), nn.Softmax(1)), None),
        (lambda: nn.Sequential(mlp(outputs=1), nn.Sigmoid()), "binary_cross_entropy"),
    ],
)
def test_probabilities_are_not_read_as_logits(model, loss):
    with pytest.raises(gt.InputError, match="gives probabilities"):
        run(study(model=model, loss=loss))


def test_a_model_that_stays_random_in_evaluation_is_named():
    class Noisy(nn.Linear):
        def forward(self, x):
            return super().forward(nn.functional.dropout(x, 0.5))

    assert "stays random in evaluation" in " ".join(str(gt.decompose(run(study(model=lambda: Noisy(2, 2))))).split())


def test_the_callers_settings_hold_inside_a_model_and_afterwards():
    class Asking(nn.Linear):
        def forward(self, x):
            assert torch.get_float32_matmul_precision() == "highest" and x.dtype == torch.float64
            return super().forward(x)

    def settings():
        flushes = bool(torch.tensor(1e-30, dtype=torch.float32) * 1e-10 == 0)
        return torch.get_num_threads(), torch.get_float32_matmul_precision(), torch.get_rng_state().sum(), flushes

    torch.set_default_dtype(torch.float64)
    try:
        before = settings()
        here, in_workers = (run(study(model=lambda: Asking(2, 2)), jobs=jobs, width=2) for jobs in (1, 2))
        assert settings() == before
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_allclose(here.test_losses, in_workers.test_losses, rtol=1e-12)


def test_a_sweep_needs_no_file_handle_for_each_point():
    data = gt.data.Arrays(*blobs())
    one = study(data=data, model=gt.models.factory("linear"), recipe=gt.Recipe(epochs=1), draws=1)
    gc.collect()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, limits[1]))
    try:
        assert len(run(gt.Sweep(one, {"recipe.lr": np.linspace(0.1, 1, 140)}))) == 140
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    with pytest.raises(gt.InputError, match="at most 10,000"):
        gt.Sweep(one, {"recipe.lr": range(101), "root_seed": range(100)})
