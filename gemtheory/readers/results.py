"""From the histories of many runs to one result for each run that finished, and their curves."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gemtheory.errors import InputError
from gemtheory.readers.columns import IDENTITY
from gemtheory.readers.histories import TRAINING, Progress, has_any, in_order, progress, without_nan_as_blank
from gemtheory.readers.layouts import CHECKPOINT
from gemtheory.readers.values import is_unfinished
from gemtheory.tables import counted

TEST, VALIDATION = ("test_loss", "test_accuracy"), ("validation_loss", "validation_accuracy")
MAX_CURVE_POINTS = 10_000_000  # runs × times; it is reached only where runs evaluate at unlike steps


@dataclass
class Results:
    """`frame` has a row for each run, with its labels, its scores and its `name`."""

    frame: pd.DataFrame
    curves: dict[str, Any] | None = None
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    """How all the histories are read, so that their results are of one kind."""

    result: Sequence[str]  # the held-out roles of a run's result
    curve: Sequence[str]  # and of its curve, which differ if the test set was scored only at the end
    unit: str

    @property
    def tested_apart(self) -> bool:
        return self.result != self.curve


def results_of(logs: Sequence[pd.DataFrame], names: dict[str, str], keep_unfinished: bool) -> Results:
    """`logs` holds each run's rows. `names` holds the file's own name for each role."""
    given = len(logs)
    logs = [without_nan_as_blank(rows) for rows in _joined_to_resumed(logs)]
    plan = _plan(logs)
    ends, courses = [], []
    for rows in logs:
        course = progress(in_order(_before_final_test(rows, plan), plan.curve), plan.curve, plan.unit)
        ends.append(_end(rows, course, plan))
        courses.append(course)
    frame = pd.DataFrame(ends)

    kept, notices = finished(
        frame, frame["unfinished"].mask(frame["unfinished"] == "", _cut_short(frame)), keep_unfinished
    )
    frame, courses = frame[kept], [course for course, keep in zip(courses, kept, strict=True) if keep]
    if len(logs) < given:
        notices.append(f"{counted(given - len(logs), 'log')} began where another ended, and went on with that run.")
    taken = " and ".join(f"{names[role]!r} as the test {role.partition('_')[2]}" for role in plan.result)
    reading = f"Read as {'a history' if len(frame) == 1 else 'histories'}: a run's result is its last evaluation"
    return Results(
        frame, _curves(courses, plan), [f"{reading}, with {taken}.", *notices, *_caveats(frame, plan, names)]
    )


def finished(frame: pd.DataFrame, reasons: pd.Series, keep_unfinished: bool) -> tuple[np.ndarray, list[str]]:
    """Which runs to keep, and a notice of the others. `reasons` says why each is unfinished, or is ""."""
    hopeless = reasons.isin(("no result", "not tested"))
    if keep_unfinished or reasons[~hopeless].eq(CHECKPOINT).all():
        dropped = hopeless
        notices = []
        if count := (reasons[~hopeless] != "").sum():
            notices.append(f"{counted(count, 'unfinished run')} included, as far as the log goes.")
    else:
        dropped, notices = reasons != "", []
    causes = ", ".join(f"{count} {reason}" for reason, count in reasons[dropped].value_counts().items())
    if dropped.all():
        remedy = "" if hopeless.all() else "; --keep-unfinished reads them as they stand"
        raise InputError(f"no run has finished ({causes}){remedy}")
    if dropped.any():
        examples = ", ".join(frame["name"][dropped].iloc[:3]) + (", …" if dropped.sum() > 3 else "")
        notices.append(f"{counted(dropped.sum(), 'unfinished run')} left out ({causes}): {examples}.")
    return ~dropped.to_numpy(), notices


def _joined_to_resumed(logs: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Lightning and timm go on in a new folder when they resume: a log that begins late continues an earlier one."""
    if not all("epoch" in rows for rows in logs):
        return list(logs)
    joined: list[pd.DataFrame] = []
    for rows in logs:
        start, labels = rows["epoch"].min(), rows.columns.intersection(IDENTITY)
        earlier = []
        if start > 1 and start % 1 == 0:
            for index, other in enumerate(joined):
                end = other["epoch"][has_any(other, TRAINING)].max()
                if other["epoch"].min() < start <= end + 1 and other[labels].iloc[0].equals(rows[labels].iloc[0]):
                    earlier.append((end, -index))
        if earlier:
            index = -min(earlier)[1]  # the one that ended nearest to this start, and of those the latest
            joined[index] = pd.concat([joined[index], rows])
        else:
            joined.append(rows)
    return joined


def _plan(logs: Sequence[pd.DataFrame]) -> Plan:
    def runs_with(role: str) -> int:
        return sum(bool(has_any(rows, [role]).any()) for rows in logs)

    counts = {role: runs_with(role) for role in TEST + VALIDATION}
    test, validation = ([role for role in roles if counts[role]] for roles in (TEST, VALIDATION))
    if not (test or validation):
        raise InputError("no run has a test or validation score yet")
    measure = 0 if counts[TEST[0]] or counts[VALIDATION[0]] else 1
    result = curve = test if 2 * counts[TEST[measure]] >= max(counts[VALIDATION[measure]], 1) else validation
    if result == test and all(_is_tested_at_end(rows) for rows in logs) and any(len(rows) > 1 for rows in logs):
        curve = validation

    timed = pd.concat(logs)
    timed = timed[has_any(timed, [*TRAINING, *curve])]
    epochs = timed["epoch"].dropna() if "epoch" in timed else pd.Series()
    has_epochs = len(epochs) and (epochs % 1 == 0).all()
    return Plan(result, curve, "epoch" if has_epochs else "step")


def _is_tested_at_end(rows: pd.DataFrame) -> bool:
    tested, trained = np.flatnonzero(has_any(rows, TEST)), np.flatnonzero(has_any(rows, TRAINING))
    return len(tested) <= 1 or (len(trained) > 0 and tested[0] >= trained[-1])


def _before_final_test(rows: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """The epoch and step of a final test are not those of training: they may be a checkpoint's, or 0."""
    if not plan.tested_apart:
        return rows
    training = rows[~has_any(rows, TEST) | has_any(rows, [*TRAINING, *VALIDATION])]
    return training if len(training) else rows


def _end(rows: pd.DataFrame, course: Progress, plan: Plan) -> dict[str, Any]:
    """A run's labels and result, where it ended, and why it is `unfinished` if it is."""
    last = rows.ffill().iloc[-1]
    if plan.tested_apart:
        training, held_out = course.last_training, last[list(plan.result)].astype(float)
    else:
        point = course.curve.iloc[-1] if len(course.curve) else pd.Series(np.nan, course.curve.columns)
        training, held_out = point[course.last_training.index], point[list(plan.result)]
    scores = training.to_dict() | {role.replace("validation", "test"): value for role, value in held_out.items()}
    diverged = course.diverged or np.isinf(held_out).any()
    scores = {role: np.nan if diverged and role.endswith("loss") else value for role, value in scores.items()}

    status = rows["status"].iloc[-1:].str.casefold() if "status" in rows else pd.Series([""])
    unfinished = ""
    if diverged:
        pass  # a result, even where the tracker calls it a failure
    elif np.isnan(held_out.iloc[0]) or (len(training) and np.isnan(training.iloc[0])):
        unfinished = "not tested" if plan.tested_apart and training.notna().any() else "no result"
    elif is_unfinished(status).any() or status.iloc[0] == CHECKPOINT:
        unfinished = status.iloc[0]

    # Early stopping ends a run only after its best evaluation.
    values = course.curve[list(plan.curve[:1])].to_numpy().ravel() * (1 if "loss" in "".join(plan.curve) else -1)
    improving = len(values) > 0 and values[-1] <= values.min()
    return {
        **last[rows.columns.intersection([*IDENTITY, "name", "seconds"])],
        **scores,
        "row": rows.index[0],
        "unfinished": unfinished,
        "end": course.curve.index[-1] if len(course.curve) and not diverged else np.nan,
        "may_have_crashed": improving and not (diverged or plan.tested_apart or status.iloc[0]),
        "trained_on": course.trained_on and not (diverged or plan.tested_apart),
    }


def _cut_short(frame: pd.DataFrame) -> pd.Series:
    """A run that was still improving when it ended before the point that most runs of its objective reached."""
    objective = frame.get("objective", pd.Series("", frame.index))
    reached = frame["end"] == frame["end"].groupby(objective).transform("max")
    most_reached = reached[frame["end"].notna()].groupby(objective).transform("mean").reindex(frame.index) > 0.5
    return (most_reached & ~reached & frame["may_have_crashed"]).map({True: "cut short", False: ""})


def _curves(courses: Sequence[Progress], plan: Plan) -> dict[str, Any] | None:
    if not plan.curve:
        return None
    roles = [*courses[0].last_training.index, *plan.curve]
    needed = [role for role in roles if role.endswith("loss")] or roles
    points = [course.curve.dropna(subset=needed) for course in courses]
    times = np.unique(np.concatenate([one.index for one in points]))
    if not len(times) or (times % 1).any() or len(times) * len(points) > MAX_CURVE_POINTS:
        return None
    values = np.stack([one[roles].reindex(times).to_numpy(float) for one in points], axis=1).transpose(2, 1, 0)
    curves = {role.replace("validation", "test"): value for role, value in zip(roles, values, strict=True)}
    return curves | {"epoch": times, "measured": np.array([np.isin(times, one.index) for one in points])}


def _caveats(frame: pd.DataFrame, plan: Plan, names: dict[str, str]) -> list[str]:
    notices = []
    if plan.tested_apart:
        notices.append(
            "The test set was scored once, after training. If that was with an earlier checkpoint, the last training "
            "loss belongs to other weights."
        )
        if plan.curve:
            notices[-1] += f" Curves show {names[plan.curve[0]]!r}."
    if plan.unit == "step" and plan.curve:
        notices.append("Curves count steps, not epochs.")
    if frame["trained_on"].any():
        notices.append(f"Training went on after the last evaluation in {counted(frame['trained_on'].sum(), 'run')}.")
    if frame["end"].nunique() > 1:
        notices.append(f"The runs end at {plan.unit}s {frame['end'].min():g} to {frame['end'].max():g}.")
    return notices
