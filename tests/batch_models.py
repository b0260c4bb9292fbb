"""Models for study files that misbehave on purpose. Each is told how by a file in the working directory."""

import os
import signal
import time
from pathlib import Path

import torch
from torch import nn

from gemtheory.seeds import Purpose, stream

FAULTY_SEEDS = stream(0, Purpose.INITIALISATION, [1, 5, 6], 0).tolist()


class Slow(nn.Sequential):
    """Takes `pause` seconds for each step, and cannot be stacked."""

    def __init__(self, pause=0.0, log=None):
        super().__init__(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 2))
        self.pause, self.log = pause, log

    def forward(self, x):
        if self.training and x.abs().sum() > 0 and len(x) > 5:
            time.sleep(self.pause)
            if self.log:
                with Path(self.log).open("a") as file:
                    file.write(".")
        return super().forward(x)


def faulty(fault, folder):
    """Draws 1, 5 and 6 meet the fault, while `folder` holds a file of that name."""
    if torch.initial_seed() in FAULTY_SEEDS and (Path(folder) / fault).exists():
        if fault == "raise":
            raise ZeroDivisionError(f"the user's own mistake in {torch.initial_seed()}")
        if fault == "crash once":
            (Path(folder) / fault).unlink(missing_ok=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return nn.Linear(2, 2)
