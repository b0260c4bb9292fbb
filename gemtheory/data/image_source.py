"""What image data sets on disk share."""

import hashlib
import os
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from gemtheory.data.backbones import IMAGENET_MEAN, IMAGENET_STD
from gemtheory.data.examples import IN_MEMORY_BYTES, Examples
from gemtheory.data.features import frozen_features
from gemtheory.data.pools import PoolSampler, PoolSource
from gemtheory.data.sampling import Images, Sampler
from gemtheory.digests import digest
from gemtheory.errors import InputError, first_line
from gemtheory.files import cache_folder
from gemtheory.settings import Count

IMAGENET_STATISTICS = Images(IMAGENET_MEAN, IMAGENET_STD)


class Splits(NamedTuple):
    train: Examples
    test: Examples


_OPEN: WeakValueDictionary[tuple[str, str], Examples] = WeakValueDictionary()  # the points of a sweep share one copy


@dataclass(frozen=True, eq=False)
class ImageSource(PoolSource):
    """Images in the folder `root`, or downloaded by torchvision if there is none.

    A `backbone` (a timm name, or a factory) is frozen, and its features become the inputs. It sees the images as its
    weights were published to, except that `backbone_size` may set another side.
    """

    root: Path | None = None
    backbone: Any = field(default=None, kw_only=True)
    backbone_size: Count | None = field(default=None, kw_only=True)

    statistics: ClassVar[Images] = IMAGENET_STATISTICS
    classes: ClassVar[int | None] = None
    nominal: ClassVar[tuple[int, int, tuple[int, int, int]] | None] = None  # training size, test size, image shape
    torchvision_name: ClassVar[str | None] = None
    system_folder: ClassVar[Path | None] = None  # where a Linux distribution's package puts it

    @abstractmethod
    def files(self, root: Path) -> Iterable[Path | str]:
        """Every file that `read` reads."""

    @abstractmethod
    def read(self, root: Path, state: str) -> Splits:
        """`state` changes whenever a file does."""

    def open(self) -> Sampler:
        root = self.root.expanduser() if self.root else self._download()
        if not root.is_dir():
            raise InputError(f"the data folder {root} does not exist; set data.root")
        state = digest(type(self).__name__, self.reading_options(), _stamps(self.files(root)))
        train, test = _OPEN.get((state, "train")), _OPEN.get((state, "test"))
        if train is None or test is None:
            train, test = _OPEN[state, "train"], _OPEN[state, "test"] = self.read(root, state)
        labels = np.union1d(train.targets, test.targets)
        if self.classes and labels.dtype.kind == "i" and (labels[0] < 0 or labels[-1] >= self.classes):
            name = type(self).__name__
            raise InputError(f"{root} has labels {labels[0]} to {labels[-1]}, but {name} has {self.classes} classes")
        if self.backbone is None:
            return PoolSampler(self, train, test, self.statistics, self.classes or len(labels))
        train, test = frozen_features([train, test], self.backbone, self.backbone_size)
        return PoolSampler(self, train, test, None, self.classes or len(labels))

    def reading_options(self) -> list[Any]:
        return []

    def stand_in(self) -> Sampler | None:
        if self.nominal is None or self.classes is None or (self.root and self.root.expanduser().is_dir()):
            return None
        *sizes, shape = self.nominal
        blank = np.zeros(shape, np.uint8)
        if self.backbone is not None:
            one = Examples(blank[None], np.zeros(1))
            blank = np.asarray(frozen_features([one], self.backbone, self.backbone_size)[0].inputs)[0]
        repeated = [np.broadcast_to(blank, (size, *blank.shape)) for size in sizes]
        repeated = [inputs.copy() if inputs.nbytes <= IN_MEMORY_BYTES else inputs for inputs in repeated]
        train, test = (Examples(inputs, np.arange(len(inputs)) % self.classes, "blank") for inputs in repeated)
        return PoolSampler(self, train, test, None if self.backbone else self.statistics, self.classes)

    def _download(self) -> Path:
        if self.system_folder and self.system_folder.is_dir():
            return self.system_folder
        if self.torchvision_name is None:
            raise InputError(f"{type(self).__name__} cannot be downloaded; set data.root to its folder")
        folder = cache_folder() / self.torchvision_name
        if not (folder / "complete").exists():
            from torchvision import datasets

            try:
                getattr(datasets, self.torchvision_name)(str(folder), download=True)
            except (OSError, RuntimeError) as error:
                raise InputError(
                    f"could not download {self.torchvision_name} ({first_line(error)}); set data.root to its folder"
                ) from None
            (folder / "complete").touch()
        return folder


def find_files(root: Path, *patterns: str) -> list[Path]:
    """The files of the first pattern that matches, in `root` or up to two folders below it, as archives unpack."""
    for depth in ("", "*/", "*/*/"):
        for pattern in patterns:
            found = sorted(path for path in root.glob(depth + pattern) if path.is_file() and path.name[0] != ".")
            if len({path.parent for path in found}) > 1:
                raise InputError(f"{found[0]} and {found[-1]} both match; set data.root to the folder of one")
            if found:
                return found
    return []


def _stamps(paths: Iterable[Path | str]) -> str:
    hasher = hashlib.sha256()
    for path in paths:
        stat = os.stat(path)  # noqa: PTH116
        hasher.update(repr((str(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return hasher.hexdigest()
