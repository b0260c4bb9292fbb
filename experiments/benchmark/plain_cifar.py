"""The CRD recipe as an ordinary PyTorch loop, with a DataLoader, PIL and torchvision's transforms.

It shares only the network's definition with gemtheory.
"""

import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

NORMALISE = [transforms.ToTensor(), transforms.Normalize((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761))]
MEASURE = transforms.Compose(NORMALISE)
AUGMENT = transforms.Compose([transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip(), *NORMALISE])
Split = tuple[np.ndarray, np.ndarray]


def read_split(root: Path, split: str) -> Split:
    rows = [row for path in sorted(root.glob(f"{split}*.parquet")) for row in pq.read_table(path).to_pylist()]
    images = [np.asarray(Image.open(io.BytesIO(row["img"]["bytes"])).convert("RGB")) for row in rows]
    return np.stack(images), np.array([row["fine_label"] for row in rows])


def random_split(count: int) -> Split:
    """For timing, as random pixels cost what real ones do."""
    return np.random.default_rng(count).integers(0, 256, (count, 32, 32, 3), np.uint8), np.arange(count) % 100


class Pictures(Dataset):
    def __init__(self, split: Split, transform: Callable) -> None:
        self.images, self.labels, self.transform = *split, transform

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


def train(
    model: torch.nn.Module, split: Split, lr: float, epochs: int, milestones: Sequence[int] = (), loaders: int = 0
) -> Iterator[int]:
    """Yields the number of each finished epoch."""
    optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9, weight_decay=5e-4)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, milestones, 0.1)
    options = {"num_workers": loaders, "persistent_workers": True, "pin_memory": True} if loaders else {}
    loader, device = DataLoader(Pictures(split, AUGMENT), 64, shuffle=True, **options), next(model.parameters()).device
    for epoch in range(1, epochs + 1):
        model.train()
        for images, labels in loader:
            images, labels = images.to(device, non_blocking=True), labels.to(device, non_blocking=True)
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()
        scheduler.step()
        yield epoch


@torch.no_grad()
def measure(model: torch.nn.Module, split: Split) -> tuple[float, float]:
    """Loss and accuracy."""
    model.eval()
    logits = torch.cat([model(images) for images, _ in DataLoader(Pictures(split, MEASURE), 64)])
    labels = torch.from_numpy(split[1])
    return F.cross_entropy(logits, labels).item(), (logits.argmax(dim=1) == labels).float().mean().item()
