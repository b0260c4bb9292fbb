from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import assert_matches_plain_loop, dropout_mlp, run, study
from image_files import pictures

import gemtheory as gt

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")]
EXACT = gt.Recipe(lr=0.05, epochs=3, batch_size=16, precision="float64", clip_norm=0.5)


def image_study(**recipe):
    data = gt.data.Arrays(*pictures(64, 10), *pictures(32, 10, seed=1), images=True)
    settings = {
        "optimizer": "sgd",
        "lr": 0.01,
        "epochs": 2,
        "batch_size": 32,
        "augmentation": {"crop": "padded", "flip": True},
    }
    model = gt.models.factory("resnet20", num_classes=10)
    return study(data=data, model=model, recipe=gt.Recipe(**settings | recipe), objectives={"gem": gt.GEM()}, draws=2)


def test_a_stack_on_the_card_matches_a_plain_loop():
    subject = study(recipe=EXACT, keep_weights=True)
    runs = run(subject, device="cuda")
    assert_matches_plain_loop(
        subject, runs, 1e-5, make_optimizer=lambda m: torch.optim.Adam(m.parameters(), 0.05), clip=0.5
    )


def test_dropout_and_augmentation_are_the_same_on_the_card():
    for subject in (study(model=dropout_mlp, recipe=EXACT), image_study(precision="float64")):
        np.testing.assert_allclose(*(run(subject, device=d, width=2).test_losses for d in ("cuda", "cpu")), atol=1e-4)


def test_bfloat16_is_close_to_float32():
    np.testing.assert_allclose(
        *(run(image_study(precision=p), device="cuda").test_loss for p in ("bfloat16", "model")), rtol=0.05
    )


def test_loader_processes_feed_the_card():
    subject = image_study(augmentation={"size": 32, "crop": "resized", "mixup": 0.2}, precision="float64")
    np.testing.assert_allclose(*(run(subject, device=d).test_losses for d in ("cuda", "cpu")), atol=1e-4)


@pytest.mark.parametrize("stacked", [True, False])
def test_no_step_waits_for_the_card(stacked):
    from gemtheory.learners.network.loop import Training
    from gemtheory.runner.preparation import prepare

    subject, card = image_study(epochs=1, batch_size=8), torch.device("cuda", 0)
    job = prepare(subject, subject.data.open(), card).jobs["gem"]
    job = replace(job, execution=replace(job.execution, stacked=stacked))
    steps = Training(job, np.array([[0, 0, 0], [1, 0, 0]][: 1 + stacked]), card).steps()
    next(steps)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert list(steps)[-1] == 1
    finally:
        torch.cuda.set_sync_debug_mode("default")
