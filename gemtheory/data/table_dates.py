"""Dates and times of day that a table holds as text."""

import pandas as pd

from gemtheory.errors import InputError

_MONTH = "(?i:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_TIME = r"(?:[T ]\d.*)?"
CLEAR_DATE = (
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[- ]{_MONTH}[- ]\d{{4}}|{_MONTH} \d\d?,? \d{{4}}){_TIME}"
    r"|(?:19|20)\d\d-(?:0[1-9]|1[0-2])"
)
YEAR_LAST = rf"(\d\d?)[-/.](\d\d?|{_MONTH})[-/.](\d{{4}}|\d\d)({_TIME})"
TIME_OF_DAY = r"[0-2]?\d:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
LAST_SHORT_YEAR = 39  # two digits up to this are a year of this century; above, the century is unclear
ROWS_TO_JUDGE = 20


def looks_like_dates(text: pd.Series) -> bool:
    """Whether most of the first values of a column without blanks are dates."""
    return bool(text.iloc[:ROWS_TO_JUDGE].astype(object).str.fullmatch(f"{YEAR_LAST}|{CLEAR_DATE}").mean() > 0.5)


def read_dates(cells: pd.Series) -> pd.Series | None:
    """A column's dates, or its times of day as durations; or None if it holds other text. Blanks are NaN."""
    spellings = pd.Series(cells.dropna().unique(), dtype=object)
    if spellings.empty:
        return None
    if spellings.iloc[:ROWS_TO_JUDGE].str.fullmatch(TIME_OF_DAY).all() and spellings.str.fullmatch(TIME_OF_DAY).all():
        values = pd.to_timedelta(spellings.where(spellings.str.count(":") == 2, spellings + ":00"))
    elif looks_like_dates(spellings):
        values = _dates(spellings, cells.name)
    else:
        return None
    return values.set_axis(spellings).reindex(cells).set_axis(cells.index).rename(cells.name)


def _dates(spellings: pd.Series, name: object) -> pd.Series:
    """Day and month are taken in the one order that makes every value a date."""
    remedy = "write them as 2024-12-31, or list the column in drop"
    is_clear = spellings.str.fullmatch(CLEAR_DATE)
    first, second, year, time = (part for _, part in spellings.str.extract(f"^{YEAR_LAST}$").astype(object).items())
    is_short = year.str.len() == 2
    if (year[is_short].astype(int) > LAST_SHORT_YEAR).any():
        raise InputError(f"the dates in {name!r} leave out their century, as {spellings[is_short].iloc[0]!r}; {remedy}")
    year = year.where(~is_short, "20" + year)
    readings = []
    for month, day in ((second, first), (first, second)):
        is_possible = ~(pd.to_numeric(month, errors="coerce") > 12)  # pandas would swap the two
        text = spellings.where(is_clear, (year + "-" + month + "-" + day + time).where(is_possible))
        readings.append(pd.to_datetime(text, format="mixed", utc=True, errors="coerce"))
    best, other = sorted(readings, key=lambda dates: dates.isna().sum())
    if best.isna().any():
        odd, usual = spellings[best.isna()].iloc[0], spellings[best.notna().idxmax()]
        raise InputError(
            f"the column {name!r} holds dates such as {usual!r}, but {odd!r:.40} is no such date; {remedy}"
        )
    if other.notna().all() and not other.equals(best):
        doubtful = spellings[other != best].iloc[0]
        raise InputError(f"in the column {name!r}, {doubtful!r} could begin with the day or with the month; {remedy}")
    return best
