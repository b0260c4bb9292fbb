"""Inputs with their targets, in memory or read on demand."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch

from gemtheory.data.nested import is_nested, leaves, map_leaves
from gemtheory.digests import digest
from gemtheory.errors import InputError

IN_MEMORY_BYTES = 2 << 30  # larger sets are streamed
IGNORED_LABEL = -100  # as in torch
Symmetry = Callable[[np.ndarray, np.ndarray], tuple[Any, Any]]


class Stream(Protocol):
    """Inputs that are read one at a time: PIL images or tensors."""

    @property
    def digest(self) -> str: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Any: ...


@dataclass(frozen=True, eq=False)
class Examples:
    """Examples that a source holds.

    Attributes
    ----------
    inputs, targets
        One row for each example. Inputs are an array, a dict or tuple of arrays, or a `Stream`.
    origin
        If given, it identifies the inputs in place of their values.
    groups
        A number for each example, equal for those that belong together.
    """

    inputs: Any
    targets: np.ndarray
    origin: str | None = None
    groups: np.ndarray | None = None

    @classmethod
    def checked(cls, inputs: Any, targets: Any, x_name: str, y_name: str) -> "Examples":
        """From a user's NumPy, torch or pandas values."""
        y = as_array(targets, y_name, text_allowed=True)
        x = as_inputs(inputs, x_name, len(y))
        for part in leaves(x):
            if len(part) != len(y) or not len(y):
                raise InputError(
                    f"{x_name} has {len(part)} rows and {y_name} has {len(y)}; they need the same, above 0"
                )
        return cls(x, y)

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def in_memory(self) -> bool:
        return isinstance(self.inputs, np.ndarray) or is_nested(self.inputs)

    @cached_property
    def digest(self) -> str:
        """Integer labels of any width are the same labels."""
        return self.digest_with(self.targets.astype(np.int64) if self.targets.dtype.kind in "iub" else self.targets)

    def digest_with(self, targets: np.ndarray) -> str:
        if self.origin:
            content = self.origin
        elif is_nested(self.inputs):
            content = repr(map_leaves(digest, self.inputs))
        else:
            content = self.inputs if self.in_memory else self.inputs.digest
        return digest(content, targets) if self.groups is None else digest(content, targets, self.groups)

    def take(self, rows: np.ndarray) -> "Examples":
        """Some rows of examples that are in memory."""
        inputs = map_leaves(lambda part: part[rows], self.inputs)
        return Examples(inputs, self.targets[rows], groups=None if self.groups is None else self.groups[rows])

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        """Examples that are in memory, one after another. The groups of different parts stay apart."""
        inputs = map_leaves(lambda *arrays: np.concatenate(arrays), *(part.inputs for part in parts))
        groups = None
        if parts[0].groups is not None:
            groups = np.concatenate([np.asarray(part.groups) * len(parts) + index for index, part in enumerate(parts)])
        return cls(inputs, np.concatenate([part.targets for part in parts]), groups=groups)

    def has_label_other_than(self, ignored: int) -> np.ndarray:
        """A mask of the examples."""
        return (self.targets.reshape(len(self), -1) != ignored).any(axis=1)

    def with_label_noise(self, share: float, classes: np.ndarray, key: int) -> "Examples":
        """Each label becomes, with the probability `share`, one of the other `classes`, all equally likely."""
        rng, codes = np.random.default_rng(key), np.searchsorted(classes, self.targets)
        others = classes[(codes + rng.integers(1, len(classes), codes.shape)) % len(classes)]
        changed = (rng.random(codes.shape) < share) & np.isin(self.targets, classes)
        return replace(self, targets=np.where(changed, others, self.targets))

    def with_mirrors(self, symmetry: Symmetry) -> "Examples":
        """Each example followed by its mirror image, so that `row ^ 1` is the mirror of `row`."""
        if not isinstance(self.inputs, np.ndarray):
            raise InputError("a symmetry needs inputs that are one array, not a dict or tuple of them")
        x, y = (np.asarray(part) for part in symmetry(self.inputs.copy(), self.targets.copy()))
        back_x, back_y = symmetry(x.copy(), y.copy())
        undone = x.shape == self.inputs.shape and np.allclose(back_x, self.inputs, atol=1e-5)
        if not (undone and (np.allclose if y.dtype.kind == "f" else np.array_equal)(back_y, self.targets)):
            raise InputError("a symmetry applied twice must give the examples back, in the same shape")
        x, y = np.stack([self.inputs, x], axis=1), np.stack([self.targets, y], axis=1)
        groups = None if self.groups is None else self.groups.repeat(2)
        return Examples(x.reshape(-1, *x.shape[2:]), y.reshape(-1, *y.shape[2:]), groups=groups)


def as_inputs(values: Any, name: str, count: int | None = None) -> Any:
    """An array with a row for each of `count` examples, or a dict or tuple of such arrays."""
    if not _holds_arrays(values, name, count):
        array = as_array(values, name)
        return array[:, None] if array.ndim == 1 else array
    return _as_arrays(values, name)


def _holds_arrays(values: Any, name: str, count: int | None) -> bool:
    if not isinstance(values, tuple) or not all(hasattr(item, "__len__") for item in values):
        return isinstance(values, Mapping)
    if len(values) != count:
        return True
    if all(len(item) == count for item in values):
        raise InputError(
            f"{name} is a tuple of {count} arrays of {count} rows, which could be the model's arguments or the "
            "examples; give a dict of arguments, or one array of examples"
        )
    return False


def _as_arrays(values: Any, name: str) -> Any:
    if isinstance(values, Mapping | tuple) and not values:
        raise InputError(f"{name} is empty")
    if isinstance(values, Mapping):
        if not all(isinstance(key, str) for key in values):
            raise InputError(f"the keys of {name} must be the names of the model's arguments, not {list(values)}")
        return {key: _as_arrays(values[key], f"{name}[{key!r}]") for key in sorted(values)}
    if isinstance(values, tuple):
        return tuple(_as_arrays(item, f"{name}[{index}]") for index, item in enumerate(values))
    return as_array(values, name)


def classes_in(targets: np.ndarray, purpose: str) -> np.ndarray:
    """The sorted labels that occur, for a `purpose` that cannot do without classes."""
    classes = np.unique(targets)
    if classes.dtype.kind in "if":
        classes = classes[classes != IGNORED_LABEL]
    one_hot = targets.ndim == 2 and classes.tolist() == [0, 1] and (targets.sum(axis=1) == 1).all()
    if len(classes) < 2 or one_hot or (classes.dtype.kind == "f" and (classes != np.rint(classes)).any()):
        raise InputError(f"{purpose} needs class labels, of at least two classes")
    return classes


def group_numbers(groups: Any, name: str, count: int) -> np.ndarray:
    """A user's names or numbers of groups, as numbers from 0."""
    labels = as_array(groups, name, text_allowed=True)
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(f"{name} must name one group for each of the {count} examples, but has shape {labels.shape}")
    return np.unique(labels.reshape(-1), return_inverse=True)[1]


def as_array(values: Any, name: str, text_allowed: bool = False) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).detach().to_dense().cpu()
    elif hasattr(values, "toarray"):
        if (size := math.prod(values.shape) * values.dtype.itemsize) > IN_MEMORY_BYTES:
            raise InputError(
                f"{name} is a sparse matrix that takes {size / 2**30:,.1f} GiB when it is made dense, and the limit is "
                f"{IN_MEMORY_BYTES >> 30} GiB; keep fewer columns, or give a Dataset that makes one row dense at a time"
            )
        values = values.toarray()
    elif np.ma.is_masked(values):
        raise InputError(f"{name} has a masked value in row {np.argwhere(values.mask)[0][0]}")
    elif hasattr(values, "isna") and (missing := np.asarray(values.isna())).any():
        raise InputError(f"{name} has a missing value in row {np.argwhere(missing)[0][0]}")
    try:
        array = np.asarray(values)
        if array.dtype == object or (array.dtype.kind in "US" and not text_allowed):
            text = text_allowed and all(isinstance(value, str) for value in array.flat)
            array = array.astype(str if text else float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be an array of numbers{' or of text labels' * text_allowed}: {error}") from None
    if array.ndim == 0 or array.dtype.kind not in "fiubUS":
        raise InputError(f"{name} must have one row of real numbers for each example, not {array.dtype} {array.shape}")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(f"{name} has a missing or infinite value in row {np.argwhere(~np.isfinite(array))[0][0]}")
    # torch takes only these: native byte order, and no unsigned integers wider than a byte.
    dtype = np.dtype(np.int64) if array.dtype.kind == "u" and array.itemsize > 1 else array.dtype.newbyteorder("=")
    return np.require(array, dtype, ["C", "W"])
