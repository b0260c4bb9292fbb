"""Tables with one row for each arm, in which a sweep's settings are columns."""

from collections.abc import Sequence

from gemtheory.analysis.arms import Arm
from gemtheory.analysis.metrics import METRICS, unit_of
from gemtheory.analysis.points import settings_of
from gemtheory.report.subjects import Subject
from gemtheory.tables import MISSING, Table

MARKS = {"better": "*", "worse": "†", "equivalent": "≈"}
TERMS = {"test_variance": "A", "squared_gap": "B + C"}


def scores_table(subject: Subject) -> Table:
    """The table for a paper: each arm's means with their intervals, marked with its verdicts."""
    wanted = ["gamma", "test_loss", "test_accuracy"]
    if not subject.is_sweep or not subject.has("gamma"):
        wanted.insert(1, "train_loss")
    metrics = [metric for metric in wanted if subject.has(metric)]
    contrasts = subject.comparison.contrasts if subject.comparison else ()
    marks = {(one.objective, one.metric): one.verdict for one in contrasts if one.metric in metrics}
    columns: dict[str, list[str]] = {}
    for metric in metrics:
        columns[METRICS[metric].label + unit_of(metric)] = [
            f"{subject.mean_text(arm, metric)} {MARKS.get(marks.get((arm.name, metric), ''), '')}".rstrip()
            for arm in subject.arms
        ]
        if metric == "gamma" and subject.is_sweep:
            for name, label in TERMS.items():
                columns[label] = [getattr(subject.terms[arm], name).text() for arm in subject.arms]
    columns = {label: cells for label, cells in columns.items() if set(cells) != {MISSING}}
    if any(arm.runs.diverged.any() for arm in subject.arms):
        columns["diverged"] = [f"{arm.runs.diverged.sum():,} of {len(arm.runs):,}" for arm in subject.arms]
    title = f"Means with {100 * subject.level:g}% intervals"
    if shown := [f"{mark} {verdict}" for verdict, mark in MARKS.items() if verdict in marks.values()]:
        title += f" (against {subject.baseline}: {', '.join(shown)})"
    return _table(title, subject, subject.arms, columns)


def changes_table(subject: Subject) -> Table:
    """A sweep's comparison, with a column for each metric."""
    comparison = subject.comparison
    assert comparison
    found = {(one.objective, one.metric): one for one in comparison.contrasts}
    compared = {name for name, _ in found}
    arms, columns = [arm for arm in subject.arms if arm.name in compared], {}
    for metric in dict.fromkeys(metric for _, metric in found if metric != "gap"):
        cells = []
        for arm in arms:
            one = found.get((arm.name, metric))
            change = one.difference.text(comparison.scale_of(metric), signed=True) if one else MISSING
            cells.append(f"{change} {one.verdict}" if one and one.verdict != "undecided" else change)
        columns[METRICS[metric].label + unit_of(metric, is_change=True)] = cells
    title = f"Differences from {comparison.baseline} (without a verdict: undecided after Holm's correction)"
    return _table(title, subject, arms, columns)


def _table(title: str, subject: Subject, arms: Sequence[Arm], columns: dict[str, list[str]]) -> Table:
    settings = settings_of(arm.point for arm in subject.arms) if subject.is_sweep else {None: {}}
    named = not subject.is_sweep or len(subject.objectives) > 1
    header = [*settings[arms[0].point], *["objective"] * named, *columns]
    rows = [
        [*map(str, settings[arm.point].values()), *[arm.objective] * named, *(cells[row] for cells in columns.values())]
        for row, arm in enumerate(arms)
    ]
    return Table(title, header, rows)
