"""Inputs with their targets, in memory or read on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch

from gemtheory.digests import digest
from gemtheory.errors import InputError

IN_MEMORY_BYTES = 2 << 30  # larger sets are streamed
Symmetry = Callable[[np.ndarray, np.ndarray], tuple[Any, Any]]


class Stream(Protocol):
    """Inputs that are read one at a time: PIL images or tensors."""

    @property
    def digest(self) -> str: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Any: ...


@dataclass(frozen=True, eq=False)
class Examples:
    inputs: np.ndarray | Stream
    targets: np.ndarray
    origin: str | None = None  # identifies the inputs in place of their values

    @classmethod
    def checked(cls, inputs: Any, targets: Any, x_name: str, y_name: str) -> "Examples":
        """From a user's NumPy, torch or pandas values."""
        x, y = as_array(inputs, x_name), as_array(targets, y_name, text_allowed=True)
        if len(x) != len(y) or not len(x):
            raise InputError(f"{x_name} has {len(x)} rows and {y_name} has {len(y)}; they need the same, above 0")
        return cls(x[:, None] if x.ndim == 1 else x, y)

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def digest(self) -> str:
        content = self.inputs if isinstance(self.inputs, np.ndarray) else self.inputs.digest
        return digest(self.origin or content, self.targets)

    def with_mirrors(self, symmetry: Symmetry) -> "Examples":
        """Each example followed by its mirror image, so that `row ^ 1` is the mirror of `row`."""
        assert isinstance(self.inputs, np.ndarray)
        x, y = (np.asarray(part) for part in symmetry(self.inputs.copy(), self.targets.copy()))
        back_x, back_y = symmetry(x.copy(), y.copy())
        undone = x.shape == self.inputs.shape and np.allclose(back_x, self.inputs, atol=1e-5)
        if not (undone and (np.allclose if y.dtype.kind == "f" else np.array_equal)(back_y, self.targets)):
            raise InputError("a symmetry applied twice must give the examples back, in the same shape")
        x, y = np.stack([self.inputs, x], axis=1), np.stack([self.targets, y], axis=1)
        return Examples(x.reshape(-1, *x.shape[2:]), y.reshape(-1, *y.shape[2:]))


def as_array(values: Any, name: str, text_allowed: bool = False) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu()
    elif hasattr(values, "isna") and (missing := np.asarray(values.isna())).any():
        raise InputError(f"{name} has a missing value in row {np.argwhere(missing)[0][0]}")
    try:
        array = np.asarray(values)
        if array.dtype == object or (array.dtype.kind in "US" and not text_allowed):
            text = text_allowed and all(isinstance(value, str) for value in array.flat)
            array = array.astype(str if text else float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers{' or of text labels' * text_allowed}: {error}") from None
    if array.ndim == 0 or array.dtype.kind not in "fiubUS":
        raise InputError(f"{name} must have one row of real numbers for each example, not {array.dtype} {array.shape}")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(f"{name} has a missing or infinite value in row {np.argwhere(~np.isfinite(array))[0][0]}")
    # torch takes only these: native byte order, and no unsigned integers wider than a byte.
    dtype = np.dtype(np.int64) if array.dtype.kind == "u" and array.itemsize > 1 else array.dtype.newbyteorder("=")
    return np.require(array, dtype, ["C", "W"])
