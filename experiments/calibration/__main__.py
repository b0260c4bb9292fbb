"""Measure coverage, record it in coverage.csv, and rewrite the table in docs/coverage.md.

python -m experiments.calibration [--table-only] [--jobs N]
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

from experiments.calibration import on_networks, on_oracles
from experiments.documents import replace_block
from gemtheory.tables import Table

RECORD = Path(__file__).with_name("coverage.csv")
STUDIES = {10: 2000, 30: 2000, 100: 1000}  # repetitions, by the number of draws in each
METHODS = ("ours", "t", "percentile", "bca")


def measure(jobs: int) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as store:
        on_networks.train(store)
        cells = [
            delayed(on_oracles.measure)(name, design, draws, repetitions)
            for design in on_oracles.DESIGNS
            for name in on_oracles.ORACLES
            for draws, repetitions in STUDIES.items()
            if design != "small shared test" or (name in ("G1", "O2") and draws > 10)
        ]
        cells += [delayed(on_networks.measure)(store, draws) for draws in STUDIES]
        return pd.DataFrame([record for cell in Parallel(jobs, verbose=5)(cells) for record in cell])


def table(records: pd.DataFrame) -> Table:
    """The worst learner's figure in each cell."""
    rows = []
    for (design, quantity), group in records.groupby(["design", "quantity"], sort=False):
        worst = group.groupby("draws")[list(METHODS)].min().reindex(list(STUDIES))
        cells = []
        for _, (ours, *rivals) in worst.iterrows():
            others = "" if pd.isna(rivals[0]) else " (" + " / ".join(f"{value:.0f}" for value in rivals) + ")"
            cells.append("" if pd.isna(ours) else f"{ours:.1f}{others}")
        width = group.loc[(group["draws"] == 30) & ("shared" not in design), "width"].max()
        rows.append([design, quantity, *cells, "" if pd.isna(width) else f"{width:.2f}"])
    rows.sort(key=lambda row: list(records["design"].unique()).index(row[0]))
    return Table("", ["design", "interval", *(f"{draws} draws" for draws in STUDIES), "width / BCa at 30"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table-only", action="store_true")
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    if not arguments.table_only:
        measure(arguments.jobs).to_csv(RECORD, index=False)
    replace_block("coverage.md", "coverage", table(pd.read_csv(RECORD)).markdown())
