"""One self-contained HTML page, or a folder of figures and tables."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from gemtheory import __version__, plots
from gemtheory.report import figures, findings
from gemtheory.store.layout import Store, safe_name
from gemtheory.store.loading import load_all
from gemtheory.store.status import status
from gemtheory.tables import Table


@dataclass(frozen=True)
class Section:
    title: str
    tables: Sequence[Table] = ()
    figures: dict[str, Figure] = field(default_factory=dict)


def sections_of(store: str | PathLike[str], m: int | None = None) -> Iterator[Section]:
    studies = load_all(Store.existing(store))
    for sweep in dict.fromkeys(name.partition("/")[0] for name in studies if "/" in name):
        points = {name.partition("/")[2]: runs for name, runs in studies.items() if name.startswith(f"{sweep}/")}
        yield Section(f"{sweep}, across its points", figures={"sweep": figures.of_sweep(points)})
    for name, runs in studies.items():
        tables = findings.tables(runs, m, full=True)
        # The comparison holds the verdicts, so it leads.
        yield Section(
            name, tables[-1:] + tables[:-1] if len(runs.objectives) > 1 else tables, dict(figures.of_study(runs, m))
        )


def write_report(store: str | PathLike[str], path: Path, m: int | None = None) -> None:
    write_page("gemtheory report", [Section("Runs", [status(store).table()]), *sections_of(store, m)], path)


def write_page(title: str, sections: Sequence[Section], path: Path) -> None:
    template = Environment(loader=PackageLoader("gemtheory.report", "."), autoescape=True).get_template("page.html")
    page = template.render(title=title, sections=sections, version=__version__, embedded=_embedded)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")


def write_files(sections: Iterator[Section], folder: Path) -> None:
    """Figures as PNG and PDF, and each section's tables as Markdown and LaTeX."""
    folder.mkdir(parents=True, exist_ok=True)
    for section in sections:
        stem = safe_name(section.title)
        for name, figure in section.figures.items():
            save(figure, folder / f"{stem}-{name}")
        if section.tables:
            markdown = (table.markdown() for table in section.tables)
            (folder / f"{stem}.md").write_text("\n".join(markdown), encoding="utf-8")
            (folder / f"{stem}.tex").write_text("\n".join(table.latex() for table in section.tables), encoding="utf-8")


def save(figure: Figure, stem: Path) -> None:
    with plots.style():
        figure.savefig(f"{stem}.png")
        figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})


def _embedded(figure: Figure) -> str:
    content = io.BytesIO()
    with plots.style():
        figure.savefig(content, format="png")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
