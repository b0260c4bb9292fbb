"""Choosing each arm's settings on validation data."""

from gemtheory.tuning.outcome import Tuning
from gemtheory.tuning.search import TunedStudy, tune

__all__ = ["TunedStudy", "Tuning", "tune"]
