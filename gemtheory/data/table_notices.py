"""What is allowed in a table, but may make its results mean less than they seem to."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gemtheory.data.preprocessing import MAX_CATEGORIES
from gemtheory.data.table_columns import ID_NAME, ROWS_TO_JUDGE, TypedTable
from gemtheory.sharing import shared

NOTABLE_COPIES = 0.02  # as a share of the rows


@shared
def column_notices(table: TypedTable) -> list[str]:
    counts = {name: column.nunique() for name, column in table.features.items()}
    notices = []
    for name, kind in table.kinds.items():
        if table.groups is None and counts[name] > 2 and re.fullmatch(ID_NAME, str(name)):
            notices.append(f"{name!r} is used as a feature. If it says which rows belong together, give it as groups.")
        elif kind == "category" and counts[name] > MAX_CATEGORIES:
            rarer = f"All but the {MAX_CATEGORIES - 1} commonest share one input."
            notices.append(f"{name!r} has {counts[name]:,} categories. {rarer}")
        if kind == "category" and (alike := _alike_but_for_case(table.features[name])):
            notices.append(f"{name!r} has {alike[0]!r} and {alike[1]!r}, which count as different categories.")
    return [*notices, *_copies_of_the_target(table, counts), *_copies_of_rows(table, counts)]


def _alike_but_for_case(column: pd.Series) -> list[str]:
    spellings = pd.Series(column.dropna().unique(), dtype=object)
    folded = spellings.map(str.casefold)
    repeated = folded[folded.duplicated()]
    return list(spellings[folded == repeated.iloc[0]]) if len(repeated) else []


def _copies_of_the_target(table: TypedTable, counts: dict[object, int]) -> Iterator[str]:
    if len(table.targets) < ROWS_TO_JUDGE:
        return
    codes, values = pd.factorize(table.targets)
    for name, column in table.features.items():
        if counts[name] != len(values):
            continue
        if table.is_classification:
            is_copy = np.array_equal(pd.factorize(column)[0], codes)
        else:
            is_copy = np.array_equal(column.to_numpy(), table.targets)
        if is_copy:
            yield f"The feature {name!r} says the same as the target. Unless that is meant, list it in drop."


def _copies_of_rows(table: TypedTable, counts: dict[object, int]) -> Iterator[str]:
    """Rows repeat by chance where every column has few values, so only one with many makes a repeat suspect."""
    if table.groups is not None:
        return
    copies = int(pd.util.hash_pandas_object(table.features, index=False).duplicated().sum())
    different = len(table.targets) - copies
    varied = sum(count > max(different / 2, ROWS_TO_JUDGE) for count in counts.values())
    if copies > NOTABLE_COPIES * len(table.targets) and varied and len(counts) > 1:
        yield (
            f"{copies:,} rows repeat the features of another. A copy in T of a row in D makes the gap look smaller; "
            "drop the copies, or give groups."
        )
