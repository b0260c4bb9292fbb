"""What the runner, measurement and the store know of a learner. tests/test_learners.py checks any that follows it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from gemtheory.data.loading import InputFormat
from gemtheory.data.run_group import RunGroup
from gemtheory.learners.problem import Problem
from gemtheory.measuring.tasks import Task
from gemtheory.seeds import Keys

Arrays = dict[str, np.ndarray]


class Stopped(BaseException):
    """Raised through a learner to end its training. It is no Exception, so that a user's loop does not catch it."""


class Watcher(Protocol):
    """What a learner reports to while it trains."""

    curve_epochs: Sequence[int]  # the counts at which `after_epochs` measures; a learner may skip the others but 0

    def progress(self, share: float) -> None:
        """Call it often. It may take a snapshot, or raise `Stopped`."""

    def after_epochs(self, count: int) -> None:
        """Call it before each epoch, with the number that are complete. It may measure the models."""

    def validation_losses(self) -> np.ndarray:
        """Each run's mean loss on its validation sample, as the models now stand."""


@dataclass(frozen=True)
class Needs:
    """What a learner's runs take, for planning. Amounts are those of one run, and all but `how` may be left out.

    Attributes
    ----------
    how
        They are trained, in words.
    group, together
        The number of runs that a worker is given at a time, and whether it fits them in one `Fit`.
    seconds
        Roughly, on one core, if that can be foreseen.
    flops, example_flops, steps
        The arithmetic of training and of one prediction, and the number of steps.
    memory_bytes, weight_bytes
        Held during training, and stored if weights are kept.
    multithreaded, cpu_only
        Whether a run gains from several cores, and whether it has no use for a card.
    large_products
        Whether oneDNN's matrix products are worth their cost for each call.
    """

    how: str
    group: int = 1
    together: bool = False
    seconds: float | None = None
    flops: float = 0.0
    example_flops: float = 0.0
    steps: int = 0
    memory_bytes: float = 0.0
    weight_bytes: int = 0
    multithreaded: bool = False
    large_products: bool = False
    cpu_only: bool = False


class Fit(ABC):
    """The models of a group of R runs, from their initial state to their final one."""

    measuring_batch: int  # the number of examples to give `predict` at a time

    @abstractmethod
    def train(self, watcher: Watcher) -> None: ...

    @abstractmethod
    def predict(self, inputs: Any, keys: Keys) -> Tensor:
        """Outputs [R, B, …] for inputs [R, B, …], or [1, B, …] that all share. `keys` seed what stays random."""

    @abstractmethod
    def load(self, weights: Arrays) -> Any:
        """Take up what `weights` gave after an earlier training. Gives the model, if there is only one."""

    def weights(self) -> Arrays:
        """The final state, as arrays [R, …]."""
        return {}

    def evaluating(self) -> AbstractContextManager[None]:
        """A block in which `predict` may be called. Training goes on afterwards as if it had not been."""
        return nullcontext()

    def details(self) -> Arrays:
        """Anything else to store: columns [R], and arrays [R, …]."""
        return {}

    def snapshot(self) -> Arrays | None:
        """All that training needs to go on from here, or None if it would have to start again."""
        return None

    def restore(self, saved: Arrays) -> bool:
        """Go on from a snapshot. False if it does not fit."""
        return False


class Learner(ABC):
    """One arm of a study, checked against its data and ready to be sent to workers."""

    task: Task
    input_format: InputFormat
    needs: Needs
    definition: dict[str, Any]  # as JSON: all that determines a run, besides the data and the root seed
    epochs: int | None = None
    batch_size: int | None = None
    random: Sequence[str] = ()  # what differs between its seeds, in words
    notices: Sequence[str] = ()  # shown with the results
    warnings: Sequence[str] = ()  # also shown before training
    changed_by_measuring: bool = False  # if so, runs with other curves are other runs

    @abstractmethod
    def start(self, runs: RunGroup) -> Fit: ...

    def fallback(self, error: Exception) -> "Learner | None":
        """A slower way to the same runs that may not meet `error`, if there is one."""
        return None

    def check_device(self, runs: RunGroup) -> None:  # noqa: B027
        """In a rehearsal on a card: raise if the card does not compute what the CPU does."""

    def timed_seconds(self, problem: Problem) -> float | None:
        """Of one run, scaled up from a brief trial; or None if there is no telling."""
        return None
