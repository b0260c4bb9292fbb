"""Training one assignment, in whichever process was given it."""

import platform
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from gemtheory import __version__
from gemtheory.errors import InputError, StoreError
from gemtheory.harness import interrupts
from gemtheory.harness.devices import leased
from gemtheory.seeds import preserved_globals
from gemtheory.store import archives
from gemtheory.store.workspace import Workspace
from gemtheory.training.job import Job
from gemtheory.training.loop import Training
from gemtheory.training.measurement import Arrays
from gemtheory.training.population import CannotStack
from gemtheory.training.processor import training_settings
from gemtheory.training.ranks import ALONE, Ranks

HEARTBEAT_SECONDS = 0.5
_ONE_AT_A_TIME = threading.Lock()  # the global generators are shared by a Dask worker's threads


@dataclass(frozen=True, eq=False)
class Assignment:
    key: str
    members: np.ndarray  # rows (draw, seed, order)
    runs_folder: Path


@dataclass(frozen=True)
class Resources:
    device: torch.device
    threads: int  # for jobs that can use several
    checkpoint_seconds: float


@dataclass(frozen=True, eq=False)
class Finished:
    members: np.ndarray
    columns: Arrays
    arrays: Arrays
    origin: dict[str, str]


@dataclass(frozen=True, eq=False)
class Failed:
    members: np.ndarray
    message: str


@dataclass
class Report:
    """Members that are neither finished nor failed were stopped."""

    assignment: Assignment
    outcomes: list[Finished | Failed] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)


class _Stopped(Exception):
    pass


def work(assignment: Assignment, job: Job, resources: Resources, ranks: Ranks = ALONE) -> Report:
    threads = resources.threads if job.execution.multithreaded else 1
    settings = training_settings(threads, job.execution.large_products)
    with _ONE_AT_A_TIME, preserved_globals(), warnings.catch_warnings(record=True) as caught, settings:
        worker = _Worker(assignment, replace(resources, device=leased(resources.device)), ranks)
        report = Report(assignment)
        with suppress(_Stopped):
            for outcome in worker.outcomes(job, assignment.members):
                report.outcomes.append(outcome)
    worker.workspace.unmark(assignment.members)
    report.messages = [str(warning.message) for warning in caught]
    return report


class _Worker:
    def __init__(self, assignment: Assignment, resources: Resources, ranks: Ranks) -> None:
        self.assignment, self.resources, self.ranks = assignment, resources, ranks
        self.workspace = Workspace(assignment.runs_folder)
        self.members_done = 0

    def outcomes(self, job: Job, members: np.ndarray) -> Iterator[Finished | Failed]:
        """A stack that runs out of memory, or one of whose members cannot be set up, goes on in halves."""
        if len(members) > 1 and not job.execution.stacked:
            yield from (outcome for member in members for outcome in self.outcomes(job, member[None]))
            return
        training, narrower = None, replace(job, execution=replace(job.execution, compiled=False))
        try:
            self._heartbeat(0.0, lambda: None)
            training = Training(job, _padded(job, members), self.resources.device, self.ranks)
            yield self._train(training, members)
            return
        except _Stopped:
            raise
        except CannotStack as error:
            warnings.warn(f"some networks trained singly: {error}", stacklevel=1)
            narrower = replace(job, execution=replace(narrower.execution, stacked=False))
        except Exception as error:
            if self.ranks.size > 1:  # the other ranks cannot go on without this one
                raise
            narrowest = len(members) == 1 and not job.execution.compiled  # a compiled stack is padded to its width
            if narrowest or not (training is None or _is_out_of_memory(error)):
                yield Failed(members, str(error) if isinstance(error, InputError) else _traceback(error))
                return
            if _is_out_of_memory(error):
                warnings.warn("out of memory; going on with narrower stacks", stacklevel=1)
        del training
        torch.cuda.empty_cache()
        for half in np.array_split(members, min(len(members), 2)):
            yield from self.outcomes(narrower, half)

    def _train(self, training: Training, members: np.ndarray) -> Finished:
        path = self.workspace.checkpoint_path(members)
        _resume(training, path)
        beat = saved = time.monotonic()
        for share in training.steps():
            now = time.monotonic()
            if self.ranks.from_first(now - beat > HEARTBEAT_SECONDS):
                beat = now
                self._heartbeat(share * len(members), lambda: self._save(training, path))
                if now - saved > self.resources.checkpoint_seconds:
                    self._save(training, path)
                    saved = time.monotonic()
        columns, arrays = ({k: v[: len(members)] for k, v in part.items()} for part in training.results())
        self.members_done += len(members)
        return Finished(members, columns, arrays, _origin(self.resources.device, self.ranks.size))

    def _heartbeat(self, members_done: float, before_stopping: Callable[[], None]) -> None:
        if self.ranks.from_first(bool(interrupts.received) or self.workspace.stop_requested):
            before_stopping()
            raise _Stopped
        if self.ranks.rank == 0:
            members = self.assignment.members
            self.workspace.mark_running(members, (self.members_done + members_done) / len(members))

    def _save(self, training: Training, path: Path) -> None:
        if self.ranks.rank == 0 and training.job.execution.resumable and self.workspace.is_visible:
            try:
                archives.write(path, training.snapshot())
            except OSError as error:
                warnings.warn(f"a checkpoint in {path.parent} could not be written: {error.strerror}", stacklevel=1)


def _padded(job: Job, members: np.ndarray) -> np.ndarray:
    """A compiled step has one width."""
    return np.resize(members, (job.execution.width, 3)) if job.execution.compiled else members


def _resume(training: Training, path: Path) -> None:
    if not path.exists():
        return
    try:
        with archives.reading(path) as archive:
            saved = dict(archive)
    except StoreError as error:
        warnings.warn(f"the checkpoint {error}; its runs start again", stacklevel=1)
        return
    # A study that has grown may pad the same members to another width.
    if {name: value.shape for name, value in training.snapshot().items()}.items() <= {
        name: value.shape for name, value in saved.items()
    }.items():
        training.restore(saved)


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def _traceback(error: Exception) -> str:
    """From the user's own code on, if the error passed through it."""
    frames = traceback.extract_tb(error.__traceback__)
    package = str(Path(__file__).parents[1])
    first = next(
        (i for i, f in enumerate(frames) if not f.filename.startswith(package) and "-packages" not in f.filename), 0
    )
    lines = [*traceback.format_list(frames[first:]), *traceback.format_exception_only(error)]
    return "Traceback (most recent call last):\n" + "".join(lines)


@cache
def _origin(device: torch.device, ranks: int) -> dict[str, str]:
    hardware = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    versions = {"gemtheory": __version__, "torch": str(torch.__version__), "numpy": np.__version__}
    return versions | {"python": platform.python_version(), "hardware": f"{ranks} × " * (ranks > 1) + hardware}
