"""The former name of `independent_runs`, until its last importers have moved."""

from gemtheory.analysis.independent_runs import NO_EXAMPLE_LOSSES, PerRun
from gemtheory.analysis.independent_runs import IndependentRuns as Evidence

__all__ = ["NO_EXAMPLE_LOSSES", "Evidence", "PerRun"]
