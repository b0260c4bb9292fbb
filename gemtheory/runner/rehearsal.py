"""A long study in miniature, before it starts: what would fail at its end fails in the first seconds."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from gemtheory.learners.protocol import Fit, Stopped
from gemtheory.measuring.measurer import Measurer
from gemtheory.ranks import Ranks
from gemtheory.runner.job import Job
from gemtheory.runner.measurement import final_arrays, measuring
from gemtheory.runner.precision import without_tf32
from gemtheory.store import archives

LONG_SECONDS = 30  # a study that is foreseen to take longer is rehearsed
WORTH_SECONDS = 1  # but not an arm or a point that takes less
STEPS, STEP_SECONDS = 3, 0.2  # it trains until either is reached


def cast(members: np.ndarray) -> np.ndarray:
    """Two runs to rehearse with, and two others in case the first have a fault of their own."""
    return members if len(members) <= 4 else members[[0, 1, -2, -1]]


def rehearse(job: Job, members: np.ndarray, device: torch.device, ranks: Ranks) -> None:
    """A few steps, a checkpoint, and every measurement. Nothing is kept."""
    learner, runs = job.learner, job.group(members, device, ranks)
    fit = learner.start(runs)
    measurer = Measurer(fit, learner.task, runs.shortened(fit.measuring_batch), job.measures)
    if learner.needs.steps:  # a user's own loop cannot be cut short, and meets the faults of its first steps at once
        with suppress(Stopped):
            fit.train(_Prompter(measurer))
    with tempfile.TemporaryDirectory() as folder:
        _checkpoint_and_resume(fit, measurer, Path(folder, "checkpoint"))
        columns, arrays = final_arrays(fit, measurer)
        with suppress(OSError):  # the real files go to another disk
            archives.write_result(Path(folder, "result"), columns, arrays, {})
    if runs.device.type == "cuda":
        with without_tf32(device):
            learner.check_device(job.group(members, device))


def _checkpoint_and_resume(fit: Fit, measurer: Measurer, path: Path) -> None:
    if (snapshot := fit.snapshot()) is None:
        return
    try:
        archives.write(path, snapshot | measurer.snapshot())
    except OSError:
        return
    with archives.reading(path) as archive:
        saved = dict(archive)
    fit.restore(saved)


class _Prompter:
    """A watcher that ends training after a few steps."""

    def __init__(self, measurer: Measurer) -> None:
        self.measurer = measurer
        self.curve_epochs: Sequence[int] = measurer.measures.curve_epochs
        self.steps, self.started = 0, time.monotonic()

    def progress(self, share: float) -> None:
        self.steps += 1
        if self.measurer.runs.ranks.from_first(self.steps == STEPS or time.monotonic() - self.started > STEP_SECONDS):
            raise Stopped

    def after_epochs(self, count: int) -> None:
        with measuring(self.measurer.runs.device):
            self.measurer.after_epochs(count)

    def validation_losses(self) -> np.ndarray:
        with measuring(self.measurer.runs.device):
            return self.measurer.validation_losses()
