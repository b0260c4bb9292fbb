"""From sheets to `Runs`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gemtheory.errors import InputError
from gemtheory.readers.columns import IDENTITY, Columns
from gemtheory.readers.histories import Restart
from gemtheory.readers.layouts import Sheet
from gemtheory.readers.names import labels_in
from gemtheory.readers.results import Results, finished, results_of
from gemtheory.readers.sheets import Rows, holds_histories, rows_of
from gemtheory.readers.sources import naming, sheets_of
from gemtheory.readers.values import is_unfinished, oriented
from gemtheory.runs import LOSSES_AND_ACCURACIES, Runs

USUAL_FOLDS, MOST_USUAL_FOLDS = 5, 10
RUNNING_MEAN = (
    "A logged training loss is likely a running mean over batches, taken while the weights moved and with any dropout "
    "and augmentation. That is not Ω(D,θ̂), the final network's loss on its training set, so Γ and the gap are only "
    "approximate. Test scores are not affected."
)


def read_runs(
    path: Any,
    columns: Mapping[str, str] | None = None,
    *,
    shared_test: bool | None = None,
    fixed_train: bool = False,
    decimal: str | None = None,
    n: int | None = None,
    folds: int | None = None,
    test_share: float | None = None,
    history: bool | None = None,
    keep_unfinished: bool = False,
) -> Runs:
    """Runs that were made elsewhere, from tables with one row for each run or from trackers' histories.

    Args:
        path: A CSV, JSON, Parquet or NPZ file, a pattern such as `logs/*/metrics.csv`, or a DataFrame; a list of
            those; or a dict from objectives' names to any of them.
        columns: Maps roles such as "test_loss" to the file's own names. "-NAME" changes the sign, and "" says that
            there is no such column.
        shared_test: Whether all runs were scored on the same examples. A file with `test_losses` needs it.
        fixed_train: Whether all runs used one training set.
        decimal: A CSV file's decimal mark, where that is ambiguous.
        n: The size of a training set.
        folds: k, if the runs are k-fold cross-validation, perhaps repeated.
        test_share: The test set's share of the data, if the runs are repeated random splits.
        history: Whether rows count epochs or steps. By default, that is seen from the rows.
        keep_unfinished: Whether to read crashed, running and cut-short runs as they stand.

    Returns:
        The runs. `design.notices` says how the files were read, and what was left out.
    """
    wanted = Columns(columns)
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    sheets = sheets_of(path, wanted)
    if history is None:
        history = holds_histories(sheets, wanted)
    rows = rows_of(sheets, wanted, decimal, history)
    with naming(sheets[0].source if len(sheets) == 1 else ""):
        frame, notices = oriented(rows.frame, rows.names, wanted)
        frame, naming_notices = _with_labels_from_names(frame, sheets, history)
        results = _of_histories(frame, rows, keep_unfinished) if history else _of_table(frame, rows, keep_unfinished)
        notices = [*results.notices, *rows.notices, *notices, *naming_notices]
        if "train_loss" in results.frame and rows.logged_in_training:
            notices.append(RUNNING_MEAN)
        if rows.one_row_for_each_split and "fold" not in results.frame:
            folds = _number_splits(results.frame, folds, test_share, notices)
        _check_labels(results.frame, rows)
        options = {"n": n, "fixed_train": fixed_train, "folds": folds, "test_share": test_share}
        runs = _runs(results, shared_test, **options)
    if runs.diverged.any():
        notices.append("Runs with an empty, NaN or infinite loss count as diverged.")
    return replace(runs, design=replace(runs.design, notices=notices))


def _with_labels_from_names(
    frame: pd.DataFrame, sheets: Sequence[Sheet], history: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Adds the objective, seed and fold that the paths state, and in histories the runs' own names."""
    keys = ["sheet", *frame.columns.intersection([*IDENTITY, "run"])] if history else []
    frame["unit"] = frame.groupby(keys, sort=False, dropna=False).ngroup() if history else np.arange(len(frame))
    units = frame.drop_duplicates("unit").set_index("unit")
    paths = [Path(sheet.source).absolute().with_suffix("").as_posix() for sheet in sheets]
    names = [paths[index] for index in units["sheet"]]
    if history and "run" in units:
        names = [f"{path}/{run}" for path, run in zip(names, units["run"].fillna(""), strict=True)]
    stated = labels_in(names) if len(set(names)) > 1 else {}
    if sheets[0].objective is not None:
        stated["objective"] = [str(sheets[index].objective) for index in units["sheet"]]

    if "objective" in stated and "objective" in units:
        stated["objective"] = _combined(stated["objective"], units["objective"].fillna("").tolist())
    for role, values in stated.items():
        if role == "objective" or role not in units:
            frame[role] = np.array(values, object)[frame["unit"]]
    if "objective" in frame or len(set(names)) == 1 or stated:
        return frame, []
    return frame, [
        "The runs' names sort them into no groups, so all are read as repeats of one method. To compare methods, give "
        "each its files as NAME=PATTERN, or in Python as a dict."
    ]


def _combined(outer: list[str], inner: list[str]) -> list[str]:
    """Objectives that both a path and a column name. The column serves alone unless the path tells more apart."""
    pairs = set(zip(outer, inner, strict=True))
    if len(pairs) == len(set(inner)) and len(set(inner)) > 1:
        return inner
    if len(set(inner)) == 1:
        return outer
    return [f"{first}/{second}" for first, second in zip(outer, inner, strict=True)]


def _of_histories(frame: pd.DataFrame, rows: Rows, keep_unfinished: bool) -> Results:
    frame["name"] = rows.run_names(frame)
    try:
        results = results_of([log for _, log in frame.groupby("unit")], rows.names, keep_unfinished)
    except Restart as restart:
        raise InputError(
            f"{rows.places()[restart.row]} repeats the start of the log, so it begins another run or the same one "
            f"anew; {rows.how_to_tell_apart(restart.row - 1, restart.row)}, or remove the rows that do not count"
        ) from None
    results.frame = results.frame.reset_index(drop=True)
    return results


def _of_table(frame: pd.DataFrame, rows: Rows, keep_unfinished: bool) -> Results:
    frame["name"] = rows.places()
    status = frame.get("status", pd.Series("", frame.index)).fillna("")
    kept, notices = finished(frame, status.str.casefold().where(is_unfinished(status), ""), keep_unfinished)
    return Results(frame[kept].assign(row=frame.index[kept]), None, notices)


def _number_splits(frame: pd.DataFrame, folds: int | None, share: float | None, notices: list[str]) -> int | None:
    """scikit-learn lists its splits in order, without saying how they were made. Returns the number of folds."""
    split = frame.groupby(
        [frame.get("objective", np.zeros(len(frame))), frame.get("seed", frame["sheet"] * 0)]
    ).cumcount()
    count = int(split.max()) + 1
    if count < 2:
        return folds
    if not (folds or share):
        folds = count if count <= MOST_USUAL_FOLDS else USUAL_FOLDS
        notices.append(
            f"The {count} splits are taken for {folds}-fold cross-validation, and as the same for every objective. If "
            "they were made otherwise, give --folds or --test-share."
        )
    frame["fold"] = split % folds if folds else split
    if folds:
        frame["repeat"] = split // folds + pd.factorize(frame.get("seed", split * 0))[0] * count
    return folds


def _check_labels(frame: pd.DataFrame, rows: Rows) -> None:
    labels = list(frame.columns.intersection(IDENTITY))
    for role in frame.columns.intersection([*IDENTITY, "hypothesis"]):
        blank = frame[role].fillna("") == ""
        if blank.any():
            raise InputError(f"{frame['name'][blank].iloc[0]} has no {role}")
    spellings: dict[str, str] = {}
    for name in frame["objective"].unique() if "objective" in frame else ():
        if spellings.setdefault(name.casefold(), name) != name:
            raise InputError(f"the objectives {spellings[name.casefold()]!r} and {name!r} differ only in letter case")
    if "seed" in frame and frame.duplicated(labels).any():
        repeated = frame[labels][frame.duplicated(labels)].iloc[0]
        first, second = (twin for _, twin in frame[(frame[labels] == repeated).all(axis=1)].iloc[:2].iterrows())
        raise InputError(
            f"{', '.join(f'{role} {value}' for role, value in repeated.items())} appears more than once, in "
            f"{first['name']} and {second['name']}; {rows.how_to_tell_apart(first['row'], second['row'])}, or "
            "remove one"
        )


def _runs(results: Results, shared_test: bool | None, **options: Any) -> Runs:
    frame = results.frame
    table: dict[str, Any] = {}
    for role in frame.columns.intersection([*LOSSES_AND_ACCURACIES, "test_losses", "auc", "seconds"]):
        table[role] = frame[role].tolist() if frame[role].dtype == object else frame[role].to_numpy()
    for role in frame.columns.intersection([*IDENTITY, "hypothesis"]):
        text = frame[role].astype(str)
        whole = role != "objective" and text.str.fullmatch(r"-?\d{1,18}").all()
        table[role] = text.to_numpy(str).astype(int) if whole else text.to_numpy(str)
    if "fold" in table and len(set(table["fold"])) == 1 and not options["folds"]:
        del table["fold"]  # every run had the same split
    means = table.pop("test_loss", None)
    test = table.pop("test_losses", means)
    resplit = "fold" in table or options["folds"] or options["test_share"]
    if isinstance(test, list) and np.size(test[0]) > 1 and shared_test is None and not resplit:
        raise InputError("say whether all runs share one test set, with --shared-test or --fresh-test")
    return Runs.from_arrays(table.pop("train_loss", None), test, shared_test, curves=results.curves, **options, **table)
