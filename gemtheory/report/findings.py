"""All that there is to say about a study or a sweep, as a summary for people and as JSON."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gemtheory.analysis.arms import Arm, RunsOrPoints, arms_of
from gemtheory.analysis.audit import audit_proxy
from gemtheory.analysis.comparison import compare
from gemtheory.analysis.components import split_variance
from gemtheory.analysis.decomposition import decompose
from gemtheory.analysis.estimates import reasons_of
from gemtheory.analysis.independent_runs import IndependentRuns
from gemtheory.analysis.metrics import has_metric
from gemtheory.analysis.notes import notes_once
from gemtheory.report.score_tables import changes_table, scores_table
from gemtheory.report.sentences import leading_notices, opening
from gemtheory.report.settings import settings_table
from gemtheory.report.subjects import Subject, baseline_of, grouped
from gemtheory.report.text import Page
from gemtheory.runs import UNNAMED, Runs
from gemtheory.tables import Table

__all__ = ["Summary", "as_json", "as_text", "baseline_of", "subjects_of", "summaries_of", "summarize"]

GLOSSARY = (
    "Γ = A + B + C is the mean of (test loss − training loss)². A comes from the luck of the test set, B from how the "
    "training loss varies among training sets that lead to the same weights, and C from the gap that is left. n and m "
    "are the sizes of a training and a test set."
)
OF_DECOMPOSITION = "Ω(D,θ̂) is a run's training loss, and the proxy is what GEM penalises in place of Γ."


@dataclass(frozen=True, repr=False)
class Summary(Page):
    """What `summarize` gives. It prints in a terminal and a notebook, and has `markdown()` and `html()`.

    Attributes
    ----------
    title
        The study's name.
    sentences
        What was found, how sure it is, and what to do next.
    tables
        The settings, the means, and the differences from the baseline.
    details
        The tables of single arms, such as the terms of Γ.
    notes
        What the results rest on, each said once.
    scores
        The table of means.
    """

    scores: Table = Table("", (), ())  # noqa: RUF009 (it is frozen)

    def latex(self) -> str:
        """The table of means as a `tabular` that needs no package."""
        return self.scores.latex()


def summarize(
    runs: RunsOrPoints,
    baseline: object = None,
    m: int | None = None,
    level: float = 0.95,
    *,
    margin: Mapping[str, float] | None = None,
    full: bool = False,
) -> Summary:
    """Say in plain sentences what a study or a sweep found, with its settings, tables and notes.

    This is what `gemtheory run` and `gemtheory analyze` print.

    Parameters
    ----------
    runs, m, level, margin
        As in `compare`.
    baseline
        As in `compare`. By default it is "erm" or else the first objective; in a sweep with one objective, the first
        point.
    full
        Whether to add each arm's proxy audit and variance split, and in a sweep its decomposition.

    Returns
    -------
    Summary

    Examples
    --------
    >>> runs = gt.Runs.from_arrays([0.10, 0.12, 0.11, 0.09], [0.31, 0.35, 0.30, 0.32], draw=range(4))
    >>> print(gt.summarize(runs).sentences[0][:38])
    For these runs, the test loss is 0.215
    """
    first = arms_of(runs)[0].runs.name
    name = first if isinstance(runs, Runs) else first.partition("/")[0] * ("/" in first)
    return _summary(Subject(name, runs, m, level, baseline, margin), full)


def subjects_of(studies: Mapping[str, Runs], **options: Any) -> list[Subject]:
    """One for each study or sweep among a store's `studies`. The options are those of `Subject`."""
    return [Subject(name, runs, **options) for name, runs in grouped(studies).items()]


def summaries_of(subjects: Sequence[Subject], full: bool | None = False) -> list[Page]:
    """A summary of each. Notes that several have in common go to a page of their own, at the end.

    With `full` None, a study's summary is full and a sweep's is not.
    """
    summaries = [_summary(subject, not subject.is_sweep if full is None else full) for subject in subjects]
    counts = Counter(note for summary in summaries for note in summary.notes)
    shared = notes_once({one.title: [note for note in one.notes if counts[note] > 1] for one in summaries})
    pages: list[Page] = [replace(one, notes=[note for note in one.notes if counts[note] == 1]) for one in summaries]
    return [*pages, Page("Notes on several studies", notes=shared)] if shared else pages


def as_text(studies: Mapping[str, Runs], full: bool = False, **options: Any) -> str:
    """What the command line prints for some studies, by their names. The options are those of `summarize`."""
    return "\n\n".join(page.text() for page in summaries_of(subjects_of(studies, **options), full))


def tables(runs: Runs, full: bool = False, **options: Any) -> Sequence[Table]:
    return summarize(runs, full=full, **options).every_table()


def _summary(subject: Subject, full: bool) -> Summary:
    scores = scores_table(subject)
    found, notes = [settings_table(subject.arms), scores], []
    if subject.comparison:
        found.append(changes_table(subject) if subject.is_sweep else subject.comparison.table())
        notes += subject.comparison.method_notes()
        # On a pool, a comparison is about less than the means are.
        of_means = {note for terms in subject.terms.values() for note in terms.setting.cautions}
        notes += [f"Differences: {note}" for note in subject.comparison.setting.cautions if note not in of_means]

    by_arm, of_arms = dict[str, list[str]](), []
    for arm, terms in subject.terms.items():
        details = list(_details(subject, arm, full))
        of_arms += [replace(table, notes=()) for table in details]
        by_arm[arm.name] = [*terms.setting.notes(), *(note for table in details for note in table.notes)]
        if not details:
            setting = IndependentRuns(arm.runs, subject.m).setting(subject.level)  # without the notes on V
            by_arm[arm.name] = [*setting.notes(), *reasons_of([terms.gamma, terms.test_variance, terms.squared_gap])]
    said = leading_notices(subject)
    notes = [note for note in (*notes_once(by_arm), *notes) if note not in said]
    if subject.has("gamma"):
        notes.insert(0, f"{GLOSSARY} {OF_DECOMPOSITION}" if full or not subject.is_sweep else GLOSSARY)
    shown = [replace(table, notes=()) for table in found if table.rows]
    return Summary(subject.name, opening(subject), shown, notes, of_arms, scores)


def _details(subject: Subject, arm: Arm, full: bool) -> Iterator[Table]:
    terms = subject.terms[arm]
    if not has_metric(arm.runs, "gamma") or (subject.is_sweep and not full):
        return
    runs = Runs.concatenate({arm.name: arm.runs})  # so that each title names the point too
    yield replace(terms, setting=replace(terms.setting, objective=arm.name)).table()
    if full:
        yield audit_proxy(runs, subject.m, subject.level).table()
        if terms.setting.draws_known and not terms.setting.conditional and len(set(runs.columns["seed"].tolist())) > 1:
            yield split_variance(runs, subject.m, subject.level).table()


def as_json(
    runs: Runs,
    m: int | None = None,
    level: float = 0.95,
    baseline: str | None = None,
    margin: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """One decomposition if the runs name no objective; otherwise one for each, with its contrasts to the baseline."""
    results = {objective: decompose(runs[objective], m, level).to_dict() for objective in runs.objectives}
    if runs.objectives == [UNNAMED]:
        return results[UNNAMED]
    baseline = baseline_of(runs, baseline)
    for contrast in compare(runs, baseline, m, level, margin=margin).to_dict()["contrasts"] if len(results) > 1 else ():
        comparison = results[contrast.pop("objective")].setdefault("comparison", {"baseline": baseline})
        comparison[contrast.pop("metric")] = contrast
    return results
