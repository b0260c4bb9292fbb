"""How results are shown: as text in a terminal, HTML in a notebook, Markdown and LaTeX in documents."""

import html
import math
import re
import shutil
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from gemtheory.symbols import spelt, writable

MISSING = "n/a"
MOST_DIGITS = 7
TEXT_WIDTH = 110
LONGEST_REMARK = 42
NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"  # classes that keep a notebook from reading dollar signs as such
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}
_LATEX |= {character: f"${character}$" for character in "<>|"} | {character: f"{{{character}}}" for character in "[]*"}
_LATEX |= {"θ̂": r"$\hat\theta$", "−": "$-$", "±": r"$\pm$", "×": r"$\times$", "²": "$^2$", "…": r"\dots{}"}
_LATEX |= {"≤": r"$\le$", "≥": r"$\ge$", "≈": r"$\approx$", "†": r"$\dagger$", "ℓ": r"$\ell$", "–": "--"}
_LATEX |= {letter: f"$\\{spelt(letter)}$" for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"}
_LATEX |= {letter: letter for letter in "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜßàáâãäåæçèéêëìíîïñòóôõöøùúûü"}
_NUMBER = r"([-+]?[\d.]+(?:e[-+]\d+)?)"


def number(value: float | None, digits: int = 4) -> str:
    return MISSING if value is None else f"{value:.{digits}g}"


def with_limits(value: float, low: float, high: float, signed: bool = False) -> tuple[str, str, str]:
    """A value and its limits, to the place of the second digit of the distance to the nearer limit."""
    distances = [distance for distance in (value - low, high - value) if distance > 0]
    if not distances or not math.isfinite(high - low):
        return number(value), number(low), number(high)
    # A limit that its range has cut short says nothing of the precision.
    place = math.floor(math.log10(max(min(distances), max(distances) / 10))) - 1
    if low < 0 < high and abs(value) < 10**place / 2:
        value = 0
    return _rounded(value, place, signed), _rounded(low, place, signed), _rounded(high, place, signed)


def _rounded(value: float, place: int, signed: bool) -> str:
    """To a multiple of 10 ** place, but with one digit at least: a limit must not seem to touch zero."""
    if value == 0:
        return "0"
    magnitude, sign = math.floor(math.log10(abs(value))), "+" if signed else ""
    place = min(max(place, magnitude - MOST_DIGITS + 1), magnitude)
    if -5 <= magnitude < 6:
        return f"{round(value, -place):{sign}.{max(-place, 0)}f}"
    return f"{value:{sign}.{magnitude - place}e}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.3g} s"


def wrapped(paragraph: str, bullet: str = "") -> str:
    """In lines that fit the terminal."""
    width = min(max(shutil.get_terminal_size((TEXT_WIDTH, 0)).columns, 40), TEXT_WIDTH)
    wrapper = textwrap.TextWrapper(width, bullet, " " * len(bullet), break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(writable(paragraph))


@dataclass(frozen=True)
class Table:
    """Cells are plain text, and stay plain text in every format."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    last_has_remarks: bool = False  # after a colon in the last column. In a terminal a long one goes below its row

    def __str__(self) -> str:
        return self.text()

    def text(self) -> str:
        """Aligned columns. Symbols that the terminal cannot show are spelt out."""
        from rich.cells import cell_len

        lines = [list(map(writable, line)) for line in (self.header, *self.rows)] if self.rows else []
        remarks = [""] * len(lines)
        for index, line in enumerate(lines):
            if self.last_has_remarks and len(line[-1]) > LONGEST_REMARK:
                line[-1], _, remarks[index] = line[-1].partition(": ")
        widths, body = [max(map(cell_len, column)) for column in zip(*lines, strict=True)], []
        for line, remark in zip(lines, remarks, strict=True):
            row = "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
            body.append(f"{row.rstrip()}\n    ({remark})" if remark else row.rstrip())
        if body:
            body.insert(1, "  ".join("-" * width for width in widths))
        notes = [wrapped(note, "* ") for note in self.notes]
        return "\n".join(filter(None, [writable(self.title), *body, *notes]))

    def html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            inner = "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)
            return f"<tr>{inner}</tr>"

        body = "".join(row("td", cells) for cells in self.rows)
        table = f"<table><thead>{row('th', self.header)}</thead><tbody>{body}</tbody></table>" if body else ""
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
        title = self.title and f"<p><b>{html.escape(self.title)}</b></p>"
        return f'<div class="{NO_MATHEMATICS}">{title}{table}{notes and f"<ul>{notes}</ul>"}</div>'

    def markdown(self) -> str:
        def row(cells: Sequence[str]) -> str:
            return "| " + " | ".join(map(markdown_literal, cells)) + " |"

        lines = [row(self.header), "|" + "---|" * len(self.header), *map(row, self.rows)] if self.header else []
        notes = "\n".join(f"- {markdown_literal(note)}" for note in self.notes)
        title = self.title and f"**{markdown_literal(self.title)}**"
        return "\n\n".join(filter(None, [title, "\n".join(lines), notes])) + "\n"

    def latex(self) -> str:
        """A `tabular` that needs no package, with the title in a comment above it."""

        def row(cells: Sequence[str]) -> str:
            return " & ".join(map(_latex_cell, cells)) + r" \\"

        caption = [f"% {' '.join(_latex_literal(self.title).split())}"] if self.title else []
        lines = [rf"\begin{{tabular}}{{{'l' * len(self.header)}}}", r"\hline", row(self.header), r"\hline"]
        lines += [*map(row, self.rows), r"\hline", r"\end{tabular}"]
        if len(self.header) > 6:
            lines = [r"{\scriptsize\setlength{\tabcolsep}{2pt}%", *lines[:-1], lines[-1] + "}"]
        return "\n".join([*caption, *lines]) + "\n"


def markdown_literal(text: str) -> str:
    return re.sub(r"([\\|*<`$]|\](?=\())", r"\\\1", text)


def _latex_cell(cell: str) -> str:
    """A value with its interval gets its limits below and above it, so that the table fits a page."""
    found = re.fullmatch(rf"{_NUMBER} \[{_NUMBER}, {_NUMBER}\](.*)", cell)
    if not found:
        return _latex_literal(cell)
    value, low, high = (re.sub(r"e\+?(-?)0*(\d+)", r"{\\cdot}10^{\1\2}", text) for text in found.groups()[:3])
    return rf"\rule[-1.2ex]{{0pt}}{{3.6ex}}${{{value}}}_{{\,{low}}}^{{\,{high}}}${_latex_literal(found[4])}"


def _latex_literal(text: str) -> str:
    """A character that plain LaTeX cannot set is spelt out, or shown by its code."""
    pieces = []
    for character in re.findall("θ̂|.", re.sub(r"[\s\x00-\x1f\x7f]", " ", text)):
        parts = [character] if character in _LATEX or character.isascii() else spelt(character)
        pieces += [_LATEX.get(part, part) for part in parts]
    return "".join(pieces)


class Printable(ABC):
    """A result that shows itself as a table."""

    @abstractmethod
    def table(self) -> Table: ...

    def __repr__(self) -> str:
        return self.table().text()

    def _repr_html_(self) -> str:
        return self.table().html()
