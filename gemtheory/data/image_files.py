"""Image data sets as class folders or as Parquet shards."""

import os
from dataclasses import dataclass, field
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
    """`root` holds train/<class>/<image> and the like for val or test; or train*.parquet and val* or test*.parquet."""

    label_column: str | None = field(default=None, kw_only=True)

    def reading_options(self) -> list[Any]:
        return [self.label_column]

    def files(self, root: Path) -> list[Path]:
        return [path for split in _shards(root) or map(_images_below, _split_folders(root)) for path in split]

    def read(self, root: Path, state: str) -> Splits:
        if shards := _shards(root):
            train, test = (
                read_shards(paths, self.label_column, f"{state}-{index}") for index, paths in enumerate(shards)
            )
            return Splits(train, test)
        folders = _split_folders(root)
        ranks = {folder.name: rank for rank, folder in enumerate(_class_folders(folders[0]))}
        splits = []
        for index, folder in enumerate(folders):
            paths = _images_below(folder)
            names = [path.parts[len(folder.parts)] for path in paths]
            if strange := set(names) - set(ranks):
                raise InputError(f"{folder / min(strange)} is a class that {folders[0]} does not have")
            labels = np.array([ranks[name] for name in names])
            splits.append(opened(f"{state}-{index}", lambda p=paths, y=labels: (ImagePaths(p), y)))  # type: ignore[misc]
        return Splits(*splits)


@dataclass(frozen=True, eq=False)
class ImageNet(ImageFiles):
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


def _class_folders(split: Path) -> list[Path]:
    return sorted(path for path in split.iterdir() if path.is_dir() and not path.name.startswith((".", "__MACOSX")))


def _images_below(split: Path) -> list[Path]:
    paths = []
    for folder in _class_folders(split):
        found = [
            Path(parent, name)
            for parent, _, names in sorted(os.walk(folder))
            if f"{os.sep}." not in parent[len(str(folder)) :]
            for name in sorted(names)
            if name.lower().endswith(EXTENSIONS) and not name.startswith(".")
        ]
        if not found:
            raise InputError(f"the class folder {folder} has no images")
        paths += found
    if not paths:
        raise InputError(f"{split} has no class folders; sort its images into one folder for each class")
    return paths
