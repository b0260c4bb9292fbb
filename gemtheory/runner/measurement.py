"""Measuring a group of runs in the same way, whichever process does it."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from gemtheory.learners.protocol import Arrays, Fit
from gemtheory.measuring.measurer import Measurer
from gemtheory.runner.precision import without_tf32
from gemtheory.runner.stray_tensors import bringing_strays


@contextmanager
def measuring(device: torch.device) -> Iterator[None]:
    """On a card: in full float32, and with losses, metrics and shifts that may have been written for a CPU."""
    with without_tf32(device), bringing_strays(device):
        yield


def final_arrays(fit: Fit, measurer: Measurer) -> tuple[Arrays, Arrays]:
    """The columns [R] and arrays [R, …] that are stored for trained runs."""
    with measuring(measurer.runs.device):
        columns, arrays = measurer.final()
    for name, values in fit.details().items():
        (columns if values.ndim == 1 else arrays)[name] = values
    if "features" in arrays:  # broken weights that the loss happens not to show still count as divergence
        columns["train_loss"] = np.where(np.isnan(arrays["features"]).any(axis=1), np.nan, columns["train_loss"])
    if measurer.measures.keep_weights:
        arrays |= {f"weights.{name}": values for name, values in fit.weights().items()}
    return columns | dict(zip(("draw", "seed", "order"), measurer.runs.members.T, strict=True)), arrays
