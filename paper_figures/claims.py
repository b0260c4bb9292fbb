"""The paper's claims beside what a store's runs say of them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import gemtheory as gt
from gemtheory.tables import Table
from paper_figures import printed, ratios, verdicts
from paper_figures.sources import Source, number_in, point_name, scarcity
from paper_figures.spirals import shape_differences
from paper_figures.tables import NAMES, shown

CLOSE = CLEARLY = 0.1
SCARCE = ("figure2", "figure3")


class Finding(NamedTuple):
    """One claim in one setting. All but the first two fields are the cells of its row."""

    topic: str  # findings that test the same claim share it
    setting: str
    claim: str
    paper: str
    ours: str
    scale: str
    verdict: str


def lead(source: Source, label: str, gem: str, rival: str, shift: str | None = None) -> gt.Estimate:
    runs = source.points[label]
    return gt.difference(runs.under(shift) if shift else runs, gem, "test_accuracy", rival)


def span(values: Iterable[float], digits: str) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(format(x, digits) for x in (ordered[0], ordered[-1])))


def on_accuracy(
    source: Source, label: str, where: str, claimed: Sequence[float], rival: str = "erm", shift: str | None = None
) -> Iterator[Finding]:
    """`claimed` has the paper's gains in points: one, those of several networks, or none if it only draws them."""
    gem, rival_name = f"gem {shift}" if shift else "gem", NAMES.get(rival, rival.partition(" ")[0])
    if gem in source.points[label] and rival in source.points[label]:
        gain = lead(source, label, gem, rival, shift)
        yield Finding(
            f"{source.item} over {rival_name}",
            source.setting(label),
            f"{source.title}, {where}: accuracy over {rival_name}",
            span(claimed, "+.2f") if claimed else "higher",
            shown(gain, 100),
            source.scale_of(label, gem, rival),
            verdicts.on_gain(gain, min(claimed, default=0) / 100),
        )


def on_table(source: Source) -> Iterator[Finding]:
    columns = printed.ACCURACIES[source.item]
    for label in source.points:
        theirs = [columns[label]] if label in columns else list(columns.values())
        # Tables 4 and 5 repeat Table 1's gain over ERM.
        for rival in (name for name in theirs[0] if name != "gem"):
            if rival != "erm" or source.item not in ("table4", "table5"):
                claimed = [column["gem"] - column[rival] for column in theirs]
                yield from on_accuracy(source, label, point_name(label), claimed, rival)


def on_shift(source: Source) -> Iterator[Finding]:
    shift, claimed = printed.SHIFT_GAINS[source.item]
    yield from on_accuracy(source, "", shift, [claimed], shift=shift)


def on_stability(source: Source) -> Iterator[Finding]:
    for shift in ("q=10", "q=30"):
        yield from on_accuracy(source, "", shift, [], f"stability {shift}", shift)


def on_scarce_data(source: Source) -> Iterator[Finding]:
    for label in source.points:
        where = f"{number_in(label):.0%}" if scarcity(label) == "few-shot" else point_name(label)
        yield from on_accuracy(source, label, where, [])


def on_tuned(source: Source) -> Iterator[Finding]:
    for label in source.points:
        yield from on_accuracy(source, label, label, [])


def on_spirals(source: Source) -> Iterator[Finding]:
    for label, runs in source.points.items():
        yield from on_accuracy(source, label, point_name(label), [printed.SPIRAL_GAIN])
        if "gem" not in runs:
            continue
        for name, (baseline, change) in shape_differences(runs).items():
            yield Finding(
                name,
                source.setting(label),
                f"{source.title}, {point_name(label)}: change in {name}",
                "clearly less",
                f"{shown(change)} on {baseline:.2f}",
                source.scale_of(label, "gem", "erm"),
                verdicts.on_range(change, high=0, slack=CLEARLY * baseline),
            )


def on_curves(source: Source) -> Iterator[Finding]:
    for label, runs in source.points.items():
        if "gem" not in runs:
            continue
        for metric, name in {"gamma": "Γ", "error_gap": "the error gap"}.items():
            change, baseline = gt.difference(runs, "gem", metric), gt.estimate(runs["erm"], metric).value
            yield Finding(
                f"curve of {name}",
                source.setting(label),
                f"{source.title}, {label}: final change in {name}",
                "less",
                f"{shown(change, digits='+.3g')} on {baseline:.3g}",
                source.scale_of(label, "gem", "erm"),
                verdicts.on_fall(change),
            )


def on_approximations(source: Source) -> Iterator[Finding]:
    """The three steps from Γ to what GEM minimises: V is dropped, then J(J − 2K), and D stands for the test data."""
    for label, runs in source.points.items():
        terms, audit = gt.decompose(runs["erm"]), gt.audit_proxy(runs["erm"])
        setting, scale = source.setting(label), source.scale_of(label, "erm")
        columns = [printed.TABLE_3[label]] if label in printed.TABLE_3 else printed.TABLE_3.values()
        theirs = [math.log10(gamma / variance) for gamma, variance in columns]

        orders = ratios.orders_of_magnitude(terms.gamma, terms.var_train_loss)
        claim = f"Table 3, {setting}: Γ over Var(Ω(D,θ̂)), orders of magnitude"
        verdict = verdicts.on_range(orders, low=min(theirs))
        yield Finding("variance", setting, claim, span(theirs, ".1f"), shown(orders, digits=".1f"), scale, verdict)

        error = ratios.proxy_error(audit)
        claim = f"Equation 14, {setting}: the proxy's error, % of Γ"
        verdict = verdicts.on_range(error, -CLOSE, CLOSE)
        yield Finding("proxy", setting, claim, "close", shown(error, 100, "+.1f"), scale, verdict)

        share = ratios.ratio(audit.training_proxy, audit.proxy)
        claim = f"Equation 16, {setting}: the proxy on training batches, % of that on test data"
        verdict = verdicts.on_range(share, 1 - CLOSE, 1 + CLOSE)
        yield Finding("batches", setting, claim, "close to 100", shown(share, 100, ".2g"), scale, verdict)


JUDGES: dict[str, Callable[[Source], Iterator[Finding]]] = {
    **dict.fromkeys(printed.ACCURACIES, on_table),
    **dict.fromkeys(printed.SHIFT_GAINS, on_shift),
    "table3": on_approximations,
    **dict.fromkeys(SCARCE, on_scarce_data),
    "figure4": on_curves,
    "figure5": on_stability,
    "figure6": on_spirals,
    "tuned": on_tuned,
}


def findings(sources: Iterable[Source]) -> list[Finding]:
    ordered = sorted((source for source in sources if source.item in JUDGES), key=lambda source: source.item)
    return [finding for source in ordered for finding in JUDGES[source.item](source)]


def table(found: Sequence[Finding]) -> Table:
    header = ["claim", "the paper", "ours, with its 95% interval", "scale", "verdict"]
    return Table("", header, [finding[2:] for finding in found])


def not_run(sources: Sequence[Source]) -> Table:
    done = {source.study for source in sources if not source.reduced}
    rows = [
        [claim, number, f"experiments/paper/{study}.toml", f"{flops:.1e}"]
        for study, (claim, number, flops) in printed.EXPERIMENTS.items()
        if study not in done
    ]
    return Table("", ["claim", "the paper", "study", "floating-point operations"], rows)
