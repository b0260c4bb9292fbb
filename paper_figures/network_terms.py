"""Theorem 1's three terms for trained networks, from the tables of experiments/network_terms.py."""

from collections.abc import Iterator

import pandas as pd

import gemtheory as gt
from gemtheory.network_checks import DRAWS
from gemtheory.tables import Table
from paper_figures.claims import Finding
from paper_figures.tables import shown

VERDICTS = {"holds": "supported", "violated": "not supported"}


def on_theorem(checks: pd.DataFrame) -> Iterator[Finding]:
    for check in checks.to_dict("records"):
        setting = f"small networks, noise {check['noise']:g}"
        yield Finding(
            "theorem",
            setting,
            f"Theorem 1, {setting}: left side over right, % off, with a 90% interval",
            "equal",
            shown(gt.Estimate(check["value"], check["low"], check["high"]), 100, "+.1f"),
            f"n = 6, {DRAWS:,} runs",
            VERDICTS.get(check["verdict"], "inconclusive"),
        )


def brackets(fresh: pd.DataFrame) -> Table:
    rows = []
    for learner, its_rows in fresh.groupby("learner", sort=False):
        terms = its_rows.query("method == 'chains and weights'").set_index("term").to_dict("index")
        loose = its_rows.query("method == 'losses alone'").set_index("term").to_dict("index")["train_variance"]
        b, c = terms["train_variance"], terms["squared_bias"]
        rows.append(
            [
                str(learner),
                *(f"{terms[name]['value']:.3g}" for name in ("gamma", "test_variance")),
                f"{b['low']:.1e} to {b['high']:.1e} (×{b['high'] / b['low']:.1f})",
                f"{c['low']:.3f} to {c['high']:.3f}",
                f"{terms['var_train_loss']['value']:.1e}",
                f"{loose['low']:g} to {loose['high']:.1e}",
            ]
        )
    return Table("", ["learner", "Γ", "A", "B", "C", "V", "B from the losses alone"], rows)
