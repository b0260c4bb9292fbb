"""The final networks of evidence/full_mobilenet.toml, scored by a plain loop, with two readings of the training loss.

python -m experiments.mobilenet_rescored STORE CIFAR100_PARQUET_FOLDER
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader

import gemtheory as gt
from experiments.benchmark import plain_cifar

STUDY = Path(__file__).parent / "evidence" / "full_mobilenet.toml"


@torch.no_grad()
def loss_as_logged(model: torch.nn.Module, split: plain_cifar.Split) -> float:
    """What a training loop would log for one more epoch, were the weights to stand still."""
    model.train()
    loader = DataLoader(plain_cifar.Pictures(split, plain_cifar.AUGMENT), 64, shuffle=True)
    total = sum(F.cross_entropy(model(images), labels, reduction="sum").item() for images, labels in loader)
    return total / len(split[1])


def rescored(study: gt.Study, store: Path, root: Path) -> Iterator[dict[str, str | float]]:
    train, test = (plain_cifar.read_split(root, split) for split in ("train", "test"))
    for objective in study.objectives:
        for model in gt.networks(study, store, objective):
            (clean, _), (test_loss, accuracy) = (plain_cifar.measure(model, split) for split in (train, test))
            torch.manual_seed(0)
            logged = loss_as_logged(model, train)  # last, as it moves BatchNorm's statistics
            yield {
                "objective": objective,
                "test accuracy": accuracy,
                "test loss": test_loss,
                "training loss": clean,
                "Γ": (test_loss - clean) ** 2,
                "training loss as logged": logged,
                "Γ as logged": (test_loss - logged) ** 2,
            }


if __name__ == "__main__":
    store, root = map(Path, sys.argv[1:])
    rows = rescored(gt.read_study(STUDY, {"data.root": str(root)}), store, root)
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.4f}".format))
