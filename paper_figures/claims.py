"""The paper's claims beside what a store's runs say of them."""

import math
from collections.abc import Callable, Iterator, Sequence

import gemtheory as gt
from gemtheory.tables import Table
from paper_figures import printed, verdicts
from paper_figures.sources import Source, number_in, scarcity
from paper_figures.spirals import shape_differences
from paper_figures.tables import NAMES, column_name, shown

Rows = Iterator[list[str]]
OURS = "ours, with its 95% interval"
CLOSE = CLEARLY = 0.1
SCARCE = ("figure2", "figure3")


def lead(source: Source, label: str, gem: str, rival: str, shift: str | None = None) -> gt.Estimate:
    runs = source.points[label]
    return gt.difference(runs.under(shift) if shift else runs, gem, "test_accuracy", rival)


def accuracy_rows(
    source: Source, label: str, where: str, claimed: Sequence[float], rival: str = "erm", shift: str | None = None
) -> Rows:
    """`claimed` has the paper's gains in points: one, those of several networks, or none if it only draws them."""
    gem = f"gem {shift}" if shift else "gem"
    if gem in source.points[label] and rival in source.points[label]:
        gain, least = lead(source, label, gem, rival, shift), min(claimed, default=0)
        yield [
            f"{source.title}, {where}: accuracy over {NAMES.get(rival, rival.partition(' ')[0])}",
            " to ".join(f"{x:+.2f}" for x in sorted({least, max(claimed)})) if claimed else "higher",
            shown(gain, 100),
            source.scale_of(label, gem, rival),
            verdicts.on_gain(gain, least / 100),
        ]


def table_rows(source: Source) -> Rows:
    columns = printed.ACCURACIES[source.item]
    for label in source.points:
        theirs = [columns[label]] if label in columns else list(columns.values())
        # Tables 4 and 5 repeat Table 1's gain over ERM.
        for rival in (name for name in theirs[0] if name != "gem"):
            if rival != "erm" or source.item not in ("table4", "table5"):
                claimed = [column["gem"] - column[rival] for column in theirs]
                yield from accuracy_rows(source, label, column_name(label), claimed, rival)


def shift_rows(source: Source) -> Rows:
    shift, claimed = printed.SHIFT_GAINS[source.item]
    yield from accuracy_rows(source, "", shift, [claimed], shift=shift)


def stability_rows(source: Source) -> Rows:
    for shift in ("q=10", "q=30"):
        yield from accuracy_rows(source, "", shift, [], f"stability {shift}", shift)


def scarce_name(label: str) -> str:
    return f"{number_in(label):.0%}" if scarcity(label) == "few-shot" else f"{scarcity(label)} {number_in(label)}"


def scarce_rows(source: Source) -> Rows:
    for label in source.points:
        yield from accuracy_rows(source, label, scarce_name(label), [])


def spiral_rows(source: Source) -> Rows:
    for label, runs in source.points.items():
        where = f"noise {number_in(label)}"
        yield from accuracy_rows(source, label, where, [printed.SPIRAL_GAIN])
        for name, (baseline, change) in shape_differences(runs).items() if "gem" in runs else ():
            yield [
                f"{source.title}, {where}: change in {name}",
                "clearly less",
                f"{shown(change)} on {baseline:.2f}",
                source.scale_of(label, "gem", "erm"),
                verdicts.on_range(change, high=0, slack=CLEARLY * baseline),
            ]


def curve_rows(source: Source) -> Rows:
    for label, runs in source.points.items():
        for metric, name in {"gamma": "Γ", "error_gap": "the error gap"}.items() if "gem" in runs else ():
            change, baseline = gt.difference(runs, "gem", metric), gt.estimate(runs["erm"], metric).value
            yield [
                f"{source.title}, {label}: final change in {name}",
                "less",
                f"{shown(change, digits='+.3g')} on {baseline:.3g}",
                source.scale_of(label, "gem", "erm"),
                verdicts.on_range(change, high=0),
            ]


def orders_of_magnitude(top: gt.Estimate, bottom: gt.Estimate) -> gt.Estimate:
    """Each limit sets one's lower limit against the other's upper, which errs on the wide side."""

    def orders(above: float | None, below: float | None) -> float | None:
        if above is None or below is None:
            return None
        return -math.inf if above <= 0 else math.inf if below <= 0 else math.log10(above / below)

    return gt.Estimate(orders(top.value, bottom.value), orders(top.low, bottom.high), orders(top.high, bottom.low))


def variance_rows(source: Source) -> Rows:
    for label, runs in source.points.items():
        terms, scale = gt.decompose(runs["erm"]), source.scale_of(label, "erm")
        orders = orders_of_magnitude(terms.gamma, terms.var_train_loss)
        claim = f"{source.title}, {label}: Γ over Var(Ω(D,θ̂)), orders of magnitude"
        yield [claim, "4 to 8", shown(orders, digits=".2f"), scale, verdicts.on_range(orders, low=4)]
        error = gt.audit_proxy(runs["erm"]).relative_error
        claim = f"Equation 14, {label}: the proxy's error, % of Γ"
        yield [claim, "close", shown(error, 100, "+.1f"), scale, verdicts.on_range(error, -CLOSE, CLOSE)]


ROWS: dict[str, Callable[[Source], Rows]] = {
    **dict.fromkeys(printed.ACCURACIES, table_rows),
    **dict.fromkeys(printed.SHIFT_GAINS, shift_rows),
    "table3": variance_rows,
    **dict.fromkeys(SCARCE, scarce_rows),
    "figure4": curve_rows,
    "figure5": stability_rows,
    "figure6": spiral_rows,
}


def claims(sources: Sequence[Source]) -> Table:
    ordered = sorted((source for source in sources if source.item in ROWS), key=lambda source: source.item)
    rows = [row for source in ordered for row in ROWS[source.item](source)]
    return Table("", ["claim for GEM", "the paper", OURS, "scale", "verdict"], rows)


def control_rows(source: Source) -> Rows:
    shift = printed.SHIFT_GAINS[source.item][0] if source.item in printed.SHIFT_GAINS else None
    gem, control = (f"gem {shift}", f"clean + {shift}") if shift else ("gem", "step_matched_erm")
    for label, runs in source.points.items():
        if gem in runs and control in runs:
            where = shift or (scarce_name(label) if source.item in SCARCE else label)
            difference = lead(source, label, gem, control, shift)
            yield [
                f"{source.title}, {where}",
                "training on both inputs" if shift else NAMES[control],
                shown(difference, 100),
                source.scale_of(label, gem, control),
                verdicts.on_control(difference),
            ]


def controls(sources: Sequence[Source]) -> Table:
    chosen = (source for source in sources if source.item in (*printed.SHIFT_GAINS, *SCARCE, "table1"))
    rows = [row for source in sorted(chosen, key=lambda source: source.item) for row in control_rows(source)]
    return Table("", ["setting", "control", "GEM's accuracy over the control's", "scale", "verdict"], rows)


def not_run(sources: Sequence[Source]) -> Table:
    done = {source.study for source in sources if not source.reduced}
    rows = [
        [claim, number, f"gemtheory run experiments/paper/{study}.toml", f"{flops:.1e}", "not run"]
        for study, (claim, number, flops) in printed.EXPERIMENTS.items()
        if study not in done
    ]
    return Table("", ["claim", "the paper", "command", "floating-point operations", "verdict"], rows)
