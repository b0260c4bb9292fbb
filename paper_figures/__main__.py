"""Redraw the figures and tables from stored results. Nothing is trained, and no data set is read.

python -m paper_figures [STORE --out FOLDER]

By default this reads experiments/recorded, and also rewrites the tables in docs/replication.md.
"""

import argparse
from pathlib import Path

from experiments.documents import replace_block
from gemtheory.report.page import save
from gemtheory.store.layout import Store
from paper_figures import claims
from paper_figures.figures import figure_of
from paper_figures.sources import sources
from paper_figures.tables import table_of

HERE = Path(__file__).parent


def main(store: Path | None, out: Path) -> None:
    found = list(sources(Store.existing(store or HERE.parent / "experiments" / "recorded")))
    out.mkdir(parents=True, exist_ok=True)
    for source in found:
        if figure := figure_of(source):
            save(figure, out / source.stem)
    verdicts = {
        "claims": claims.claims([source for source in found if not source.reduced]),
        "claims-reduced": claims.claims([source for source in found if source.reduced]),
        "controls": claims.controls(found),
        "not-run": claims.not_run(found),
    }
    for name, table in (verdicts | {source.stem: table_of(source) for source in found}).items():
        if table and table.rows:
            (out / f"{name}.md").write_text(table.markdown(), encoding="utf-8")
            (out / f"{name}.tex").write_text(table.latex(), encoding="utf-8")
    for name, table in verdicts.items() if store is None else ():
        replace_block("replication.md", name, table.markdown())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", nargs="?", type=Path)
    parser.add_argument("--out", type=Path, default=HERE / "drawn")
    main(**vars(parser.parse_args()))
