"""Saying each note once, however many arms it holds for."""

import re
from collections.abc import Mapping, Sequence

MOST_NAMES = 3
_NUMBER = re.compile(r"(?<![\w.])(\d+(?:,\d{3})*(?:\.\d+)?)(?!\w)")


def notes_once(notes_by_name: Mapping[str, Sequence[str]]) -> list[str]:
    """Each note once, after the names that it holds for unless that is all of them.

    Many notes that differ only in their numbers become one, with the numbers' ranges.
    """
    families: dict[tuple[str, ...], dict[str, list[str]]] = {}  # by the words, then by the whole note
    for name, notes in notes_by_name.items():
        for note in dict.fromkeys(notes):
            families.setdefault(tuple(_NUMBER.split(note)[::2]), {}).setdefault(note, []).append(name)
    said = []
    for family in families.values():
        if len(family) > 2:
            family = {_with_ranges(list(family)): list(dict.fromkeys(n for names in family.values() for n in names))}
        for note, names in family.items():
            said.append(note if len(names) == len(notes_by_name) else f"[{listed(names)}] {note}")
    return said


def listed(names: Sequence[str], most: int = MOST_NAMES) -> str:
    """As in "a, b and c", or "a, b and 7 more"."""
    shown = list(names) if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    comma = "; " if any(", " in name for name in names) else ", "
    return " and ".join(filter(None, [comma.join(shown[:-1]), *shown[-1:]]))


def _with_ranges(notes: Sequence[str]) -> str:
    pieces = []
    for found in zip(*map(_NUMBER.split, notes), strict=True):
        distinct = set(found)
        ordered = sorted(distinct, key=lambda text: float(text.replace(",", ""))) if len(distinct) > 1 else found[:1]
        pieces.append(" to ".join(dict.fromkeys([ordered[0], ordered[-1]])))
    return "".join(pieces)
