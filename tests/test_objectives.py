"""Each objective against its equation, written out for one network and trained by a plain loop."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from helpers import assert_matches_plain_loop, assert_same_runs, dropout_mlp, run, study
from torch import nn

import gemtheory as gt
from gemtheory.measuring.tasks import Task
from gemtheory.study.objectives import Batch


def shift(x):
    return 0.7 * x + 0.1


def nll(model, x, y):
    return -model(x).log_softmax(1).gather(1, y[:, None])[:, 0]


def cross(model, x, other):
    return -(model(x).softmax(1) * model(other).log_softmax(1)).sum(1).mean()


def case_2(model, x, y):
    distorted = nll(model, shift(x), y)
    return nll(model, x, y).mean() + 0.2 * (distorted**2).mean() + 0.4 * distorted.mean() ** 2


def step_matched(model, x, y):
    losses = nll(model, x, y)
    return losses.mean() * (1 + 2 * 0.2 * losses + 2 * 0.4 * losses.mean()).mean().item()


def dom(threshold):
    def loss(model, x, y):
        losses = nll(model, x, y)
        return losses[losses >= threshold(losses)].sum() / len(y)

    return loss


@dataclass
class Focal(gt.Objective):
    power: float = 2

    def __call__(self, batch):
        return (1 - (-batch.losses).exp()) ** self.power * batch.losses


EQUATIONS = {
    "erm": (gt.ERM(), lambda m, x, y: nll(m, x, y).mean()),
    "case 2": (gt.GEM(0.2, 0.4, shift), case_2),
    "step-matched": (gt.StepMatchedERM(0.2, 0.4), step_matched),
    "smoothing": (gt.LabelSmoothing(0.2), lambda m, x, y: 0.8 * nll(m, x, y).mean() - 0.2 * m(x).log_softmax(1).mean()),
    "confidence": (gt.ConfidencePenalty(0.5), lambda m, x, y: nll(m, x, y).mean() - 0.5 * cross(m, x, x)),
    "dom": (gt.DOM(0.69, start=0), dom(lambda losses: 0.69)),
    "adaptive dom": (gt.DOM(0.95, start=0, adaptive=True), dom(lambda losses: 0.95 * losses.mean())),
    "stability": (
        gt.StabilityTraining(shift=shift, tau=0.3),
        lambda m, x, y: nll(m, x, y).mean() + 0.3 * cross(m, x, shift(x)),
    ),
    "both": (gt.CleanPlusShifted(shift=shift), lambda m, x, y: nll(m, torch.cat([x, shift(x)]), y.repeat(2)).mean()),
    "own class": (Focal(), lambda m, x, y: ((1 - m(x).softmax(1)[range(len(y)), y]) ** 2 * nll(m, x, y)).mean()),
    "own function": (lambda batch: batch.losses**2, lambda m, x, y: (nll(m, x, y) ** 2).mean()),
}


def spirals(n, rng):
    x, y = gt.data.Spirals().sample(n, rng)
    return x.astype(float), y


@pytest.mark.parametrize("name", EQUATIONS)
@pytest.mark.parametrize("micro_batches", [1, 3])
def test_objective_is_its_equation(name, micro_batches):
    objective, equation = EQUATIONS[name]
    recipe = gt.Recipe(
        optimizer="sgd", lr=0.3, epochs=2, batch_size=16, precision="float64", micro_batches=micro_batches
    )
    subject = study(
        data=gt.data.Generator(spirals, 40, 30), recipe=recipe, objectives={name: objective}, keep_weights=True, draws=2
    )
    assert_matches_plain_loop(
        subject, run(subject), make_optimizer=lambda m: torch.optim.SGD(m.parameters(), 0.3), loss=equation
    )


def test_held_out_gem_penalises_only_its_split():
    errors = torch.linspace(0.5, 2, 200, dtype=torch.float64).reshape(1, 200, 1).requires_grad_()

    def value(objective):
        task, mean = Task("mse", (1,), torch.float64), lambda values: values.detach().mean(1, keepdim=True)
        return objective(
            Batch(task, errors, 0 * errors.detach(), None, torch.arange(200)[None], torch.tensor(0.0), 0.0, mean)
        ).mean()

    held = torch.autograd.grad(value(gt.HeldOutGEM(0, 0, 0.25)), errors)[0].flatten() == 0
    losses = errors.flatten() ** 2
    expected = losses[~held].mean() + 0.2 * (losses[held] ** 2).mean() + 0.4 * losses[held].mean() ** 2
    ours = value(gt.HeldOutGEM(0.2, 0.4, 0.25))
    assert abs(held.sum() - 50) <= 2 and abs(held[:100].sum() - 25) <= 2
    torch.testing.assert_close(
        [ours, *torch.autograd.grad(ours, errors)], [expected, *torch.autograd.grad(expected, errors)]
    )


def test_dom_is_erm_until_it_starts():
    recipe = gt.Recipe(epochs=6, batch_size=16)
    runs = run(study(recipe=recipe, objectives={"erm": gt.ERM(), "dom": gt.DOM(0.69, start=1 / 3)}, curve_every=1))
    same = [np.array_equal(runs["erm"].at(epoch).test_loss, runs["dom"].at(epoch).test_loss) for epoch in range(5)]
    assert same == [True, True, True, False, False]


def test_the_dropout_objective_sets_the_models_rate():
    def without():
        return nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Dropout(0), nn.Linear(8, 2))

    assert_same_runs(run(study(model=without, objectives={"erm": gt.Dropout(0.5)})), run(study(model=dropout_mlp)))


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (gt.Dropout(), "nn.Dropout layers"),
        (gt.StabilityTraining(), "needs a shift"),
        (gt.GEM(shift=gt.data.JPEG(10)), "8-bit images"),
        (lambda batch: batch.losses.mean(), "for each network and example"),
        (lambda batch: batch.losses * batch.losses.mean(), "mixes the networks"),
        (gt.GEM, "an instance"),
        (gt.GEMLoss(), "an instance"),
    ],
)
def test_unusable_objectives_are_refused(objective, message):
    with pytest.raises(gt.InputError, match=message):
        run(study(objectives={"mine": objective}))
