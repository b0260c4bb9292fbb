"""`Runs`: what was measured on each trained network. All that training and analysis share."""

from gemtheory.runs.design import Design, Sampling
from gemtheory.runs.runs import Runs
from gemtheory.runs.scores import (
    DIVERGED,
    FINISHED,
    GROUPED,
    IDENTITY,
    LOSSES_AND_ACCURACIES,
    SCORES,
    TRAIN_LOSSES_KEPT,
    UNNAMED,
    mean_and_spread,
)

__all__ = [
    "DIVERGED",
    "FINISHED",
    "GROUPED",
    "IDENTITY",
    "LOSSES_AND_ACCURACIES",
    "SCORES",
    "TRAIN_LOSSES_KEPT",
    "UNNAMED",
    "Design",
    "Runs",
    "Sampling",
    "mean_and_spread",
]
