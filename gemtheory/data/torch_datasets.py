"""Any torch `Dataset`."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from gemtheory.data import examples
from gemtheory.data.arrays import check_alike, with_groups
from gemtheory.data.examples import Examples, as_array
from gemtheory.data.nested import example_shapes, leaves, map_leaves
from gemtheory.data.pixels import as_shown
from gemtheory.data.pools import PoolSampler, PoolSource
from gemtheory.data.sampling import Images, Sampler
from gemtheory.data.transforms import pixels_of
from gemtheory.errors import InputError
from gemtheory.seeds import seed_globals
from gemtheory.sharing import shared
from gemtheory.usercode.descriptions import describe

RANDOMNESS_PROBES = 32
TARGET_KEYS = ("labels", "label")


@dataclass(frozen=True, eq=False)
class Datasets(PoolSource):
    """Two torch Datasets. Each is read once to check it, and is held in memory if it fits and is not random.

    Parameters
    ----------
    train, test
        Their items are pairs (input, target), or dicts with the target under "labels" or "label". An input is a tensor,
        an array or a PIL image, or a dict or tuple of tensors.
    groups
        As in `Arrays`.
    n_train, n_test, fraction, imbalance, imbalance_factor, fixed, validation, label_noise
        How draws are taken from the examples; see `PoolSource`.
    """

    train: Any
    test: Any
    groups: Any = field(default=None, kw_only=True, repr=False)

    def open(self) -> Sampler:
        train, test, images, is_random = _read_both(self.train, self.test)
        sampler = PoolSampler(self, *with_groups(train, test, self.groups), images)
        if is_random:
            sampler.reading = [describe(self.train), describe(self.test)]
            sampler.noting(
                "A Dataset transforms its inputs at random, and its losses are measured with that transform. For the "
                "plain loss, leave augmentation to the recipe."
            )
        return sampler


@shared
def _read_both(train_set: Any, test_set: Any) -> tuple[Examples, Examples, Images | None, bool]:
    train_items, test_items = _Items(train_set, "train"), _Items(test_set, "test")
    is_random = train_items.is_random() or test_items.is_random()
    images = Images((0.0,), (1.0,)) if isinstance(train_items[0], Image.Image) else None
    train, test = train_items.read(keep=not is_random), test_items.read(keep=not is_random)
    if images is None:  # the recipe may bring images to one size
        check_alike(train, test, ("train's targets", "test's"))
    return train, _numbered_as(train_set, test_set, test), images, is_random


def _numbered_as(train_set: Any, test_set: Any, test: Examples) -> Examples:
    """An ImageFolder numbers the classes that it finds, so a test folder that lacks one shifts the rest."""
    (in_train, _), (in_test, is_transformed) = _class_numbers(train_set), _class_numbers(test_set)
    if not in_train or not in_test or all(in_train.get(name) == number for name, number in in_test.items()):
        return test
    if strange := sorted(in_test.keys() - in_train.keys()):
        raise InputError(f"the test set has the class {strange[0]!r}, and the training set does not")
    renumbered = {number: in_train[name] for name, number in in_test.items()}
    if is_transformed or test.targets.ndim != 1 or not renumbered.keys() >= set(test.targets.tolist()):
        raise InputError(
            "the training and test sets number their classes differently, and the test set's targets are not those "
            "numbers; give both the same class_to_idx"
        )
    return replace(test, targets=np.array([renumbered[number] for number in test.targets.tolist()]))


def _class_numbers(dataset: Any) -> tuple[dict[Any, int] | None, bool]:
    """The number of each class by its name, if the set says, and whether its targets are changed after that."""
    while not hasattr(dataset, "class_to_idx") and hasattr(dataset, "dataset"):  # a Subset, or the like
        dataset = dataset.dataset
    if isinstance(dataset, torch.utils.data.ConcatDataset):
        found = [_class_numbers(part) for part in dataset.datasets]
        if any(one[0] != found[0][0] for one in found if one[0] and found[0][0]):
            raise InputError(
                "the parts of a ConcatDataset number their classes differently; give them one class_to_idx"
            )
        return found[0]
    numbers = getattr(dataset, "class_to_idx", None)
    features = getattr(dataset, "features", None)  # Hugging Face's
    for key in TARGET_KEYS:
        if isinstance(features, Mapping) and hasattr(features.get(key), "names"):
            numbers = {name: number for number, name in enumerate(features[key].names)}
    return numbers, getattr(dataset, "target_transform", None) is not None


class _Items:
    """The inputs of a Dataset, as a Stream."""

    digest = ""

    def __init__(self, dataset: Any, name: str) -> None:
        self.name = name
        if isinstance(dataset, torch.utils.data.DataLoader):
            raise InputError(f"{name} is a DataLoader; give its `dataset`, and set batch_size in the recipe")
        if isinstance(dataset, torch.utils.data.IterableDataset):
            dataset = self._listed(dataset)
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and len(dataset)):
            raise InputError(f"{name} must be a Dataset with at least one example, not {type(dataset).__name__}")
        self.dataset = dataset

    def _listed(self, dataset: Any) -> list[Any]:
        """Draws need random access, so an iterable set is held whole."""
        seed_globals(0)
        items, size = [], 0
        for index, item in enumerate(dataset):
            items.append(item)
            size += 200 + sum(np.asarray(part).nbytes for part in leaves(self._split(item, index)[0]))
            if size > examples.IN_MEMORY_BYTES:
                raise InputError(f"{self.name} is an IterableDataset of over 2 GiB; give it __len__ and __getitem__")
        return items

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self._split(self.dataset[index], index)[0]

    def _split(self, item: Any, index: int) -> tuple[Any, Any]:
        """The input and the target."""
        if isinstance(item, Mapping) and len(keys := [key for key in TARGET_KEYS if key in item]) == 1:
            item = {key: value for key, value in item.items() if key != keys[0]}, item[keys[0]]
        if not isinstance(item, tuple | list) or len(item) != 2:
            got = f"{len(item)} values" if isinstance(item, tuple | list) else type(item).__name__
            raise InputError(
                f"{self.name}[{index}] must be a pair (input, target), not {got}; a model with several inputs takes "
                "items ((first, second), target), or dicts with the target under 'labels'"
            )
        inputs, target = item
        if isinstance(inputs, Image.Image):
            return as_shown(inputs), target
        if isinstance(inputs, Mapping):
            return {key: inputs[key] for key in sorted(inputs)}, target
        if isinstance(inputs, tuple) and all(np.isscalar(value) for value in inputs):  # one row of features
            return list(inputs), target
        return inputs, target

    def _pair(self, index: int, key: int) -> tuple[Any, Any]:
        """The input as arrays of one row, and the target."""
        seed_globals(key)
        inputs, target = self._split(self.dataset[index], index)

        def one_row(part: Any) -> np.ndarray:
            if isinstance(part, Image.Image):
                part = pixels_of(part)
            row = part[None] if isinstance(part, torch.Tensor) else [part]
            return as_array(row, f"the input of {self.name}[{index}]")

        return map_leaves(one_row, inputs), np.asarray(target.detach() if isinstance(target, torch.Tensor) else target)

    def is_random(self) -> bool:
        for probe in range(RANDOMNESS_PROBES):
            first, second = (leaves(self._pair(probe % len(self), key)[0]) for key in (2 * probe, 2 * probe + 1))
            if not all(map(np.array_equal, first, second)):
                return True
        return False

    def read(self, keep: bool) -> Examples:
        first, hasher, targets = self._pair(0, 0)[0], hashlib.sha256(), []
        inputs, shapes = None, example_shapes(first)
        if keep and sum(part.nbytes for part in leaves(first)) * len(self) <= examples.IN_MEMORY_BYTES:
            inputs = map_leaves(lambda part: np.empty((len(self), *part.shape[1:]), part.dtype), first)
        for index in tqdm(range(len(self)), f"Reading {self.name}", delay=2, mininterval=2):
            x, y = self._pair(index, index)
            if example_shapes(x) != shapes:
                if not isinstance(self[0], Image.Image):
                    raise InputError(
                        f"{self.name}[{index}] has shape {example_shapes(x)}, but {self.name}[0] has {shapes}; pad "
                        "all examples to one length"
                    )
                inputs = None
            if inputs is not None:
                # A first example of whole numbers must not round the later ones.
                inputs = map_leaves(lambda held, part: held.astype(np.result_type(held, part), copy=False), inputs, x)
                for held, part in zip(leaves(inputs), leaves(x), strict=True):
                    held[index] = part[0]
            for part in leaves(x):
                hasher.update(part.tobytes())
            targets.append(y)
        self.digest = hasher.hexdigest()
        return Examples(self if inputs is None else inputs, as_array(targets, f"{self.name}'s targets", True))
