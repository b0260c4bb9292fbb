"""The table that opens the replication page: each main claim in one setting, and a count of its verdicts in all."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gemtheory.tables import Table
from paper_figures.claims import Finding


class Headline(NamedTuple):
    claim: str
    topics: tuple[str, ...]
    setting: str  # the one nearest to the paper's
    unit: str = "points"


HEADLINES = (
    Headline("Γ is the sum of three terms (Theorem 1)", ("theorem",), "small networks, noise 1", "% off"),
    Headline("The training loss's variance is far below Γ (Table 3)", ("variance",), "MobileNetV2", "orders"),
    Headline("The proxy is close to Γ (equation 14)", ("proxy",), "MobileNetV2", "% off"),
    Headline("Training batches give the proxy (equation 16)", ("batches",), "MobileNetV2", "% of it"),
    Headline("GEM lowers Γ (Figure 4)", ("gamma",), "MobileNetV2", "%"),
    Headline("GEM raises accuracy (Table 1)", ("table1 over ERM",), "MobileNetV2"),
    Headline(
        "… on scarce or imbalanced data (Figures 2, 3)", ("figure2 over ERM", "figure3 over ERM"), "MobileNetV2 at 10%"
    ),
    Headline("… on a frozen backbone (Table 7)", ("table7 over ERM",), "frozen backbone at 10%"),
    Headline("… on spirals (Figure 6)", ("figure6 over ERM",), "spirals, 3.25 turns"),
    Headline("… under blur or JPEG (Figure 1)", ("figure1a over ERM", "figure1b over ERM"), "CNN under blur"),
)


def summary(findings: Sequence[Finding]) -> Table:
    rows = []
    for headline in HEADLINES:
        found = [finding for finding in findings if finding.topic in headline.topics]
        counts = Counter(finding.verdict.partition(":")[0] for finding in found)
        tally = " / ".join(str(counts[verdict]) for verdict in ("supported", "inconclusive", "not supported"))
        for shown in found:
            if shown.setting == headline.setting:
                ours = f"{shown.ours.removesuffix(' (no interval)')} {headline.unit}"
                where = f"{shown.setting}; {shown.scale.rpartition(', ')[2]}"
                rows.append([headline.claim, shown.paper, ours, where, shown.verdict, tally])
    header = ["the claim", "the paper", "ours", "measured on", "verdict", "all settings: for / open / against"]
    return Table("", header, rows)
