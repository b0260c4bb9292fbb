"""CIFAR-10 and CIFAR-100, in their Python, binary and Parquet forms."""

import codecs
import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from gemtheory.data.examples import Examples
from gemtheory.data.image_files import ImageFiles
from gemtheory.data.image_source import Splits, find_files
from gemtheory.data.sampling import Images
from gemtheory.errors import InputError, first_line

SHAPE = (3, 32, 32)
PIXELS = 3 * 32 * 32


@dataclass(frozen=True, eq=False)
class CIFAR100(ImageFiles):
    """CIFAR-100 in its Python, binary or Parquet form, with the settings of `ImageFiles`."""

    statistics = Images((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761))
    classes = 100
    nominal = (50_000, 10_000, SHAPE)
    torchvision_name = "CIFAR100"
    batch_names: ClassVar[tuple[str, ...]] = ("train", "test")  # the last is the test set
    label_bytes: ClassVar[int] = 2  # before each image of the binary form; the last is the label
    label_key: ClassVar[str] = "fine_labels"

    def files(self, root: Path) -> Iterable[Path | str]:
        return self._batches(root) or super().files(root)

    def read(self, root: Path, state: str) -> Splits:
        paths = self._batches(root)
        if not paths:
            return super().read(root, state)
        *train, test = (self._binary(path) if path.suffix == ".bin" else self._pickled(path) for path in paths)
        images, labels = (np.concatenate(part) for part in zip(*train, strict=True))
        return Splits(Examples(images, labels), Examples(*test))

    def _batches(self, root: Path) -> list[Path]:
        test = find_files(root, self.batch_names[-1], f"{self.batch_names[-1]}.bin")
        paths = [test[0].with_stem(name) for name in self.batch_names] if test else []
        for path in paths:
            if not path.is_file():
                raise InputError(f"{path} is missing")
        return paths

    def _binary(self, path: Path) -> tuple[np.ndarray, np.ndarray]:
        content, size = np.fromfile(path, np.uint8), self.label_bytes + PIXELS
        if len(content) % size or not len(content):
            raise InputError(f"{path} has {len(content):,} bytes, which is not a whole number of {size}-byte records")
        records = content.reshape(-1, size)
        return records[:, self.label_bytes :].reshape(-1, *SHAPE).copy(), records[:, self.label_bytes - 1].astype(
            np.int64
        )

    def _pickled(self, path: Path) -> tuple[np.ndarray, np.ndarray]:
        try:
            with path.open("rb") as file:
                batch = _ArraysOnly(file, encoding="latin1").load()
            batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in batch.items()}
            labels = np.array(batch[self.label_key], np.int64)
            return np.array(batch["data"], np.uint8).reshape(len(labels), *SHAPE), labels
        except Exception as error:  # a damaged pickle can raise anything
            raise InputError(f"{path} is not a {type(self).__name__} batch: {first_line(error)}") from None


@dataclass(frozen=True, eq=False)
class CIFAR10(CIFAR100):
    """CIFAR-10 in its Python, binary or Parquet form, with the settings of `ImageFiles`."""

    statistics = Images((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616))
    classes = 10
    torchvision_name = "CIFAR10"
    batch_names = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
    label_bytes = 1
    label_key = "labels"


class _ArraysOnly(pickle.Unpickler):
    """A pickle can name any function. This admits only those that build arrays."""

    def find_class(self, module: str, name: str) -> Any:
        builders = [np.ndarray, np.dtype, np.zeros(1).__reduce__()[0], np.zeros(1).__reduce_ex__(5)[0]]
        builders += [np.int64(0).__reduce__()[0]]
        allowed = {("numpy", builder.__name__): builder for builder in builders if callable(builder)}
        allowed["_codecs", "encode"] = codecs.encode
        if (module.partition(".")[0], name) not in allowed:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and data may not run code")
        return allowed[module.partition(".")[0], name]
