"""One self-contained HTML page, or a folder of figures and tables."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from gemtheory import __version__, plots
from gemtheory.errors import InputError
from gemtheory.report.figures import Picture, pictures_of
from gemtheory.report.findings import subjects_of, summaries_of
from gemtheory.report.score_tables import scores_table
from gemtheory.report.settings import SETTINGS
from gemtheory.report.subjects import Subject
from gemtheory.report.text import Page
from gemtheory.store.layout import Store, safe_name
from gemtheory.store.loading import load_all
from gemtheory.store.status import status

Folder = str | PathLike[str]


@dataclass(frozen=True)
class Section:
    page: Page
    pictures: Mapping[str, Picture] = field(default_factory=dict)
    figures: Mapping[str, Figure] = field(default_factory=dict)  # already drawn, by their captions


def write_report(store: Folder, path: Path, m: int | None = None, **options: Any) -> None:
    """One page for a store. The options are `study`, `scored_by`, `baseline` and `margin`, as on the command line."""
    subjects = _subjects(store, m=m, **options)
    pages = summaries_of(subjects, full=None)
    sections = [Section(page, pictures_of(subject)) for subject, page in zip(subjects, pages, strict=False)]
    sections += map(Section, pages[len(subjects) :])
    progress = Section(Page("What the store holds", details=[replace(status(store).table(), title="")]))
    write_page("gemtheory report", [*sections, progress], path)


def write_page(title: str, sections: Sequence[Section], path: Path) -> None:
    template = Environment(loader=PackageLoader("gemtheory.report", "."), autoescape=True).get_template("page.html")
    page = template.render(title=title, sections=sections, version=__version__, embedded=_embedded)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")


def write_figures(store: Folder, folder: Path, m: int | None = None, **options: Any) -> list[Path]:
    """Each study's or sweep's figures as PNG and PDF, its summary as Markdown, and its tables as LaTeX.

    A sweep has one LaTeX table. The options are those of `write_report`.
    """
    subjects, written = _subjects(store, m=m, **options), []
    if not subjects:
        raise InputError(f"{store} has no finished runs yet")
    folder.mkdir(parents=True, exist_ok=True)
    for subject in subjects:
        stem, (summary,) = safe_name(subject.name), summaries_of([subject], full=None)
        for name, picture in pictures_of(subject).items():
            save(picture.whole(), folder / f"{stem}-{name}")
            written += [folder / f"{stem}-{name}.{kind}" for kind in ("png", "pdf")]
        tables = (
            [scores_table(subject)]
            if subject.is_sweep
            else [one for one in summary.every_table() if one.title != SETTINGS]
        )
        for kind, text in (("md", summary.markdown()), ("tex", "\n".join(table.latex() for table in tables))):
            written.append(folder / f"{stem}.{kind}")
            written[-1].write_text(text, encoding="utf-8")
    return written


def _subjects(store: Folder, study: str | None = None, scored_by: str | None = None, **options: Any) -> list[Subject]:
    studies = load_all(Store.existing(store), study)
    return subjects_of(
        {name: runs.scored_by(scored_by) if scored_by else runs for name, runs in studies.items()}, **options
    )


def save(figure: Figure, stem: Path) -> None:
    with plots.style():
        figure.savefig(f"{stem}.png")
        figure.set_layout_engine("none")  # it is laid out now, and doing so again takes as long as drawing
        figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})


def _embedded(figure: Figure) -> str:
    content = io.BytesIO()
    with plots.style():
        figure.savefig(content, format="png")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
