"""How results are shown: as text in a terminal, HTML in a notebook, Markdown and LaTeX in documents."""

import html
import math
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from gemtheory.symbols import writable

MISSING = "n/a"
MOST_DIGITS = 7
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}
_LATEX |= {"Γ": r"$\Gamma$", "Ω": r"$\Omega$", "θ̂": r"$\hat\theta$", "λ": r"$\lambda$", "β": r"$\beta$"}
_LATEX |= {"−": "$-$", "±": r"$\pm$", "×": r"$\times$", "²": "$^2$", "<": "$<$", ">": "$>$", "|": "$|$"}
_LATEX |= {"σ": r"$\sigma$", "ρ": r"$\rho$", "≤": r"$\le$", "[": "{[}", "]": "{]}"}


def number(value: float | None, digits: int = 4) -> str:
    return MISSING if value is None else f"{value:.{digits}g}"


def with_limits(value: float, low: float, high: float, signed: bool = False) -> tuple[str, str, str]:
    """A value and its limits, to the place of the second digit of the distance to the nearer limit."""
    distances = [distance for distance in (value - low, high - value) if distance > 0]
    if not distances or not math.isfinite(high - low):
        return number(value), number(low), number(high)
    # A limit that its range has cut short says nothing of the precision.
    place = math.floor(math.log10(max(min(distances), max(distances) / 10))) - 1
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


@dataclass(frozen=True)
class Table:
    """Cells are plain text, and stay plain text in every format."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        return self.text()

    def text(self) -> str:
        """Aligned columns. Symbols that the terminal cannot show are spelt out."""
        from rich.cells import cell_len

        lines = [list(map(writable, line)) for line in (self.header, *self.rows)] if self.rows else []
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        body = [
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip()
            for line in lines
        ]
        if body:
            body.insert(1, "  ".join("-" * width for width in widths))
        notes = [textwrap.fill(writable(note), 110, initial_indent="* ", subsequent_indent="  ") for note in self.notes]
        return "\n".join([writable(self.title), *body, *notes])

    def html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            inner = "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)
            return f"<tr>{inner}</tr>"

        body = "".join(row("td", cells) for cells in self.rows)
        table = f"<table><thead>{row('th', self.header)}</thead><tbody>{body}</tbody></table>" if body else ""
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
        # The classes keep a notebook from reading dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.title)}</b></p>'
            f"{table}<ul>{notes}</ul></div>"
        )

    def markdown(self) -> str:
        def literal(text: str) -> str:
            return re.sub(r"([\\|*<`$]|\](?=\())", r"\\\1", text)

        def row(cells: Sequence[str]) -> str:
            return "| " + " | ".join(map(literal, cells)) + " |"

        table = "\n".join([row(self.header), "|" + "---|" * len(self.header), *map(row, self.rows)])
        notes = "\n".join(f"- {literal(note)}" for note in self.notes)
        return "\n\n".join(filter(None, [self.title and f"**{literal(self.title)}**", table, notes])) + "\n"

    def latex(self) -> str:
        special = re.compile("|".join(map(re.escape, _LATEX)))

        def row(cells: Sequence[str]) -> str:
            return " & ".join(special.sub(lambda match: _LATEX[match[0]], cell) for cell in cells) + r" \\"

        lines = [rf"\begin{{tabular}}{{{'l' * len(self.header)}}}", r"\hline", row(self.header), r"\hline"]
        return "\n".join([*lines, *map(row, self.rows), r"\hline", r"\end{tabular}"]) + "\n"


class Printable(ABC):
    """A result that shows itself as a table."""

    @abstractmethod
    def table(self) -> Table: ...

    def __repr__(self) -> str:
        return self.table().text()

    def _repr_html_(self) -> str:
        return self.table().html()
