"""What a stack carries out in its own way."""

import numpy as np
import pytest
import torch
from cards import cnn, exact_study
from helpers import run
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import gemtheory as gt
from gemtheory.data.augmentation import Augmentation
from gemtheory.data.transforms import erase_and_mix
from gemtheory.learners.network.stacked import Stacked


def with_a_layer_used_twice():
    return nn.Sequential(*[nn.Linear(2, 2), nn.Tanh()] * 2, nn.Linear(2, 2))


def with_tied_weights():
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second)


@pytest.mark.parametrize("model", [with_a_layer_used_twice, with_tied_weights])
def test_shared_weights_train_in_a_stack(model, capsys):
    subject = exact_study(model=model, objectives={"erm": gt.ERM()})
    runs = run(subject, progress=True)
    said = capsys.readouterr().err
    assert "stacked, 2 wide" in said and "singly" not in said
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gemtheory.learners.network.execution.stack_width", lambda *_: None)
        np.testing.assert_allclose(runs.test_losses, run(subject).test_losses, rtol=1e-10)


def test_a_stack_convolves_in_bfloat16_on_a_cpu():
    class Convolutions(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten.convolution.default:
                dtypes.extend([args[0].dtype, args[1].dtype])
            return func(*args, **(kwargs or {}))

    dtypes, stack, images = [], Stacked.of([cnn(), cnn()], torch.device("cpu")), torch.randn(2, 6, 3, 8, 8)
    with Convolutions(), torch.autocast("cpu", torch.bfloat16):
        rough = stack(images)
    assert dtypes == [torch.bfloat16] * 4
    torch.testing.assert_close(rough.float(), stack(images), rtol=0, atol=0.03)


@pytest.mark.parametrize(("fill", "value"), [("zeros", 0), ("noise", "random")])
def test_erasing_is_torchvisions(fill, value):
    from torchvision.transforms import v2

    images = torch.randn(20, 3, 12, 12)
    torch.manual_seed(0)
    expected = torch.stack([v2.RandomErasing(0.5, value=value)(image) for image in images])
    torch.manual_seed(0)
    found, _ = erase_and_mix(Augmentation(erase=0.5, erase_with=fill), 2)(images, None)
    assert torch.equal(found, expected) and not torch.equal(found, images)
