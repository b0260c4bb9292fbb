"""Ten epochs of resnet20 on CIFAR-100, through gemtheory or through a plain loop.

python -m experiments.resnet20_against_plain_loop {gemtheory,plain} CIFAR100_PARQUET_FOLDER
"""

import sys
from pathlib import Path

import torch

import gemtheory as gt
from experiments.benchmark import plain_cifar

EPOCHS, EVERY = 10, 2
MILESTONES = (7, 8, 9)  # the first epochs after 150, 180 and 210 of 240, in proportion


def plain(root: Path) -> None:
    torch.manual_seed(0)
    model = gt.models.build("resnet20", num_classes=100)
    train, test = (plain_cifar.read_split(root, split) for split in ("train", "test"))
    print("epoch train_loss train_accuracy test_loss test_accuracy")
    for epoch in plain_cifar.train(model, train, 0.05, EPOCHS, MILESTONES):
        if epoch % EVERY == 0:
            print(
                epoch,
                *(f"{value:.4f}" for split in (train, test) for value in plain_cifar.measure(model, split)),
                flush=True,
            )


def ours(root: Path) -> None:
    settings = {"data.root": str(root), "recipe.epochs": EPOCHS, "draws": 1, "curve_every": EVERY}
    settings |= {"objectives.gem": None, "objectives.dom": None}
    study = gt.read_study(Path(__file__).parent / "paper" / "table1.toml", settings).studies["resnet20"]
    print(gt.run(study).curves().to_string())


if __name__ == "__main__":
    {"gemtheory": ours, "plain": plain}[sys.argv[1]](Path(sys.argv[2]))
