"""A plain PyTorch loop."""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from experiments.benchmark.workloads import BETA, LAM, LR, Workload, pool_and_test, training_sets

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU, "silu": nn.SiLU}


def network(workload: Workload) -> nn.Module:
    activation, layers = ACTIVATIONS[workload.activation], []
    for before, after in workload.convolutions:
        layers += [nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after)]
        layers += [activation(), nn.MaxPool2d(2)]
    if layers:
        layers.append(nn.Flatten())
    for before, after in workload.dense:
        layers += [nn.Linear(before, after), activation()]
    return nn.Sequential(*layers[:-1])


def train(model: nn.Module, epochs: Iterable[Iterable[tuple[Tensor, Tensor]]]) -> None:
    optimizer = torch.optim.Adam(model.parameters(), LR, fused=True)
    for batches in epochs:
        for inputs, labels in batches:
            optimizer.zero_grad()
            losses = F.cross_entropy(model(inputs), labels, reduction="none")
            (losses.mean() + LAM * losses.square().mean() + BETA * losses.mean().square()).backward()
            optimizer.step()


def looped(workload: Workload, indices: range) -> tuple[np.ndarray, np.ndarray]:
    """One network's training loss and its test losses."""
    x, y = (torch.from_numpy(values[0]) for values in training_sets(workload, indices))
    torch.manual_seed(indices[0])
    model = network(workload).to(memory_format=torch.channels_last)
    orders = (torch.randperm(workload.n).split(workload.batch) for _ in range(workload.epochs))
    train(model, (((x[rows], y[rows]) for rows in order) for order in orders))
    model.eval()
    with torch.no_grad():
        train_losses, test_losses = (
            F.cross_entropy(torch.cat([model(part) for part in inputs.split(256)]), labels, reduction="none")
            for inputs, labels in ((x, y), map(torch.from_numpy, pool_and_test(workload)[1]))
        )
    return train_losses.mean()[None].numpy(), test_losses[None].numpy()
