"""Small studies, and a plain PyTorch loop to hold them against."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import gemtheory as gt
from gemtheory import seeds
from gemtheory.runner.preparation import prepare
from gemtheory.seeds import Purpose

REPOSITORY = Path(__file__).parents[1]


def mlp(width=8, inputs=2, outputs=2):
    return nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, outputs))


def dropout_mlp():
    return nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Dropout(0.5), nn.Linear(8, 2))


def study(**changes):
    base = gt.Study("small", gt.data.Spirals(40, 30), mlp, gt.Recipe(lr=0.02, epochs=3, batch_size=16), draws=4)
    return replace(base, **changes)


def run(study, store=None, jobs=1, **options):
    """In a new store, unless one is given."""
    return gt.run(study, store or tempfile.mkdtemp(dir="."), jobs, **{"progress": False, "device": "cpu", **options})


def started(study, arm, runs=1, device="cpu", **options):
    """The first runs of one arm, ready to train."""
    job = prepare(study, torch.device(device), **options).jobs[arm]
    return job.learner.start(job.group(np.arange(runs)[:, None] * [1, 0, 0], torch.device(device)))


def blobs(n=60, m=40, classes=3, features=4, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(n + m) % classes
    x = rng.normal(size=(n + m, features)) + y[:, None]
    return x[:n], y[:n], x[n:], y[n:]


def assert_same_runs(a, b):
    assert a.to_frame().equals(b.to_frame())
    np.testing.assert_array_equal(a.test_losses, b.test_losses)


def kept_state(runs, row):
    return {
        name[8:]: torch.as_tensor(np.asarray(rows)[row]) for name, rows in runs.arrays.items() if name[:8] == "weights."
    }


def cross_entropy(model, x, y):
    return F.cross_entropy(model(x), y)


def algorithm_1(model, x, y, lam=0.005, beta=0.05, smoothing=0.0):
    logits = model(x)
    nll = -logits.log_softmax(1)[torch.arange(len(y)), y]
    return F.cross_entropy(logits, y, label_smoothing=smoothing) + lam * (nll * nll).mean() + beta * nll.mean() ** 2


def plain_loop(study, draw, make_optimizer, loss=cross_entropy, make_scheduler=None, clip=None, seed=0):
    """Takes from gemtheory only the data, the initial seed and the batch order. Gives the model, D and T."""
    sets = [
        (torch.tensor(part.examples.inputs[part.rows]), torch.tensor(part.examples.targets[part.rows]))
        for part in study.data.open().draw(study.root_seed, draw)
    ]
    torch.manual_seed(int(seeds.stream(study.root_seed, Purpose.INITIALISATION, draw, seed)))
    model = study.model().double()
    sets = [(x.double() if x.is_floating_point() else x, y) for x, y in sets]
    (x, y), optimizer = sets[0], make_optimizer(model)
    scheduler = make_scheduler and make_scheduler(optimizer)
    order_key = seeds.stream(study.root_seed, Purpose.BATCH_ORDER, [draw], seed, 0)
    for epoch in range(study.recipe.epochs):
        for rows in torch.tensor(seeds.permutations(seeds.derive(order_key, epoch), len(x))[0]).split(
            study.recipe.batch_size
        ):
            optimizer.zero_grad()
            loss(model, x[rows], y[rows]).backward()
            if clip:
                nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimizer.step()
        if scheduler:
            scheduler.step()
    return model.eval(), *sets


def assert_matches_plain_loop(study, runs, tolerance=1e-10, **options):
    for row, draw in enumerate(runs.columns["draw"]):
        model, train, test = plain_loop(study, draw, seed=runs.columns["seed"][row], **options)
        with torch.no_grad():
            model(train[0])  # weights are kept after they are measured, and a forward pass may change them
        state = dict([*model.named_parameters(), *model.named_buffers()])  # a tied tensor is kept once
        torch.testing.assert_close(kept_state(runs, row), state, rtol=0, atol=tolerance)
        with torch.no_grad():
            assert abs(runs.train_loss[row] - cross_entropy(model, *train).item()) < tolerance
            expected = F.cross_entropy(model(test[0]), test[1], reduction="none")
            np.testing.assert_allclose(runs.test_losses[row], expected, rtol=0, atol=tolerance)
            assert runs.columns["test_accuracy"][row] == (model(test[0]).argmax(1) == test[1]).double().mean()
