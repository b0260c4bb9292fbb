"""A user's own arrays."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gemtheory.data.examples import Examples, as_array, group_numbers
from gemtheory.data.nested import example_shapes
from gemtheory.data.pools import PoolSampler, PoolSource
from gemtheory.data.sampling import Images, Sampler
from gemtheory.errors import InputError
from gemtheory.sharing import shared


@dataclass(frozen=True, eq=False)
class Arrays(PoolSource):
    """Your own NumPy arrays, tensors or pandas objects, one row for each example. Values reach the model as they are.

    Parameters
    ----------
    x_train, y_train, x_test, y_test
        Inputs and targets. Inputs may be a dict of arrays, which the model gets as keywords, or a tuple, which it gets
        in order.
    images
        Whether the inputs are 8-bit images [N, C, H, W], to be scaled to [0, 1] and open to augmentation.
    groups
        A pair of arrays that name the group, such as the patient, of each training and each test example.
    symmetry
        A function from arrays (x, y) to their mirror images. Draws and training then use either with equal odds, which
        gives Theorem 1's term B a lower bound.
    n_train, n_test, fraction, imbalance, imbalance_factor, fixed, validation, label_noise
        How draws are taken from the examples; see `PoolSource`.

    Examples
    --------
    >>> x, y = np.arange(200.0).reshape(100, 2), np.arange(100) % 2
    >>> data = gt.data.Arrays(x[:80], y[:80], x[80:], y[80:], n_train=30, validation=10)
    >>> [len(sample) for sample in gt.examples(gt.Study("mine", data, gt.models.factory("mlp")))]
    [30, 20, 10]
    """

    x_train: Any = field(repr=False)
    y_train: Any = field(repr=False)
    x_test: Any = field(repr=False)
    y_test: Any = field(repr=False)
    images: bool = field(default=False, kw_only=True)
    groups: Any = field(default=None, kw_only=True, repr=False)
    symmetry: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.open()

    def open(self) -> Sampler:
        train, test = with_groups(*_checked(self.x_train, self.y_train, self.x_test, self.y_test), self.groups)
        if self.images and not all(_are_images(examples.inputs) for examples in (train, test)):
            kind = getattr(train.inputs, "dtype", type(train.inputs).__name__)
            raise InputError(f"images must be uint8 of shape (N, C, H, W), not {kind} {example_shapes(train.inputs)}")
        images = Images((0.0,), (1.0,)) if self.images else None
        sampler = PoolSampler(self, train, test, images, symmetry=self.symmetry)
        if hasattr(self.x_train, "columns"):
            sampler.columns = list(self.x_train.columns)
        return sampler


@shared
def with_groups(train: Examples, test: Examples, groups: Any) -> tuple[Examples, Examples]:
    """`groups` is None, a pair of arrays, or one array for the training examples followed by the test examples."""
    if groups is None:
        return train, test
    if not (isinstance(groups, tuple | list) and len(groups) == 2):
        whole = as_array(groups, "groups", text_allowed=True)
        if len(whole) != len(train) + len(test):
            raise InputError("groups must be a pair: the group of each training example, and of each test example")
        groups = whole[: len(train)], whole[len(train) :]
    of_train, of_test = (as_array(side, "groups", text_allowed=True) for side in groups)
    in_both = np.intersect1d(of_train, of_test)
    if len(in_both):
        raise InputError(
            f"{len(in_both):,} groups, such as {in_both[0].item()!r}, have both training and test examples, which "
            "understates the gap; split the data by group, as gt.data.Table does"
        )
    return (
        replace(train, groups=group_numbers(groups[0], "groups[0]", len(train))),
        replace(test, groups=group_numbers(groups[1], "groups[1]", len(test))),
    )


@shared
def _checked(x_train: Any, y_train: Any, x_test: Any, y_test: Any) -> tuple[Examples, Examples]:
    train = Examples.checked(x_train, y_train, "x_train", "y_train")
    test = Examples.checked(_in_order_of(x_train, x_test), y_test, "x_test", "y_test")
    check_alike(train, test, ("y_train", "y_test"))
    return train, test


def check_alike(train: Examples, test: Examples, target_names: tuple[str, str]) -> None:
    shapes = [example_shapes(examples.inputs) if examples.in_memory else None for examples in (train, test)]
    if (None not in shapes and shapes[0] != shapes[1]) or train.targets[0].size != test.targets[0].size:
        raise InputError(
            f"training examples have shapes {shapes[0]} and {list(train.targets.shape[1:])}, but test examples "
            f"{shapes[1]} and {list(test.targets.shape[1:])}"
        )
    if (train.targets.dtype.kind in "US") != (test.targets.dtype.kind in "US"):
        raise InputError(f"one of {' and '.join(target_names)} holds text, and the other numbers")


def _in_order_of(x_train: Any, x_test: Any) -> Any:
    """Two data frames are matched by column name."""
    if not (hasattr(x_test, "columns") and hasattr(x_train, "columns")):
        return x_test
    if unmatched := set(x_test.columns) ^ set(x_train.columns):
        raise InputError(f"only one of x_train and x_test has the columns {sorted(map(str, unmatched))}")
    return x_test if list(x_test.columns) == list(x_train.columns) else x_test[list(x_train.columns)]


def _are_images(inputs: Any) -> bool:
    return isinstance(inputs, np.ndarray) and inputs.dtype == np.uint8 and inputs.ndim == 4 and inputs.shape[1] <= 4
