"""Runs that were made elsewhere, from CSV, Parquet and NPZ files."""

from gemtheory.readers.files import read_runs

__all__ = ["read_runs"]
