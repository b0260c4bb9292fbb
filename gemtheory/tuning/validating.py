"""A source whose validation sample stands where its test set was, so that tuning has no test set to look at."""

from dataclasses import dataclass, replace
from typing import Any

from gemtheory.data import Generator, Spirals
from gemtheory.data.sampling import BuiltInSource, Draw, Sample, Sampler, Source
from gemtheory.errors import InputError

USUAL_VALIDATION_SHARE = 0.2


def with_validation(source: Source) -> Source:
    """The source itself if it has a validation sample, and otherwise a copy that has one of the usual size."""
    if not isinstance(source, BuiltInSource) or source.validation is not None:
        return source
    size = source.n_test if isinstance(source, Generator | Spirals) else USUAL_VALIDATION_SHARE
    try:
        return replace(source, validation=size)
    except InputError as error:
        raise InputError(f"tuning needs a validation sample, but {error}; give the data a smaller validation") from None


@dataclass(frozen=True, eq=False)
class Validating(Source):
    source: Any

    @property
    def backbone(self) -> Any:
        """The runner opens a source that has one on all cores."""
        return getattr(self.source, "backbone", None)

    def open(self) -> Sampler:
        return ValidatingSampler(self.source.open())


class ValidatingSampler(Sampler):
    def __init__(self, sampler: Sampler) -> None:
        if not sampler.validation_size:
            raise InputError("tuning needs a validation sample, and this source has none")
        self.sampler, self.validation_size = sampler, sampler.validation_size
        self.images, self.classes, self.class_names = sampler.images, sampler.classes, sampler.class_names
        self.columns, self.loss, self.symmetric = sampler.columns, sampler.loss, sampler.symmetric
        # The source's notices speak of its test set, and are given when the study itself is run.
        self.design = replace(sampler.design, shared_test=False, test_size=sampler.validation_size, notices=())

    def draw(self, root_seed: int, draw: int) -> Draw:
        return Draw(self.sampler.draw(root_seed, draw).train, self.validation(root_seed, draw))

    def validation(self, root_seed: int, draw: int) -> Sample:
        return self.sampler.validation(root_seed, draw)

    def without_label(self, ignored: int) -> Sampler:
        return ValidatingSampler(self.sampler.without_label(ignored))

    def identity(self) -> dict[str, Any]:
        return {"validating": self.sampler.identity()}
