"""The numbers that analysis returns."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, is_dataclass
from typing import Any

from gemtheory.symbols import writable
from gemtheory.tables import MISSING, Printable, number, with_limits


@dataclass(frozen=True)
class Estimate:
    """A value with its confidence limits. It prints with the digits that the limits support.

    Attributes
    ----------
    value, low, high
        The estimate and its limits. What the runs cannot give is None.
    reason
        Why something is None, or why an unbiased estimate of a square fell below zero.
    diverged
        The number of runs that were left out because they diverged.

    Examples
    --------
    >>> print(gt.Estimate(0.123456, 0.101234, 0.151234))
    0.123 [0.101, 0.151]
    """

    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    diverged: int = 0

    def covers(self, truth: float) -> bool:
        """Whether `truth` lies within the limits."""
        return self.low is not None and self.high is not None and self.low <= truth <= self.high

    def cells(self, scale: float = 1, signed: bool = False) -> list[str]:
        """The value and the interval as text, both multiplied by `scale`."""
        if self.value is None:
            return [MISSING, MISSING]
        if self.low is None or self.high is None:
            return [number(scale * self.value), MISSING]
        value, low, high = with_limits(scale * self.value, scale * self.low, scale * self.high, signed)
        return [value, f"[{low}, {high}]"]

    def text(self, scale: float = 1, signed: bool = False) -> str:
        """`cells` as one, without an interval that is missing."""
        value, interval = self.cells(scale, signed)
        return value if interval == MISSING else f"{value} {interval}"

    def __str__(self) -> str:
        return _with_reason(" ".join(self.cells()), self.reason)


@dataclass(frozen=True)
class Bracket:
    """Confidence bounds on a quantity that the runs cannot estimate, such as B or C. It has no value.

    Attributes
    ----------
    low, high, reason, diverged
        As in `Estimate`.
    """

    low: float | None
    high: float | None
    reason: str | None = None
    diverged: int = 0

    def covers(self, truth: float) -> bool:
        """Whether `truth` lies within the bounds."""
        return self.low is not None and self.high is not None and self.low <= truth <= self.high

    def cells(self) -> list[str]:
        """The text that takes the place of a value and its interval."""
        if self.low is None or self.high is None:
            return ["bounds only", MISSING]
        _, low, high = with_limits((self.low + self.high) / 2, self.low, self.high)
        return ["bounds only", f"between {low} and {high}"]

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
        return reasons_of(getattr(self, item.name) for item in fields(self))


def reasons_of(estimates: Iterable[Any]) -> list[str]:
    """The reasons that any of them give, as notes."""
    notes = []
    for found in estimates:
        if reason := getattr(found, "reason", None):
            is_missing = getattr(found, "low", None) is None
            notes.append(f"{MISSING}: {reason}." if is_missing else f"{reason[0].upper()}{reason[1:]}.")
    return list(dict.fromkeys(notes))
