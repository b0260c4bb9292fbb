"""Metrics, padding, validation samples, noisy labels and groups, against values computed by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_plain_loop, blobs, mlp, run, study
from scipy.optimize import minimize_scalar
from sklearn.metrics import brier_score_loss
from torch import nn

import gemtheory as gt

EXACT = gt.Recipe(lr=0.05, epochs=3, batch_size=16, precision="float64")


def first_run(one):
    runs = run(one := replace(one, keep_weights=True, draws=2), "store")
    return runs, next(gt.networks(one, "store", "erm")), gt.examples(one)


@torch.no_grad()
def test_metrics_are_their_definitions():
    with torch.enable_grad():
        metrics = ["brier", "calibrated", {"margin": lambda z, y: z[:, 0] - y}]
        runs, model, (train, test, validation) = first_run(
            study(data=gt.data.Spirals(40, 30, validation=50), recipe=EXACT, metrics=metrics)
        )

    def loss(sample, scale, smoothing=0.0):
        return F.cross_entropy(scale * model(sample.inputs), sample.targets, label_smoothing=smoothing).item()

    scale = minimize_scalar(lambda s: loss(validation, s, 2 / 52), bounds=(0.01, 100), options={"xatol": 1e-9}).x
    for sample, column in ((train, "train_loss"), (test, "test_loss")):
        outputs = model(sample.inputs)
        expected = [
            brier_score_loss(sample.labels, outputs.softmax(1)[:, 1]),
            loss(sample, scale),
            (outputs[:, 0] - sample.targets).mean().item(),
        ]
        found = [runs.scored_by(name).columns[column][0] for name in ("brier", "calibrated", "margin")]
        assert found == pytest.approx(expected, rel=1e-5)


def test_without_validation_no_test_example_is_scored_by_its_own_temperature():
    x, y, u, v = blobs()
    other = np.append((v[0] + 1) % 3, v[1:])
    one = study(model=lambda: mlp(inputs=4, outputs=3), metrics=["calibrated"], draws=1, recipe=EXACT)
    first, second = (
        np.asarray(run(replace(one, data=gt.data.Arrays(x, y, u, labels))).scored_by("calibrated").test_losses)[0]
        for labels in (v, other)
    )
    assert np.isclose(first, second, rtol=1e-7)[1:].sum() == 19  # the rest of the changed example's half


def test_the_augmented_loss_is_that_of_flipped_images_half_of_the_time():
    rng = np.random.default_rng(0)
    y = np.arange(2100) % 2
    x = rng.integers(0, 255, (2100, 1, 2, 2), dtype=np.uint8)
    data = gt.data.Arrays(x[:2000], y[:2000], x[2000:], y[2000:], images=True)
    metrics = ["augmented"]

    def model():
        layer = nn.Linear(4, 2)
        layer.weight.data = 3 * torch.tensor([[1.0, -1, 1, -1], [0, 0, 0, 0]])
        return nn.Sequential(nn.Flatten(), layer)

    y[:] = x[:, 0, :, 0].sum(1, dtype=int) < x[:, 0, :, 1].sum(1, dtype=int)  # so a flip turns the label round
    recipe = gt.Recipe(epochs=1, lr=1e-9, augmentation={"flip": True})
    runs, network, (train, _, _) = first_run(study(data=data, model=model, recipe=recipe, metrics=metrics))
    plain, flipped = (
        F.cross_entropy(network(images), train.targets).item() for images in (train.inputs, train.inputs.flip(3))
    )
    scored = runs.scored_by("augmented")
    assert flipped > 4 * plain and scored.train_loss[0] == pytest.approx((plain + flipped) / 2, rel=0.08)
    np.testing.assert_allclose(scored.test_loss, runs.test_loss)


def test_class_weights_act_on_training_alone():
    one = study(recipe=replace(EXACT, class_weights=(1.0, 4.0)), keep_weights=True, draws=2)
    weights = torch.tensor([1.0, 4.0], dtype=torch.float64)
    assert_matches_plain_loop(
        one,
        run(one),
        make_optimizer=lambda model: torch.optim.Adam(model.parameters(), lr=0.05),
        loss=lambda model, x, y: F.cross_entropy(model(x), y, weights),
    )


class Tagger(nn.Module):
    def __init__(self, classes_last):
        super().__init__()
        self.words, self.classes_last = nn.Embedding(9, 3), classes_last

    def forward(self, tokens):
        return self.words(tokens) if self.classes_last else self.words(tokens).transpose(1, 2)


@pytest.mark.parametrize("loss", [None, nn.CrossEntropyLoss(reduction="none")], ids=["default", "torch's"])
@pytest.mark.parametrize("classes_last", [True, False])
def test_padding_leaves_every_mean_and_the_accuracy(loss, classes_last):
    rng = np.random.default_rng(0)
    x = rng.integers(9, size=(60, 5))
    y = np.where(np.arange(5) < rng.integers(1, 6, (60, 1)), x % 2 + 1, -100)
    data = gt.data.Arrays(x[:40], y[:40], x[40:], y[40:])
    runs, model, (_, test, _) = first_run(study(data=data, model=lambda: Tagger(classes_last), loss=loss, recipe=EXACT))
    logits = model.words(test.inputs).detach()
    pairs = [(z[labels >= 0], torch.tensor(labels[labels >= 0])) for z, labels in zip(logits, y[40:], strict=True)]
    np.testing.assert_allclose(runs.test_losses[0], [F.cross_entropy(*pair) for pair in pairs], rtol=1e-9)
    assert runs.columns["test_accuracy"][0] == pytest.approx(
        np.mean([(z.argmax(1) == t).double().mean() for z, t in pairs])
    )


@pytest.mark.parametrize("n_train", [None, 24])
def test_samples_share_no_example_and_no_group(n_train):
    x, y, u, v = blobs()
    groups = np.arange(60) // 3, 100 + np.arange(40) // 2
    one = study(
        data=gt.data.Arrays(x, y, u, v, n_train=n_train, validation=12, groups=groups), model=gt.models.factory("mlp")
    )
    for draw in range(3):
        train, _, validation = gt.examples(one, draw)
        assert (len(train), len(validation)) == (n_train or 48, 12)
        assert not set(groups[0][train.rows]) & set(groups[0][validation.rows])


def test_label_noise_changes_that_share_of_the_training_labels_and_no_test_label():
    x, y, u, v = blobs(3000)
    train, test, _ = gt.examples(
        study(data=gt.data.Arrays(x, y, u, v, label_noise=0.2), model=gt.models.factory("mlp"))
    )
    assert np.mean(train.labels != y[train.rows]) == pytest.approx(0.2, abs=0.025)
    np.testing.assert_array_equal(test.labels, v)


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = mlp(inputs=4, outputs=3)

    def forward(self, left, right):
        return self.net(torch.cat([left, right], dim=1))


@pytest.mark.parametrize("form", ["dict", "tuple", "Datasets", "lazy"])
def test_nested_inputs_and_lazy_layers_train_like_one_array(form):
    x, y, u, v = blobs()
    expected = run(study(data=gt.data.Arrays(x, y, u, v), model=lambda: TwoInputs().net))
    split = {"dict": lambda a: {"right": a[..., 1:], "left": a[..., :1]}}.get(form, lambda a: (a[..., :1], a[..., 1:]))
    data, model = gt.data.Arrays(split(x), y, split(u), v), TwoInputs
    if form == "Datasets":
        data = gt.data.Datasets(*([(split(a), b) for a, b in zip(*pair, strict=True)] for pair in ((x, y), (u, v))))
    if form == "lazy":
        data, model = gt.data.Arrays(x, y, u, v), lambda: nn.Sequential(nn.LazyLinear(8), nn.Tanh(), nn.LazyLinear(3))
    np.testing.assert_allclose(run(study(data=data, model=model)).test_losses, expected.test_losses, rtol=1e-4)


def test_a_kept_network_standardises_raw_images_itself():
    x = np.random.default_rng(0).integers(0, 255, (40, 1, 4, 4), dtype=np.uint8)
    data = gt.data.Arrays(x[:30], np.arange(30) % 2, x[30:], np.arange(10) % 2, images=True)
    recipe = gt.Recipe(epochs=1, augmentation={"mean": (0.5,), "std": (0.2,)})
    runs, model, (_, test, _) = first_run(study(data=data, model=gt.models.factory("mlp"), recipe=recipe))
    for inputs in (test.inputs, torch.tensor(x[30:]), torch.tensor(x[30:]) / 255):
        assert F.cross_entropy(model(inputs), test.targets).item() == pytest.approx(runs.test_loss[0], rel=1e-5)
