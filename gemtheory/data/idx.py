"""MNIST and Fashion-MNIST, from IDX files."""

import gzip
import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gemtheory.data.examples import Examples
from gemtheory.data.image_source import ImageSource, Splits, find_files
from gemtheory.data.sampling import Images
from gemtheory.errors import InputError

STEMS = ("train-images?idx3", "train-labels?idx1", "t10k-images?idx3", "t10k-labels?idx1")


@dataclass(frozen=True, eq=False)
class MNIST(ImageSource):
    """MNIST, with the settings of `ImageFiles`. `root` holds the four IDX files, gzipped or not."""

    statistics = Images((0.1307,), (0.3081,))
    classes = 10
    nominal = (60_000, 10_000, (1, 28, 28))
    torchvision_name = "MNIST"

    def files(self, root: Path) -> list[Path]:
        found = {stem: find_files(root, f"{stem}-ubyte", f"{stem}-ubyte.gz") for stem in STEMS}
        for stem, paths in found.items():
            if not paths:
                raise InputError(f"{root} has no file {stem.replace('?', '-')}-ubyte, gzipped or not")
        return [paths[0] for paths in found.values()]

    def read(self, root: Path, state: str) -> Splits:
        paths = self.files(root)
        return Splits(_examples(*paths[:2]), _examples(*paths[2:]))


@dataclass(frozen=True, eq=False)
class FashionMNIST(MNIST):
    """Fashion-MNIST, read as `MNIST` is. Without a `root`, Debian's copy is used if it is installed."""

    statistics = Images((0.2860,), (0.3530,))
    torchvision_name = "FashionMNIST"
    system_folder = Path("/usr/share/datasets/fashion-mnist")


def _examples(image_path: Path, label_path: Path) -> Examples:
    images, labels = read_idx(image_path, 3), read_idx(label_path, 1)
    if len(images) != len(labels):
        raise InputError(f"{image_path} has {len(images)} images, but {label_path} has {len(labels)} labels")
    return Examples(images[:, None], labels.astype(np.int64))


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    header = 4 + 4 * dimensions
    if content[:4] != bytes([0, 0, 8, dimensions]) or len(content) < header:
        raise InputError(f"{path} is not an IDX file of bytes in {dimensions} dimensions")
    shape = np.frombuffer(content, ">u4", dimensions, offset=4).tolist()
    if len(content) - header != math.prod(shape):
        raise InputError(f"{path} should hold {math.prod(shape):,} values, but holds {len(content) - header:,}")
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape).copy()
