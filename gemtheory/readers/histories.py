"""Logs with many rows for each run: a run's last evaluation is its result, and all of them are its curve.

In the frames here, NaN is a value that was not logged, and infinity is a loss that was logged as NaN or infinite.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gemtheory.errors import InputError
from gemtheory.readers.columns import CLOCK, LOSSES

TRAINING = ("train_loss", "train_accuracy")


class Restart(InputError):
    """A log holds more than one run, or one that began again. `row` is where that shows."""

    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row


def is_history(clock: pd.DataFrame, run: np.ndarray, trained: np.ndarray, evaluated: np.ndarray) -> bool:
    """Whether rows count epochs or steps, and are not runs that each state where they ended.

    `clock` has the columns epoch, step or both. `run` numbers the rows that no label tells apart. `trained` and
    `evaluated` say which rows hold a value from the training set, and which a held-out one.
    """
    mostly_apart = np.sum(trained != evaluated) > np.sum(trained & evaluated) and trained.any() and evaluated.any()
    if mostly_apart and ((evaluated & ~trained).any() or np.ptp(clock.iloc[:, 0].fillna(0)) > 0):
        return len(np.unique(run)) <= len(run) / 2  # separate rows for the two, as Lightning writes them
    for name in clock:
        known = (trained | evaluated) & clock[name].notna().to_numpy()
        times = clock[name][known].groupby(run[known])
        ticks = times.diff().dropna()
        if not len(ticks) or len(ticks) < known.sum() / 3:
            continue
        first, last = times.transform("first"), times.transform("max")
        ticks = ticks[~((ticks < 0) & (clock[name][known] == first).loc[ticks.index])]  # the start of a next run
        rising = ticks[ticks > 0]
        if len(rising) and len(rising) >= 0.75 * len(ticks):
            from_start = first.iloc[0] <= max(1, rising.iloc[0], last.iloc[0] / 10 if name == "step" else 0)
            commonest = rising.value_counts().iloc[0]
            if from_start or (commonest > 1 and commonest >= 0.9 * len(rising)):
                return True
            if commonest > 1 and commonest >= len(ticks) / 2:
                raise InputError(
                    f"the rows could count one run's {name}s, or be separate runs that ended at different {name}s; "
                    "choose with --history or --no-history"
                )
        elif all(_counts_from_start(values) for _, values in times):  # in another order, or several runs in turns
            return True
    return False


def _counts_from_start(times: pd.Series) -> bool:
    counts = times.value_counts().sort_index()
    ticks = np.diff(counts.index)
    return len(ticks) > 1 and counts.index[0] <= max(1, ticks[0]) and np.ptp(ticks) == 0 and counts.nunique() == 1


def without_nan_as_blank(rows: pd.DataFrame) -> pd.DataFrame:
    """Some writers put NaN wherever they have no value. That shows as a loss that keeps coming back from NaN."""
    for role in rows.columns.intersection(LOSSES):
        logged = rows[role].dropna().to_numpy()
        gaps = np.isinf(logged[: np.flatnonzero(np.isfinite(logged)).max(initial=-1) + 1])
        if gaps.sum() > 1 and gaps.mean() >= 1 / 3:
            rows = rows.assign(**{role: rows[role].replace(np.inf, np.nan)})
    return rows


def in_order(rows: pd.DataFrame, held_out: Sequence[str]) -> pd.DataFrame:
    """One run's rows by time, without those that a resumed run wrote again. Every row gets the whole clock."""
    clock = [name for name in CLOCK if name in rows and rows[name].notna().any()]
    trained = has_any(rows, TRAINING) if has_any(rows, TRAINING).any() else has_any(rows, held_out)
    for name in reversed(clock):
        if rows[name].notna().all() and rows[name][trained].is_unique:
            rows = rows.sort_values(name, kind="stable")
            break
    # A row without an epoch belongs to the next evaluation's, if evaluations state theirs.
    closes_epoch = "epoch" in clock and rows["epoch"][has_any(rows, held_out)].notna().all()
    filled = rows[clock].bfill().ffill() if closes_epoch else rows[clock].ffill().bfill()
    rows = rows.assign(**filled).assign(time=filled.groupby(clock).ngroup() if clock else 0)

    training = rows["time"][trained.loc[rows.index]]
    stale = np.zeros(len(rows), bool)
    for row, time in training[training.diff() < 0].items():
        if time <= training.iloc[0] or (clock[0] == "epoch" and _restarts(rows["epoch"], row)):
            raise Restart(row)
        stale |= (np.arange(len(rows)) < rows.index.get_loc(row)) & (rows["time"] >= time).to_numpy()
    if len(training) > 5 and has_any(rows, held_out)[training.index].all():
        counts = training.value_counts()
        if len(counts) > 1 and counts.min() > 1:  # several runs in turns
            raise Restart(training.index[training.duplicated()][0])
    return rows[~stale].sort_values("time", kind="stable")


def _restarts(epochs: pd.Series, row: int) -> bool:
    before = epochs.iloc[: epochs.index.get_loc(row)]
    return bool(epochs[row] <= before.iloc[0] < before.iloc[-1])


def has_any(rows: pd.DataFrame, roles: Sequence[str]) -> pd.Series:
    """Which rows hold a value for one of `roles`."""
    found = np.zeros(len(rows), bool)
    for role in roles:
        if role in rows:
            found |= ~np.isnan(rows[role].to_numpy())
    return pd.Series(found, rows.index)


@dataclass(frozen=True)
class Progress:
    """One run's scores over time, indexed by epoch or by step."""

    curve: pd.DataFrame  # at each evaluation, with the training scores of that moment
    last_training: pd.Series
    diverged: bool
    trained_on: bool  # whether training went on after the last evaluation


def progress(rows: pd.DataFrame, held_out: Sequence[str], unit: str) -> Progress:
    """`rows` are `in_order`. `held_out` lists the roles of an evaluation, and the first of them marks one."""
    training = [role for role in TRAINING if role in rows]
    if unit not in rows or rows[unit].isna().all():
        unit = "time"
    points = rows.groupby(unit)[[*training, *held_out]].last()
    evaluations = rows.groupby(unit)[list(held_out[:1])].count().to_numpy()
    if unit == "epoch" and evaluations.max(initial=0) <= 1:
        # The mean of an epoch's batches is a far steadier value than its last batch.
        points[training] = (
            rows[training]
            .replace(np.inf, np.nan)
            .groupby(rows[unit])
            .mean()
            .where(np.isfinite(points[training]), points[training])
        )
    losses = points[points.columns.intersection(LOSSES)]
    diverged = bool(np.isinf(losses.ffill().iloc[-1]).any()) or (unit == "epoch" and _ends_blank(rows, losses))
    trained = has_any(points, training)
    points[training] = points[training].ffill()
    curve = points[has_any(points, held_out[:1])]
    trained_on = len(curve) > 0 and trained[trained.index > curve.index[-1]].any()
    return Progress(curve, points[training].iloc[-1], diverged, bool(trained_on))


def _ends_blank(rows: pd.DataFrame, losses: pd.DataFrame) -> bool:
    """pandas writes NaN as a blank, so a run that diverged goes on for whole epochs without any loss."""
    logged = losses.notna().any(axis=1).to_numpy()
    if logged[-1] or not logged.any() or "train_loss" not in losses:
        return False
    blank_epochs = len(logged) - 1 - np.flatnonzero(logged)[-1]
    return bool(logged[:-blank_epochs].all() and (blank_epochs > 1 or len(rows) == len(losses)))
