"""Which of a file's columns is which."""

import re
from collections.abc import Mapping, Sequence

from gemtheory.errors import InputError, unknown

NUMBERS = ("train_loss", "test_loss", "train_accuracy", "test_accuracy", "seconds")
LABELS = ("objective", "draw", "seed", "order", "hypothesis")
ROLES = (*NUMBERS, *LABELS, "test_losses")


def simplified(name: str) -> str:
    """ "Train Loss", "train/loss", "trainLoss" and a tracker's "metrics.train_loss" are one name."""
    return re.sub(r"[\W_]+", "", re.sub(r"^\s*(metrics|params|summary|config)[./]", "", name.casefold()))


class Columns:
    def __init__(self, renamed: Mapping[str, str] | None) -> None:
        for role in renamed or {}:
            if role not in ROLES:
                raise unknown("column role", role, ROLES)
        self.renamed = dict(renamed or {})
        self.names = {role: role for role in ROLES} | self.renamed

    def count_losses(self, header: Sequence[str]) -> int:
        present = set(map(simplified, header))
        return sum(simplified(self.names[role]) in present for role in ("train_loss", "test_loss", "test_losses"))

    def positions(self, header: Sequence[str]) -> dict[str, int]:
        found = {}
        for role, name in self.names.items():
            matches = [index for index, cell in enumerate(header) if cell == name and role in self.renamed]
            matches = matches or [index for index, cell in enumerate(header) if simplified(cell) == simplified(name)]
            if len(matches) > 1:
                rivals = " and ".join(repr(header[index]) for index in matches)
                raise InputError(f"the columns {rivals} could both be {role}; rename one, or use --column {role}=NAME")
            if matches:
                found[role] = matches[0]
        needed = ["train_loss", *["test_loss"] * ("test_losses" not in found), *self.renamed]
        for role in needed:
            if role not in found:
                raise InputError(
                    f"there is no column {self.names[role]!r} among {', '.join(map(repr, header[:20]))}; name the one "
                    f"to use with --column {role}=NAME"
                )
        return found
