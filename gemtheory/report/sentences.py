"""The sentences that open a summary: what was found, how sure it is, and what to do next."""

from collections import Counter
from collections.abc import Sequence

from gemtheory.analysis.arms import Arm
from gemtheory.analysis.comparison import Comparison, Contrast
from gemtheory.analysis.estimates import Estimate
from gemtheory.analysis.metrics import METRICS, is_accuracy
from gemtheory.analysis.notes import listed
from gemtheory.analysis.setting import APPROXIMATE_BELOW
from gemtheory.report.subjects import Subject
from gemtheory.runs import UNNAMED
from gemtheory.tables import counted

MOST_ARMS_NAMED, MOST_NOTICES = 4, 2
SPOKEN = ("gamma", "test_loss", "test_accuracy", "auc")


def opening(subject: Subject) -> list[str]:
    """A few short paragraphs."""
    return [*findings_of(subject), " ".join([_how_sure(subject), *leading_notices(subject)]), _next_step(subject)]


def leading_notices(subject: Subject) -> list[str]:
    """What the runs themselves warn of, such as a test set that overlaps the training set, if it is brief."""
    first, *others = (arm.runs.design.notices for arm in subject.arms)
    of_all = [notice for notice in first if all(notice in notices for notices in others)]
    return of_all if len(of_all) <= MOST_NOTICES else []


def findings_of(subject: Subject) -> list[str]:
    found = [_across_points(subject) if subject.is_sweep else _of_baseline(subject)]
    if subject.comparison:
        found += _verdicts(subject.comparison)
    elif subject.losses_differ:
        found.append("The points were scored by different losses, so they are not compared.")
    return list(filter(None, found))


def _of_baseline(subject: Subject) -> str:
    arm = next(arm for arm in subject.arms if arm.name == subject.baseline)
    who = "these runs" if arm.name == UNNAMED else arm.name
    if arm.runs.diverged.all():
        return f"Every run diverged for {who}."
    terms, gap = subject.terms[arm], subject.mean(arm, "gap")
    if gap.value is None or terms.gamma.value is None:
        known = [name for name in METRICS if name in arm.runs.columns and subject.mean(arm, name).value is not None]
        scores = [f"{METRICS[name].label} is {_mean(subject, arm, name)}" for name in known]
        return f"For {who}, the {', and the '.join(scores)}. Γ and the gap need both a training and a test loss."
    sentences = [
        f"For {who}, the test loss is {_size(gap)} {'above' if gap.value >= 0 else 'below'} the training loss.",
        f"Γ, the mean square of that gap, is {terms.gamma.text()}.",
    ]
    noise, rest = terms.test_variance.value, terms.squared_gap.value
    if noise and rest is not None and rest <= 0:
        sentences.append("All of it could be the luck of the test set.")
    elif noise and rest:
        share = noise / (noise + rest)
        amount = "Under 1%" if share < 0.01 else f"About {share:.0%}"
        sentences.append(
            f"{amount} of Γ is the luck of a test set of {terms.m:,} examples; a larger one would not remove the rest."
        )
    return " ".join(sentences)


def _across_points(subject: Subject) -> str:
    objective = subject.baseline if subject.baseline in subject.objectives else subject.objectives[0]
    arms, sentences = [arm for arm in subject.arms if arm.objective == objective], []
    whose = ""
    if len({arm.point for arm in subject.arms}) == len(subject.arms):
        arms = subject.arms
    elif len(subject.objectives) > 1:
        whose = f"These figures are for {objective}."

    def at(arm: Arm, metric: str) -> str:
        return f"{_mean(subject, arm, metric)} at {arm.point}"

    score = "test_accuracy" if subject.has("test_accuracy") else "test_loss"
    for metric in ("gamma", score):
        values = {arm: value for arm in arms if (value := subject.mean(arm, metric).value) is not None}
        if len(values) > 1 and (is_accuracy(metric) or not subject.losses_differ):
            lowest, *_, highest = sorted(values, key=values.__getitem__)
            label = "Γ, the mean squared gap between test and training loss," if metric == "gamma" else None
            label = label or f"The {METRICS[metric].label}"
            sentences.append(f"{label} ranges from {at(lowest, metric)} to {at(highest, metric)}.")
    return " ".join([*sentences, whose]).strip() if sentences else ""


def _mean(subject: Subject, arm: Arm, metric: str) -> str:
    return _with_unit(subject.mean_text(arm, metric), "%" if is_accuracy(metric) else "")


def _with_unit(text: str, unit: str) -> str:
    value, space, interval = text.partition(" ")
    return f"{value}{unit}{space}{interval}"


def _verdicts(comparison: Comparison) -> list[str]:
    by_arm: dict[str, list[Contrast]] = {}
    for contrast in comparison.contrasts:
        if contrast.metric in SPOKEN:
            by_arm.setdefault(contrast.objective, []).append(contrast)
    if len(by_arm) <= MOST_ARMS_NAMED:
        return [_of_arm(comparison, contrasts) for contrasts in by_arm.values()]
    tallies = []
    for metric in SPOKEN:
        if counts := Counter(contrast.verdict for contrast in comparison.contrasts if contrast.metric == metric):
            verdicts = [f"{verdict} in {count:,}" for verdict, count in counts.most_common()]
            tallies.append(f"{METRICS[metric].label} is {listed(verdicts, len(verdicts))}")
    return [
        f"Of {len(by_arm):,} comparisons with {comparison.baseline}, corrected for their number, {'; '.join(tallies)}."
    ]


def _of_arm(comparison: Comparison, contrasts: Sequence[Contrast]) -> str:
    first = contrasts[0]
    metrics = [contrast.metric for contrast in contrasts]
    sized = ("gamma", "test_accuracy" if "test_accuracy" in metrics else "test_loss")
    if first.diverged or first.baseline_diverged:  # a verdict then need not follow the runs that finished
        sized = ("", "")
    clauses = []
    for verdict in ("better", "worse", "equivalent", "undecided"):
        labels = []
        for contrast in contrasts:
            if contrast.verdict == verdict:
                labels.append(METRICS[contrast.metric].label)
                if verdict in ("better", "worse") and contrast.metric in sized:
                    size = _size(contrast.difference, comparison.scale_of(contrast.metric))
                    labels[-1] += f" (by {_with_unit(size, ' points' if is_accuracy(contrast.metric) else '')})"
        if labels:
            clauses.append(f"{verdict} in {' and '.join(filter(None, [', '.join(labels[:-1]), labels[-1]]))}")
    sentence = f"Against {first.baseline}, {first.objective} is {'; '.join(clauses)}."
    if first.diverged or first.baseline_diverged:
        sentence += (
            f" The verdicts count divergence: {counted(first.diverged, 'run')} of its own, and "
            f"{first.baseline_diverged:,} of the baseline's."
        )
    return sentence


def _size(estimate: Estimate, scale: float = 1) -> str:
    """Without its sign, which the sentence gives."""
    if estimate.value is None or estimate.value >= 0:
        return estimate.text(scale)
    if estimate.low is None or estimate.high is None:
        return estimate.text(-scale)
    return Estimate(-estimate.value, -estimate.high, -estimate.low).text(scale)


def _how_sure(subject: Subject) -> str:
    settings = [terms.setting for terms in subject.terms.values()]
    runs, diverged = sum(one.runs for one in settings), sum(one.diverged for one in settings)
    fewest, most = min(one.draws for one in settings), max(one.draws for one in settings)
    source = counted(runs, "run")
    if all(one.draws_known for one in settings):
        sets = counted(most, "training set") if fewest == most else f"{fewest:,} to {most:,} training sets"
        source += f", with {sets} at each point" if subject.is_sweep else f" on {sets}"
    if max(one.runs for one in settings) == 1:
        return "One run gives no interval, so any of this could be chance."
    sentences = [f"Brackets are {100 * subject.level:g}% confidence intervals, from {source}."]
    if any(one.conditional for one in settings):
        sentences.append("With one training set they do not show how another would differ.")
    elif fewest < APPROXIMATE_BELOW:
        sentences.append("With so few they are approximate.")
    if diverged:
        sentences.append(f"{diverged:,} of the runs diverged, and the figures describe only the others.")
    if subject.comparison and any(
        one.verdict == "undecided" and one.metric in SPOKEN for one in subject.comparison.contrasts
    ):
        sentences.append('"Undecided" does not mean equal.')
    return " ".join(sentences)


def _next_step(subject: Subject) -> str:
    settings = [terms.setting for terms in subject.terms.values()]
    contrasts = [one for one in subject.comparison.contrasts if one.metric in SPOKEN] if subject.comparison else []
    if max(one.runs for one in settings) == 1:
        return "Next: Run at least 5 draws, and 30 if you can."
    if failing := [arm.name for arm in subject.arms if arm.runs.diverged.mean() > 0.05]:
        return f"Next: Find out why runs diverge for {listed(failing)}; a lower learning rate often cures it."
    steps = []
    narrower = [one.objective for one in contrasts if one.metric == "gamma" and one.verdict == "better"]
    if narrower and subject.has("train_accuracy") and subject.arms[0].runs.design.loss != "zero_one":
        steps.append(
            "Γ also falls when a model is only less confident, so see whether it does when scored by zero_one."
        )
    undecided = [one for one in contrasts if one.verdict == "undecided" and one.difference.low is not None]
    if within_reach := [one for one in undecided if one.draws_needed and one.metric != "auc"]:
        nearest = min(within_reach, key=lambda one: one.draws_needed or 0)
        steps.append(
            f"About {nearest.draws_needed:,} draws with a new root_seed would decide {METRICS[nearest.metric].label} "
            f"for {nearest.objective}."
        )
    if undecided and not subject.margin:
        steps.append("To show that a difference is too small to matter, give a margin.")
    if not steps and any(one.conditional for one in settings):
        steps.append("To learn about the method and not one training set, give each draw its own, with n_train.")
    if not steps and len(subject.arms) == 1:
        steps.append("Add an objective to compare with, or use plan to see how many draws a narrower interval takes.")
    if not steps:
        steps.append("To confirm a result that you picked from several, run it again with a new root_seed.")
    return f"Next: {' '.join(steps)}"
