"""Measure coverage and power, record them in coverage.csv, and rewrite the table in docs/coverage.md.

python -m experiments.calibration [--table-only] [--store FOLDER]
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from joblib import Memory, Parallel, delayed

from experiments.calibration import on_differences, on_networks, on_oracles, on_predictions, on_tables
from experiments.documents import replace_block
from gemtheory.tables import Table

RECORD = Path(__file__).with_name("coverage.csv")
DRAWS = (2, 3, 5, 10, 30, 100)
MEANS = ("Γ", "gap", "training loss", "test loss", "error gap", "test accuracy", "proxy", "proxy − Γ")
PAIRED = ("paired Γ", "paired gap", "paired test loss", "paired test accuracy")
ROWS = {  # the designs and quantities of each
    "Paired: normal differences": (["normal differences"], PAIRED),
    "Paired: long tails": (["long tails differences"], PAIRED),
    "Paired: skewed to one side": (["skewed differences"], PAIRED),
    "Paired: networks": (["networks"], PAIRED),
    "Paired: networks, shared test set": (["networks, shared test"], PAIRED),
    "Paired: oracles": (["independent", "nested"], PAIRED),
    "Paired: oracles, shared test set": (["shared test"], PAIRED),
    "Paired: folds and splits, one input fewer": (["folds", "small splits"], PAIRED),
    "Paired: folds and splits, other rivals": (["folds and splits, other rivals"], PAIRED),
    "Paired: groups": (["groups"], PAIRED),
    "Γ and other means: oracles": (["independent", "nested"], MEANS),
    "Γ and other means: shared test set": (["shared test", "networks, shared test"], MEANS),
    "Γ and other means: networks": (["networks"], MEANS),
    "Γ and other means: pools": (["pool"], MEANS),
    "Γ and other means: folds and repeated splits": (["folds", "small splits"], MEANS),
    "Γ and other means: groups": (["groups"], MEANS),
    "A, B + C and the brackets": (
        [*on_oracles.DESIGNS, "networks"],
        ["A", "B + C", "bracket on B", "bracket on C"],
    ),
    "V: oracles, pools, folds and groups": ([*on_oracles.DESIGNS, "pool", "folds", "small splits", "groups"], ["V"]),
    "V: networks": (["networks", "networks, shared test"], ["V"]),
    "AUC": (["predictions"], ["AUC"]),
    "Bias and variance of predictions": (
        ["predictions"],
        [f"{term}, {loss}" for term in on_predictions.TERMS for loss in on_predictions.LOSSES],
    ),
}


def measure(store: str) -> pd.DataFrame:
    """Finished cells are kept in `store`, so a study that was stopped goes on where it was."""
    cells = [*on_differences.cells(), *on_tables.cells(), *on_networks.cells(str(Path(store) / "networks"))]
    cells += [*on_oracles.cells(), *on_predictions.cells()]
    memory = Memory(Path(store) / "cells", verbose=0)
    found = Parallel(-1, verbose=10)(delayed(memory.cache(function))(*arguments) for function, *arguments in cells)
    return pd.DataFrame(record for records in found for record in records)


def table(records: pd.DataFrame) -> Table:
    """The range of coverage over each row's learners and quantities, and the median power."""
    rows = []
    for name, (designs, quantities) in ROWS.items():
        chosen = records[records["design"].isin(designs) & records["quantity"].isin(quantities)]
        rows.append([name, *(_cell(chosen[chosen["draws"] == draws]) for draws in DRAWS)])
    return Table("", ["interval", *(f"{draws} draws" for draws in DRAWS)], rows)


def _cell(records: pd.DataFrame) -> str:
    if records.empty:
        return ""
    coverage = "–".join(dict.fromkeys(f"{limit:.0f}" for limit in records["coverage"].agg(["min", "max"])))
    # Student's test is no reference where it leaves out a source of error.
    if records["design"].str.contains("shared test|pool|folds|splits|groups|predictions").any():
        return f"{coverage} ({records['power_against_known_error'].median():.0f}†)"
    return f"{coverage} ({records['power_against_t'].median():.0f})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table-only", action="store_true")
    parser.add_argument("--store", help="keep finished work here, to resume; empty it when the code has changed")
    arguments = parser.parse_args()
    if not arguments.table_only:
        with tempfile.TemporaryDirectory() as temporary:
            measure(arguments.store or temporary).to_csv(RECORD, index=False)
    replace_block("coverage.md", "coverage", table(pd.read_csv(RECORD)).markdown())
