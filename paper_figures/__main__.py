"""Redraw the figures and tables from stored results. Nothing is trained, and no data set is read.

python -m paper_figures [STORE --out FOLDER]

By default this reads experiments/recorded, and also rewrites the table in docs/replication.md.
"""

import argparse
from pathlib import Path

from experiments.documents import replace_block
from gemtheory.report import figures
from gemtheory.report.page import save
from gemtheory.store.layout import Store
from gemtheory.store.loading import load_all
from paper_figures import claims, spirals

HERE = Path(__file__).parent


def main(store: Path | None, out: Path) -> None:
    studies = load_all(Store.existing(store or HERE.parent / "experiments" / "recorded"))
    out.mkdir(parents=True, exist_ok=True)
    if points := claims.points_of(studies, "figure6"):
        save(spirals.figure(points), out / "figure6")
    if points := claims.points_of(studies, "table7"):
        save(figures.of_sweep(points), out / "table7")
    for name, figure in figures.of_study(studies["fashion_mlp"]) if "fashion_mlp" in studies else ():
        save(figure, out / f"fashion_mlp-{name}")
    table = claims.table(studies)
    (out / "claims.md").write_text(table.markdown(), encoding="utf-8")
    (out / "claims.tex").write_text(table.latex(), encoding="utf-8")
    if store is None:
        replace_block("replication.md", "claims", table.markdown())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", nargs="?", type=Path)
    parser.add_argument("--out", type=Path, default=HERE / "drawn")
    main(**vars(parser.parse_args()))
