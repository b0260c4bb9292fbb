"""Run under torchrun by test_ranks.py, which also runs these studies in one process."""

import json
from pathlib import Path

import numpy as np
import torch
from helpers import mlp, study
from torch import nn

import gemtheory as gt


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.ones(4))

    def forward(self, x):
        return x @ self.w


def identity_loss(outputs, targets):
    return outputs


# The losses of these inputs are 1, 1, 3, 3 in training and 4, 0, 0 in the test.
KNOWN = gt.data.Arrays(np.diag([1.0, 1, 3, 3]), np.zeros(4), np.diag([4.0, 0, 0, 0])[:3], np.zeros(3))
EXACT = {"optimizer": "sgd", "lr": 0.1, "epochs": 2, "batch_size": 16, "precision": "float64"}
OBJECTIVES = {"gem": gt.GEM(0.2, 0.4), "dom": gt.DOM(0.95, 0, True)}
STUDIES = [
    study(
        name="known",
        data=KNOWN,
        model=Scale,
        loss=identity_loss,
        recipe=gt.Recipe(optimizer="sgd", lr=1, epochs=1),
        objectives={"gem": gt.GEM()},
        draws=1,
        keep_weights=True,
        curve_epochs=(0,),
    ),
    study(
        name="uneven",
        data=gt.data.Spirals(33, 30),
        recipe=gt.Recipe(**EXACT, clip_norm=0.3),
        objectives=OBJECTIVES,
        draws=2,
    ),
    study(name="accumulated", model=mlp, recipe=gt.Recipe(**EXACT, micro_batches=3), objectives=OBJECTIVES, draws=1),
]

if __name__ == "__main__":
    for one in STUDIES:
        gt.run(one, "store", device="cpu", progress=False)
    rank = torch.distributed.get_rank()
    losses = torch.tensor([[1.0, 1.0], [3.0, 3.0]][rank], requires_grad=True)
    value = losses.mean() + gt.gem_penalty(losses)
    value.backward()

    torch.manual_seed(0)
    model, x, y = nn.Linear(3, 2), torch.randn(5, 3), torch.tensor([0, 1, 1, -100, 0])
    whole = torch.autograd.grad(gt.GEMLoss(0.2, 0.4, sync=False)(model(x), y), model.weight)[0]
    rows = [slice(0, 3), slice(3, 5)][rank]
    parallel = nn.parallel.DistributedDataParallel(model)
    gt.GEMLoss(0.2, 0.4)(parallel(x[rows]), y[rows]).backward()
    torch.testing.assert_close(model.weight.grad, whole)
    Path(f"rank{rank}.json").write_text(json.dumps([value.item(), *losses.grad.tolist()]))
    torch.distributed.destroy_process_group()
