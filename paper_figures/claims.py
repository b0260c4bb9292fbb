"""The paper's claims beside what a store's runs say of them."""

from collections.abc import Iterator, Mapping

import numpy as np

import gemtheory as gt
from gemtheory.tables import Table
from paper_figures.spirals import shape_differences

Studies = Mapping[str, gt.Runs]
TABLE_7_GAINS = {"0.1": 0.45, "0.25": 0.14, "0.5": 0.02}
SPIRAL_GAIN = 2.0


def points_of(studies: Studies, sweep: str) -> dict[str, gt.Runs]:
    return {name.partition("/")[2]: runs for name, runs in studies.items() if name.startswith(f"{sweep}/")}


def shown(estimate: gt.Estimate, scale: float = 1, digits: str = "+.2f") -> str:
    value, low, high = (format(scale * x, digits) for x in (estimate.value, estimate.low, estimate.high))
    return f"{value} [{low}, {high}]"


def verdict_on_gain(gain: gt.Estimate, claimed: float) -> str:
    if gain.high < claimed:
        return "not supported" + ": the gain is real but smaller" * (gain.low > 0)
    return "supported" if gain.low > 0 else "inconclusive"


def accuracy_row(claim: str, runs: gt.Runs, claimed: float, scale: str) -> list[str]:
    contrast = gt.compare(runs)["gem", "test_accuracy"]
    ours = f"{shown(contrast.difference, 100)} on {100 * contrast.baseline_value:.2f}"
    return [
        claim,
        f"+{claimed:.2f}",
        ours,
        f"{scale}, {len(runs['erm'])} pairs",
        verdict_on_gain(contrast.difference, claimed / 100),
    ]


def spiral_rows(studies: Studies) -> Iterator[list[str]]:
    for label, runs in points_of(studies, "figure6").items():
        where = f"Figure 6, noise {label.partition('=')[2]}"
        yield accuracy_row(f"{where}: GEM's accuracy gain, points", runs, SPIRAL_GAIN, "the paper's")
        for name, (baseline, change) in shape_differences(runs).items():
            verdict = (
                "supported" if change.high < 0 else "not supported" if change.low > -0.1 * baseline else "inconclusive"
            )
            yield [
                f"{where}: GEM's change in {name}",
                "clearly less",
                f"{shown(change)} on {baseline:.2f}",
                f"the paper's, {len(runs['erm'])} pairs",
                verdict,
            ]


def transfer_rows(studies: Studies) -> Iterator[list[str]]:
    for label, runs in points_of(studies, "table7").items():
        fraction = label.partition("=")[2]
        yield accuracy_row(
            f"Table 7 at {float(fraction):.0%}: GEM's accuracy gain, points",
            runs,
            TABLE_7_GAINS[fraction],
            "the paper's",
        )


def fashion_rows(studies: Studies) -> Iterator[list[str]]:
    if "fashion_mlp" not in studies:
        return
    runs = studies["fashion_mlp"]
    terms, scale = gt.decompose(runs["erm"]), f"reduced: an MLP on Fashion-MNIST, {len(runs['erm'])} draws"
    gamma, variance = terms.gamma, terms.var_train_loss
    orders = gt.Estimate(
        *np.log10([gamma.value / variance.value, gamma.low / variance.high, gamma.high / variance.low])
    )
    verdict = "supported" if orders.low >= 4 else "not supported" if orders.high < 4 else "inconclusive"
    yield ["Table 3: Γ over Var(Ω(D,θ̂)), orders of magnitude", "4 to 8", shown(orders, digits=".2f"), scale, verdict]
    error = gt.audit_proxy(runs["erm"]).relative_error
    verdict = "supported" if error.high < 0.1 else "not supported" if error.low > 0.1 else "inconclusive"
    yield ["Equation 14: the proxy's error, % of Γ", "close", shown(error, 100, "+.1f"), scale, verdict]
    change = gt.compare(runs)["gem", "gamma"]
    verdict = {"better": "supported", "worse": "not supported"}.get(change.verdict, "inconclusive")
    yield [
        "Figure 4: GEM's change in Γ",
        "less",
        f"{shown(change.difference, digits='+.4f')} on {change.baseline_value:.3f}",
        scale,
        verdict,
    ]


def table(studies: Studies) -> Table:
    rows = [*spiral_rows(studies), *transfer_rows(studies), *fashion_rows(studies)]
    return Table("", ["claim", "the paper", "ours, with its 95% interval", "scale", "verdict"], rows)
