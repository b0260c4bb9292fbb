"""Image data sets as class folders or as Parquet shards."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from gemtheory.data.encoded import ImagePaths, opened
from gemtheory.data.image_source import ImageSource, Splits, find_files
from gemtheory.data.parquet import read_shards
from gemtheory.errors import InputError

EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
TEST_NAMES = ("val", "validation", "test")  # where there are both, the test split is often unlabelled


@dataclass(frozen=True, eq=False)
class ImageFiles(ImageSource):
    """Images in folders or in Parquet files.

    Parameters
    ----------
    root
        A folder with `train/<class>/<image>` and the like for `val` or `test`; or with `train*.parquet` and
        `val*.parquet` or `test*.parquet`.
    label_column
        The Parquet column of the labels, if it has no usual name.
    """

    label_column: str | None = field(default=None, kw_only=True)

    def reading_options(self) -> list[Any]:
        return [self.label_column]

    def files(self, root: Path) -> Iterable[Path | str]:
        if shards := _shards(root):
            return chain(*shards)
        return (path for split in _split_folders(root) for one in _class_folders(split) for path in _images_in(one))

    def read(self, root: Path, state: str) -> Splits:
        if shards := _shards(root):
            return Splits(*(read_shards(paths, self.label_column, f"{state}-{i}") for i, paths in enumerate(shards)))
        splits = _split_folders(root)
        return Splits(*(opened(f"{state}-{i}", partial(_labelled, split, splits[0])) for i, split in enumerate(splits)))


@dataclass(frozen=True, eq=False)
class ImageNet(ImageFiles):
    """ImageNet's 1,000 classes, from a `root` as `ImageFiles` describes it."""

    classes = 1000
    nominal = (1_281_167, 50_000, (3, 375, 500))


def _shards(root: Path) -> list[list[Path]]:
    train = find_files(root, "train*.parquet", "train/*.parquet")
    if not train:
        return []
    test = find_files(root, *(f"{name}{rest}.parquet" for name in TEST_NAMES for rest in ("*", "/*")))
    if not test:
        raise InputError(f"{root} has training shards, but no val*.parquet or test*.parquet")
    return [train, test]


def _split_folders(root: Path) -> list[Path]:
    tests = [root / name for name in TEST_NAMES if (root / name).is_dir()]
    if not (root / "train").is_dir() or not tests:
        raise InputError(f"{root} has neither the data set's own files, nor Parquet shards, nor folders train and val")
    return [root / "train", tests[0]]


def _labelled(split: Path, train: Path) -> tuple[ImagePaths, np.ndarray]:
    """A label is its folder's rank among the training classes."""
    ranks = {folder.name: rank for rank, folder in enumerate(_class_folders(train))}
    paths: list[str] = []
    labels: list[int] = []
    for folder in _class_folders(split):
        if folder.name not in ranks:
            raise InputError(f"{folder} is a class that {train} does not have")
        paths += _images_in(folder)
        labels += [ranks[folder.name]] * (len(paths) - len(labels))
    return ImagePaths(paths), np.array(labels)


def _class_folders(split: Path) -> list[Path]:
    folders = sorted(path for path in split.iterdir() if path.is_dir() and not path.name.startswith((".", "__MACOSX")))
    if not folders:
        raise InputError(f"{split} has no class folders; sort its images into one folder for each class")
    return folders


def _images_in(folder: Path) -> list[str]:
    """As strings: a million `Path`s take a gigabyte."""
    top = str(folder.absolute())
    found = [
        f"{parent}{os.sep}{name}"
        for parent, _, names in sorted(os.walk(top))
        if f"{os.sep}." not in parent[len(top) :]
        for name in sorted(names)
        if name.lower().endswith(EXTENSIONS) and not name.startswith(".")
    ]
    if not found:
        raise InputError(f"the class folder {folder} has no images")
    return found
