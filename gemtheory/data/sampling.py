"""What a source of data is: how each draw gets its training set D, its test set T and its validation sample."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from gemtheory.data.examples import Examples
from gemtheory.errors import InputError
from gemtheory.runs import Design
from gemtheory.settings import Settings


class Sample(NamedTuple):
    """Some `rows` of `examples`. `source_rows` says where each lies in the user's table or test set."""

    examples: Examples
    rows: np.ndarray
    source_rows: np.ndarray | None = None


class Draw(NamedTuple):
    """One draw's samples: `train` is D, and `test` is T."""

    train: Sample
    test: Sample


@dataclass(frozen=True)
class Images:
    """Says that inputs are 8-bit images [C, H, W], to be scaled to [0, 1] and standardised with these."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


class Sampler(ABC):
    """An opened source. It holds its data, and is what workers get. Every draw has samples of the same sizes."""

    design: Design
    images: Images | None = None
    classes: int | None = None  # if the data set states their number
    class_names: Sequence[str] | None = None  # of the labels 0, 1, …, if the source numbered the classes itself
    columns: Sequence[Any] | None = None  # the features' names, if an estimator should get them in a data frame
    loss: str | None = None  # for a study that names none, if the source knows what its targets are
    symmetric: bool = False  # if so, `row ^ 1` is the mirror image of `row`
    validation_size: int = 0

    @abstractmethod
    def draw(self, root_seed: int, draw: int) -> Draw: ...

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All that determines the draws."""

    def validation(self, root_seed: int, draw: int) -> Sample:
        """A sample that shares no example, and no group, with the draw's D and T."""
        raise InputError("this source has no validation sample")

    def without_label(self, ignored: int) -> "Sampler":
        """The same source without the examples that have no label but `ignored`."""
        raise InputError(f"some examples have no label but {ignored}; leave them out of the data")

    def noting(self, notice: str) -> Self:
        self.design = replace(self.design, notices=(*self.design.notices, notice))
        return self


class Source(Settings, ABC):
    """The base of all sources of data. A new one is a frozen dataclass of settings whose `open` gives a `Sampler`."""

    @abstractmethod
    def open(self) -> Sampler:
        """Read and check the data."""

    def stand_in(self) -> Sampler | None:
        """Blank data of this source's known size, for costing a study whose files are not at hand."""
        return None


@dataclass(frozen=True, kw_only=True, eq=False)
class BuiltInSource(Source):
    """The settings that every source in `gt.data` takes."""

    validation: Any = None  # a count, or a share
    label_noise: Annotated[float, Field(ge=0, lt=1)] = 0.0  # in D and the validation sample; T keeps its labels

    def __post_init__(self) -> None:
        super().__post_init__()
        size: Any = self.validation
        is_count = isinstance(size, Integral) and int(size) >= 2
        if not (size is None or is_count or (isinstance(size, Real) and 0 < float(size) < 1)):
            raise InputError(f"validation must be a count of at least 2, or a share between 0 and 1, not {size!r:.40}")

    def validation_size(self, whole: int) -> int:
        """The number of validation examples, where a share is one of `whole` examples."""
        if self.validation is None:
            return 0
        return int(self.validation) if self.validation >= 1 else max(round(self.validation * whole), 2)

    def noise_notices(self) -> list[str]:
        if not self.label_noise:
            return []
        return [
            f"{100 * self.label_noise:g}% of the training labels were changed at random, and no test label was, so D "
            "and T follow different laws."
        ]
