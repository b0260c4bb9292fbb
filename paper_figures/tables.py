"""The paper's tables, each from one source."""

import gemtheory as gt
from gemtheory.tables import MISSING, Table
from paper_figures import printed
from paper_figures.sources import Source, point_name

NAMES = {
    "erm": "ERM",
    "gem": "GEM",
    "dom": "DOM",
    "step_matched_erm": "step-matched ERM",
    "confidence_penalty": "confidence penalty",
}


def shown(estimate: gt.Estimate, scale: float = 1, digits: str = "+.2f") -> str:
    if estimate.value is None:
        return MISSING
    if estimate.low is None or estimate.high is None:
        return f"{scale * estimate.value:{digits}} (no interval)"
    value, low, high = (format(scale * x, digits) for x in (estimate.value, estimate.low, estimate.high))
    return f"{value} [{low}, {high}]"


def accuracies(source: Source) -> Table:
    columns, rows = printed.ACCURACIES[source.item], []
    wanted = [*next(iter(columns.values())), "step_matched_erm"]
    for label, runs in source.points.items():
        for name in (name for name in wanted if name in runs):
            theirs = columns.get(label, {}).get(name)
            rows.append(
                [
                    point_name(label),
                    NAMES.get(name, name),
                    MISSING if theirs is None else f"{theirs:.2f}",
                    shown(gt.estimate(runs[name], "test_accuracy"), 100, ".2f"),
                    "" if name == "erm" else shown(gt.difference(runs, name, "test_accuracy"), 100),
                    source.scale_of(label, name),
                ]
            )
    header = ["setting", "objective", "the paper, %", "test accuracy, %", "paired gain over ERM", "scale"]
    return Table(f"{source.title}. {source.scale}", header, rows)


def variances(source: Source) -> Table:
    rows = []
    for label, runs in source.points.items():
        terms, theirs = gt.decompose(runs["erm"]), printed.TABLE_3.get(label)
        rows.append(
            [
                source.setting(label),
                "{} and {:.2e}".format(*theirs) if theirs else MISSING,
                shown(terms.gamma, digits=".3g"),
                shown(terms.var_train_loss, digits=".1e"),
                shown(terms.proxy, digits=".3g"),
                source.scale_of(label, "erm"),
            ]
        )
    return Table(
        f"{source.title}. {source.scale}", ["setting", "the paper", "Γ", "Var(Ω(D,θ̂))", "proxy", "scale"], rows
    )
