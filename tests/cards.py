"""Studies for a card, and the card: a real one under `pytest -m gpu`, or under `pytest -m simulated_card` none."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from helpers import run, study
from image_files import pictures
from torch import nn

import gemtheory as gt
from experiments.card.simulation import simulated_card

REAL = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")]
# Each is a block in which there is a card.
on_each_card = pytest.mark.parametrize(
    "card",
    [
        pytest.param(nullcontext, marks=REAL, id="real"),
        pytest.param(simulated_card, marks=pytest.mark.simulated_card, id="simulated"),
    ],
)
EXACT = {"lr": 0.02, "epochs": 3, "batch_size": 16, "precision": "float64"}
CROPS = {"crop": "padded", "padding": 1, "flip": True}


def cnn():
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3, groups=2), nn.BatchNorm2d(4)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))


def exact_study(recipe=(), **changes):
    return study(recipe=gt.Recipe(**EXACT | dict(recipe)), **{"draws": 2} | changes)


def image_study(recipe=(), side=8, **changes):
    data = gt.data.Arrays(*pictures(20, 3, side), *pictures(12, 3, side, seed=1), images=True)
    settings = {"optimizer": "sgd", "momentum": 0.9, "epochs": 2, "batch_size": 8, "augmentation": CROPS}
    return exact_study(
        settings | dict(recipe), **{"data": data, "model": cnn, "objectives": {"gem": gt.GEM()}} | changes
    )


def run_on(card, subject, store=None, **options):
    with card():
        return run(subject, store, device="cuda", **options)


def assert_close_runs(found, expected, tolerance=1e-7):
    assert found.arrays.keys() == expected.arrays.keys()
    np.testing.assert_allclose(found.train_loss, expected.train_loss, rtol=tolerance)
    for name, rows in expected.arrays.items():
        ours, theirs = np.asarray(found.arrays[name], float), np.asarray(rows, float)
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=tolerance, err_msg=name)
