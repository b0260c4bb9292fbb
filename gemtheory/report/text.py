"""Sentences, tables and notes, one after the other."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

from gemtheory.symbols import writable
from gemtheory.tables import NO_MATHEMATICS, Table, markdown_literal, wrapped


@dataclass(frozen=True, repr=False)
class Page:
    """A report folds the `details` away until the reader opens them."""

    title: str
    sentences: Sequence[str] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    details: Sequence[Table] = ()

    def text(self) -> str:
        """For a terminal."""
        heading = [f"== {writable(self.title)} =="] if self.title else []
        opening = "\n".join([*heading, *map(wrapped, self.sentences)])
        return "\n\n".join(filter(None, [opening, *(table.text() for table in self._with_notes())]))

    def markdown(self) -> str:
        """For a document."""
        paragraphs = [f"## {self.title}"] if self.title else []
        opening = [markdown_literal(paragraph) + "\n" for paragraph in (*paragraphs, *self.sentences)]
        return "\n".join([*opening, *(table.markdown() for table in self._with_notes())])

    def html(self) -> str:
        """For a notebook."""
        opening = "".join(f"<p>{html.escape(sentence)}</p>" for sentence in self.sentences)
        tables = "".join(table.html() for table in self._with_notes())
        return f'<div class="{NO_MATHEMATICS}"><h4>{html.escape(self.title)}</h4>{opening}</div>{tables}'

    def every_table(self) -> list[Table]:
        return [*self.tables, *self.details]

    def _with_notes(self) -> list[Table]:
        notes = [Table("Notes" if self.tables else "", (), (), self.notes)] if self.notes else []
        return [*self.every_table(), *notes]

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self.html()
