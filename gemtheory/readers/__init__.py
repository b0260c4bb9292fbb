"""Runs that were made elsewhere: tables of results, and the histories that trackers write.

A file passes through `layouts` (to a table of cells), `columns` (which cell is what), `values` (to numbers and labels)
and `histories` (to one result and curve for each run). `names` finds methods and seeds in paths.
"""

from gemtheory.readers.reading import read_runs

__all__ = ["read_runs"]
