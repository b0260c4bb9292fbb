"""Figures of runs. Each function draws on the `ax` it is given, or on a new one, and returns it."""

from gemtheory.plots.boundaries import boundary, mean_boundary
from gemtheory.plots.heat_maps import heat_map
from gemtheory.plots.lines import audit, curves, differences, sweep, sweep_terms
from gemtheory.plots.style import style
from gemtheory.plots.terms import terms

__all__ = [
    "audit",
    "boundary",
    "curves",
    "differences",
    "heat_map",
    "mean_boundary",
    "style",
    "sweep",
    "sweep_terms",
    "terms",
]
