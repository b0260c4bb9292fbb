"""Training one assignment, in whichever process was given it."""

import platform
import threading
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from gemtheory import __version__
from gemtheory.errors import InputError, StoreError
from gemtheory.learners.protocol import Arrays, Fit, Stopped
from gemtheory.measuring.measurer import Measurer
from gemtheory.ranks import ALONE, Ranks
from gemtheory.runner import interrupts
from gemtheory.runner.devices import leased
from gemtheory.runner.job import Job
from gemtheory.runner.measurement import final_arrays, measuring
from gemtheory.runner.precision import Precision
from gemtheory.runner.rehearsal import rehearse
from gemtheory.runner.stray_tensors import bringing_strays, mixes_devices
from gemtheory.runner.torch_settings import fastest_libraries, torch_settings
from gemtheory.seeds import preserved_globals
from gemtheory.store import archives
from gemtheory.store.workspace import Workspace
from gemtheory.usercode.ownership import users_frames

HEARTBEAT_SECONDS = 0.5
_ONE_AT_A_TIME = threading.RLock()  # the global generators are shared by a Dask worker's threads
_WITH_STRAYS: set[str] = set()  # the keys of jobs that were found to hold tensors on the CPU


@dataclass(frozen=True, eq=False)
class Assignment:
    key: str
    members: np.ndarray  # rows (draw, seed, order)
    runs_folder: Path
    is_rehearsal: bool = False


@dataclass(frozen=True)
class Resources:
    device: torch.device
    threads: int  # for jobs that can use several
    checkpoint_seconds: float
    default_dtype: torch.dtype  # the caller's
    precision: Precision  # the caller's too
    own_process: bool = False  # whether this process was started only to train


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


def work(assignment: Assignment, job: Job, resources: Resources, ranks: Ranks = ALONE) -> Report:
    settings = torch_settings(resources.threads if job.learner.needs.multithreaded else 1, resources.default_dtype)
    with _ONE_AT_A_TIME, preserved_globals(), warnings.catch_warnings(record=True) as caught, settings:
        worker = _Worker(assignment, replace(resources, device=leased(resources.device)), ranks)
        report = Report(assignment)
        with suppress(Stopped), resources.precision.applied():
            for outcome in worker.faults(job) if assignment.is_rehearsal else worker.outcomes(job, assignment.members):
                report.outcomes.append(outcome)
    if not assignment.is_rehearsal:
        worker.workspace.unmark(assignment.members)
    report.messages = list(dict.fromkeys(str(warning.message) for warning in caught))
    return report


class _Worker:
    def __init__(self, assignment: Assignment, resources: Resources, ranks: Ranks) -> None:
        self.assignment, self.resources, self.ranks = assignment, resources, ranks
        self.workspace = Workspace(assignment.runs_folder)
        self.members_done = 0

    def faults(self, job: Job) -> list[Finished | Failed]:
        """Of a rehearsal. A fault counts only if other runs have one too, as one run's own does not stop a study."""
        members, size = self.assignment.members, 2 if job.learner.needs.together else 1
        found = list(self.outcomes(job, members[:size]))
        return list(self.outcomes(job, members[size:][-size:])) if found and len(members) > size else found

    def outcomes(self, job: Job, members: np.ndarray) -> Iterator[Finished | Failed]:
        """A group that runs out of memory, or one of whose members cannot be set up, goes on in halves."""
        learner, resources = job.learner, self.resources
        if len(members) > 1 and not learner.needs.together:
            yield from (outcome for member in members for outcome in self.outcomes(job, member[None]))
            return
        if self.must_stop():
            raise Stopped
        self.mark(0.0)
        watcher, parts = None, min(len(members), 2)
        libraries = fastest_libraries(resources.device, resources.own_process and learner.needs.large_products)
        try:
            with libraries, bringing_strays(resources.device, job.key in _WITH_STRAYS):
                if self.assignment.is_rehearsal:
                    rehearse(job, members, resources.device, self.ranks)
                    return
                watcher = _Watcher(self, job, members)
                finished = watcher.train()
            self.members_done += len(members)
            yield finished
            return
        except Exception as error:
            fallback, out_of_memory = learner.fallback(error), _is_out_of_memory(error)
            if mixes_devices(error) and job.key not in _WITH_STRAYS:
                _WITH_STRAYS.add(job.key)
                parts = 1
            elif self.ranks.size > 1:  # the other ranks cannot go on without this one
                raise
            elif fallback is None and (len(members) == 1 or not (watcher is None or out_of_memory)):
                yield Failed(members, str(error) if isinstance(error, InputError) else _traceback(error))
                return
            elif out_of_memory:
                warnings.warn("out of memory; going on with narrower stacks", stacklevel=1)
        del watcher
        torch.cuda.empty_cache()
        for part in np.array_split(members, parts):
            yield from self.outcomes(replace(job, learner=fallback or learner), part)

    def must_stop(self) -> bool:
        # A rehearsal comes before its command holds the workspace.
        is_requested = not self.assignment.is_rehearsal and self.workspace.stop_requested
        return self.ranks.from_first(bool(interrupts.received) or is_requested)

    def mark(self, members_in_progress: float) -> None:
        if self.ranks.rank == 0 and not self.assignment.is_rehearsal:
            members = self.assignment.members
            self.workspace.mark_running(members, (self.members_done + members_in_progress) / len(members))


class _Watcher:
    """Sees one group of runs through training: it measures, checkpoints, and passes on a request to stop."""

    def __init__(self, worker: _Worker, job: Job, members: np.ndarray) -> None:
        self.worker, self.job, self.members = worker, job, members
        self.started = self.last_beat = self.last_saved = time.monotonic()
        self.runs = job.group(members, worker.resources.device, worker.ranks)
        self.fit: Fit = job.learner.start(self.runs)
        self.measurer = Measurer(self.fit, job.learner.task, self.runs, job.measures)
        self.curve_epochs: Sequence[int] = job.measures.curve_epochs
        self.checkpoint = worker.workspace.checkpoint_path(members)

    def train(self) -> Finished:
        self._resume()
        self.fit.train(self)
        columns, arrays = final_arrays(self.fit, self.measurer)
        columns["seconds"] = np.full(len(self.members), (time.monotonic() - self.started) / len(self.members))
        origin = _origin(self.runs.device, self.worker.ranks.size)
        if rounded := self.worker.resources.precision.described(self.runs.device):
            origin = origin | {"precision": rounded}
        return Finished(self.members, columns, arrays, origin)

    def after_epochs(self, count: int) -> None:
        with measuring(self.runs.device):
            self.measurer.after_epochs(count)

    def validation_losses(self) -> np.ndarray:
        with measuring(self.runs.device):
            return self.measurer.validation_losses()

    def progress(self, share: float) -> None:
        worker, now = self.worker, time.monotonic()
        if not worker.ranks.from_first(now - self.last_beat > HEARTBEAT_SECONDS):
            return
        self.last_beat = now
        if worker.must_stop():
            self._save(share)
            raise Stopped
        worker.mark(share * len(self.members))
        if now - self.last_saved > worker.resources.checkpoint_seconds:
            self._save(share)
            self.last_saved = time.monotonic()

    def _save(self, share: float) -> None:
        if self.worker.ranks.rank != 0 or not self.worker.workspace.is_visible:
            return
        if (snapshot := self.fit.snapshot()) is None:
            return
        progress = {"share_done": np.array(share), "seconds": np.array(time.monotonic() - self.started)}
        try:
            archives.write(self.checkpoint, snapshot | self.measurer.snapshot() | progress)
        except OSError as error:
            folder = self.checkpoint.parent
            warnings.warn(f"a checkpoint in {folder} could not be written: {error.strerror}", stacklevel=1)

    def _resume(self) -> None:
        if not self.checkpoint.exists():
            return
        try:
            with archives.reading(self.checkpoint) as archive:
                saved = dict(archive)
        except StoreError as error:
            warnings.warn(f"the checkpoint {error}; its runs start again", stacklevel=1)
            return
        if self.fit.restore(saved):
            self.measurer.restore(saved)
            self.started -= float(saved["seconds"])


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def _traceback(error: Exception) -> str:
    """From the user's own code on, if the error passed through it."""
    frames = list(traceback.extract_tb(error.__traceback__))
    first = frames.index((users_frames(frames) or frames)[0])
    lines = [*traceback.format_list(frames[first:]), *traceback.format_exception_only(error)]
    return "Traceback (most recent call last):\n" + "".join(lines)


@cache
def _origin(device: torch.device, ranks: int) -> dict[str, str]:
    hardware = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    versions = {"gemtheory": __version__, "torch": str(torch.__version__), "numpy": np.__version__}
    return versions | {
        "python": platform.python_version(),
        "hardware": f"{ranks} × {hardware}" if ranks > 1 else hardware,
    }
