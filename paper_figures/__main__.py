"""Redraw the figures and tables from stored results. Nothing is trained, and no data set is read.

python -m paper_figures [STORE --out FOLDER]

By default this reads experiments/recorded, and also rewrites the tables in docs/replication.md.
"""

import argparse
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from experiments.documents import replace_block
from experiments.record import RECORDED, read_tables
from gemtheory.network_checks import noise_figure
from gemtheory.report.page import save
from gemtheory.store.layout import Store
from gemtheory.tables import Table
from paper_figures import claims, double_descent, effects, network_terms, printed, scores, spirals, tables, tuned
from paper_figures.figures import figure_of
from paper_figures.sources import Source, sources
from paper_figures.summary import summary

ON_THE_PAGE = ("summary", "brackets", "figure6-spirals_with_room", "scores-tuned", "not-run")
TABLES: dict[str, Callable[[Source], Table]] = {
    **dict.fromkeys(printed.ACCURACIES, tables.accuracies),
    "table3": tables.variances,
    "figure6": spirals.accuracies,
    "descent": double_descent.table,
    "scores": scores.table,
}


def all_figures(found: Sequence[Source], frames: Mapping[str, pd.DataFrame]) -> Iterator[tuple[str, Figure]]:
    for source in found:
        if figure := figure_of(source):
            yield source.stem, figure
        if source.item == "tuned":
            yield source.stem, tuned.figure(source, frames)
    if "pool" in frames:
        yield "terms-by-noise", noise_figure(frames["pool"])


def all_tables(found: Sequence[Source], frames: Mapping[str, pd.DataFrame]) -> dict[str, Table]:
    full = claims.findings(source for source in found if not source.reduced)
    reduced = claims.findings(source for source in found if source.reduced)
    theorem = list(network_terms.on_theorem(frames["theorem"])) if "theorem" in frames else []
    made = {
        "summary": summary([*theorem, *full, *reduced, *effects.on_gamma(found)]),
        "claims": claims.table([*theorem, *full]),
        "claims-reduced": claims.table(reduced),
        "gamma": effects.gamma_table(found),
        "controls": effects.controls_table(found),
        "not-run": claims.not_run(found),
    }
    if "fresh" in frames:
        made["brackets"] = network_terms.brackets(frames["fresh"])
    return made | {source.stem: TABLES[source.item](source) for source in found if source.item in TABLES}


def main(store: Path | None, out: Path) -> None:
    found, frames = list(sources(Store.existing(store or RECORDED))), read_tables(store or RECORDED)
    out.mkdir(parents=True, exist_ok=True)
    made = all_tables(found, frames)
    for name, table in made.items():
        if table.rows:
            (out / f"{name}.md").write_text(table.markdown(), encoding="utf-8")
            (out / f"{name}.tex").write_text(table.latex(), encoding="utf-8")
    if store is None:
        for name in ON_THE_PAGE:
            replace_block("replication.md", name, made[name].markdown())
    for name, figure in all_figures(found, frames):
        save(figure, out / name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", nargs="?", type=Path)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("drawn"))
    main(**vars(parser.parse_args()))
