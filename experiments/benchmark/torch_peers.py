"""A plain loop, and hand-written `torch.func.vmap`. Each function trains one stack and gives its losses."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap

from experiments.benchmark.workloads import BETA, LAM, LR, Workload, draw


class Perceptron(nn.Module):
    """An MLP as a user would write it."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes))

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = F.relu(layer(x))
        return last(x)


def network(workload: Workload) -> nn.Module:
    if workload.sizes:
        return Perceptron(workload.sizes)
    units = [
        [nn.Conv2d(a, b, 3, padding=1, bias=False), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2)]
        for a, b in ((1, 16), (16, 32))
    ]
    return nn.Sequential(*units[0], *units[1], nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


def gem(losses: Tensor) -> Tensor:
    mean = losses.mean(-1)
    return (mean + LAM * losses.square().mean(-1) + BETA * mean.square()).sum()


def plain(workload: Workload, scratch: Path, indices: range) -> tuple[np.ndarray, np.ndarray]:
    (x, y), (x_test, y_test) = ([torch.from_numpy(a) for a in split] for split in draw(workload, scratch, indices))
    x, y, (x_test, y_test) = x[0], y[0], (x_test[0], y_test[0]) if workload.on_spirals else (x_test, y_test)
    torch.manual_seed(indices[0])
    model = network(workload)
    optimizer = torch.optim.Adam(model.parameters(), LR, fused=True)
    for _ in range(workload.epochs):
        for rows in torch.randperm(workload.n).split(workload.batch):
            optimizer.zero_grad()
            gem(F.cross_entropy(model(x[rows]), y[rows], reduction="none")).backward()
            optimizer.step()
    model.eval()
    with torch.no_grad():
        train, test = (
            F.cross_entropy(torch.cat([model(c) for c in a.split(256)]), b, reduction="none")
            for a, b in ((x, y), (x_test, y_test))
        )
    return train.mean()[None].numpy(), test[None].numpy()


def vmapped(workload: Workload, scratch: Path, indices: range) -> tuple[np.ndarray, np.ndarray]:
    (x, y), (x_test, y_test) = ([torch.from_numpy(a) for a in split] for split in draw(workload, scratch, indices))
    torch.manual_seed(indices[0])
    models = [network(workload) for _ in indices]
    parameters, buffers = stack_module_state(models)

    def losses(inputs: Tensor, labels: Tensor, axis: int | None = 0) -> Tensor:
        logits = vmap(lambda p, b, one: functional_call(models[0], (p, b), (one,)), (0, 0, axis))(
            parameters, buffers, inputs
        )
        return F.cross_entropy(logits.transpose(1, 2), labels.expand(len(models), -1), reduction="none")

    optimizer, members = torch.optim.Adam(parameters.values(), LR, fused=True), torch.arange(len(models))[:, None]
    for _ in range(workload.epochs):
        for rows in torch.rand(len(models), workload.n).argsort(dim=1).split(workload.batch, dim=1):
            optimizer.zero_grad()
            gem(losses(x[members, rows], y[members, rows])).backward()
            optimizer.step()
    models[0].eval()
    with torch.no_grad():
        return losses(x, y).mean(1).numpy(), losses(x_test, y_test, 0 if workload.on_spirals else None).numpy()
