"""A user's own arrays."""

from dataclasses import dataclass, field
from typing import Any

from gemtheory.data.examples import Examples
from gemtheory.data.sampling import Images, PoolSampler, PoolSource, Sampler
from gemtheory.errors import InputError


@dataclass(frozen=True, eq=False)
class Arrays(PoolSource):
    """NumPy arrays, tensors or pandas objects, one row for each example. Values reach the model as they are.

    With `images`, inputs are 8-bit [N, C, H, W], scaled to [0, 1] and open to augmentation. A `symmetry` maps arrays
    (x, y) to their mirror images; D and training then use either with equal odds, which bounds B from below.
    """

    x_train: Any = field(repr=False)
    y_train: Any = field(repr=False)
    x_test: Any = field(repr=False)
    y_test: Any = field(repr=False)
    images: bool = field(default=False, kw_only=True)
    symmetry: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.open()

    def open(self) -> Sampler:
        train = Examples.checked(self.x_train, self.y_train, "x_train", "y_train")
        test = Examples.checked(self._in_training_order(self.x_test), self.y_test, "x_test", "y_test")
        x_train: Any = train.inputs
        x_test: Any = test.inputs
        if x_train.shape[1:] != x_test.shape[1:] or train.targets[0].size != test.targets[0].size:
            raise InputError(
                f"training examples have shapes {x_train.shape[1:]} and {train.targets.shape[1:]}, but test examples "
                f"{x_test.shape[1:]} and {test.targets.shape[1:]}"
            )
        if (train.targets.dtype.kind in "US") != (test.targets.dtype.kind in "US"):
            raise InputError("one of y_train and y_test holds text, and the other numbers")
        if self.images and not (
            x_train.dtype == x_test.dtype == "uint8" and x_train.ndim == 4 and x_train.shape[1] <= 4
        ):
            raise InputError(f"images must be uint8 of shape (N, C, H, W), not {x_train.dtype} {x_train.shape}")
        return PoolSampler(self, train, test, Images((0.0,), (1.0,)) if self.images else None, symmetry=self.symmetry)

    def _in_training_order(self, x_test: Any) -> Any:
        """Two data frames are matched by column name."""
        if not (hasattr(x_test, "columns") and hasattr(self.x_train, "columns")):
            return x_test
        if unmatched := set(x_test.columns) ^ set(self.x_train.columns):
            raise InputError(f"only one of x_train and x_test has the columns {sorted(map(str, unmatched))}")
        return x_test if list(x_test.columns) == list(self.x_train.columns) else x_test[list(self.x_train.columns)]
