"""The numbers that analysis returns."""

from dataclasses import asdict, dataclass, fields, is_dataclass
from typing import Any

from gemtheory.symbols import writable
from gemtheory.tables import MISSING, Printable, number


@dataclass(frozen=True)
class Estimate:
    """A value with its confidence limits. What the runs cannot give is None, and `reason` says why.

    `reason` also explains an unbiased estimate of a square that fell below zero, and so below its own limits.
    """

    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    diverged: int = 0  # runs that are not in it

    def covers(self, truth: float) -> bool:
        return self.low is not None and self.high is not None and self.low <= truth <= self.high

    def cells(self) -> list[str]:
        return [number(self.value), MISSING if self.low is None else f"[{number(self.low)}, {number(self.high)}]"]

    def __str__(self) -> str:
        return _with_reason(" ".join(self.cells()), self.reason)


@dataclass(frozen=True)
class Bracket:
    """Confidence bounds on a quantity that cannot be estimated. It has no value."""

    low: float | None
    high: float | None
    reason: str | None = None
    diverged: int = 0

    def covers(self, truth: float) -> bool:
        return self.low is not None and self.high is not None and self.low <= truth <= self.high

    def cells(self) -> list[str]:
        return ["bounds only", MISSING if self.high is None else f"between {number(self.low)} and {number(self.high)}"]

    def __str__(self) -> str:
        return _with_reason(self.cells()[1], self.reason)


def _with_reason(text: str, reason: str | None) -> str:
    return writable(f"{text} ({reason})" if reason else text)


class Result(Printable):
    """A dataclass of estimates."""

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        assert is_dataclass(self)
        return asdict(self)

    def reasons(self) -> list[str]:
        """Why each missing or negative number is so, each said once."""
        assert is_dataclass(self)
        notes = []
        for found in (getattr(self, item.name) for item in fields(self)):
            if reason := getattr(found, "reason", None):
                is_missing = getattr(found, "low", None) is None
                notes.append(f"{MISSING}: {reason}." if is_missing else f"{reason[0].upper()}{reason[1:]}.")
        return list(dict.fromkeys(notes))
