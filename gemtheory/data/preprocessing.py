"""From a table's columns to a model's inputs. Everything is fitted on one draw's training rows, and on no others.

A draw's training rows may lack a category or a missing value that the table has. Columns of zeros then fill its place,
so that every draw has the same number of inputs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
from sklearn import config_context
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from gemtheory.data.table_columns import TypedTable
from gemtheory.errors import InputError, first_line

MAX_CATEGORIES = 50  # of one column; the rarer ones share the last
MAX_WORDS = 200  # of one column of text


class StandardPreprocessing:
    """Numbers get the median where they are missing, with a column that marks it, and are standardised. Categories
    are one-hot, and text becomes the TF-IDF of its commonest words.
    """

    def __init__(self, table: TypedTable) -> None:
        def columns(kind: str) -> pd.DataFrame:
            return table.features[[name for name, its_kind in table.kinds.items() if its_kind == kind]]

        self.numbers = columns("number").to_numpy(float)
        self.incomplete = np.flatnonzero(np.isnan(self.numbers).any(axis=0))
        # Whole numbers stand for the categories, as scikit-learn encodes them many times faster than text.
        codes = [pd.factorize(column, sort=True)[0] for _, column in columns("category").items()]
        self.categories = np.column_stack(codes) if codes else None
        self.category_widths = [min(len(np.unique(column)), MAX_CATEGORIES) for column in codes]
        # Counting a row's words learns nothing from other rows, so it is done once for all draws.
        self.word_counts = [_word_counts(column) for _, column in columns("text").items()]

    def __call__(self, train: np.ndarray, others: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The inputs of the rows `train`, followed by those of the rows `others`."""
        rows, blocks = np.concatenate([train, others]), []
        with config_context(skip_parameter_validation=True, assume_finite=True, transform_output="default"):
            if self.numbers.size:
                blocks += self._numbers(self.numbers[rows], len(train))
            if self.categories is not None:
                encoder = OneHotEncoder(handle_unknown="infrequent_if_exist", sparse_output=False, dtype=np.float32)
                if MAX_CATEGORIES in self.category_widths:
                    encoder.set_params(max_categories=MAX_CATEGORIES)
                encoded = encoder.fit(self.categories[train]).transform(self.categories[rows])
                blocks.append(_padded(encoded, sum(self.category_widths)))
            blocks += [_words(counts, train, rows) for counts in self.word_counts]
        return np.hstack(blocks, dtype=np.float32)

    def _numbers(self, values: np.ndarray, fitted_rows: int) -> list[np.ndarray]:
        marks = np.isnan(values[:, self.incomplete])
        if len(self.incomplete):
            imputer = SimpleImputer(strategy="median", keep_empty_features=True).fit(
                values[:fitted_rows, self.incomplete]
            )
            values[:, self.incomplete] = imputer.transform(values[:, self.incomplete])
        scaled = StandardScaler().fit(values[:fitted_rows]).transform(values)
        # Nothing can be learnt of a column that is constant in training, and it has no scale for other values.
        varies = np.ptp(values[:fitted_rows], axis=0) > 0
        return [scaled * varies, marks & marks[:fitted_rows].any(axis=0)]


def _word_counts(text: pd.Series) -> Any:
    """A sparse matrix [rows, words], with the words in alphabetical order."""
    try:
        return CountVectorizer(dtype=np.float32).fit_transform(text.fillna("").to_numpy(object))
    except ValueError:  # there is no word
        return csr_matrix((len(text), 1), dtype=np.float32)


def _words(counts: Any, train: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """TF-IDF of the training rows' commonest words."""
    totals = np.asarray(counts[train].sum(axis=0)).ravel()
    commonest = np.argsort(-totals, kind="stable")[: min(MAX_WORDS, np.count_nonzero(totals))]
    if not len(commonest):
        return np.zeros((len(rows), MAX_WORDS))
    kept = counts[:, np.sort(commonest)]
    return _padded(TfidfTransformer().fit(kept[train]).transform(kept[rows]).toarray(), MAX_WORDS)


class OwnPreprocessing:
    """A user's scikit-learn transformer, which gets the features as a data frame."""

    def __init__(self, transformer: Any, features: pd.DataFrame) -> None:
        self.transformer, self.features, self.width = transformer, features, 0

    def find_width(self, train: np.ndarray, targets: np.ndarray, categorical: Sequence[pd.Series]) -> None:
        """Fits one training set. If that gives more columns than it got, room is left for the categories it lacks."""
        self.width = self._fitted(train, targets)[1].shape[1]
        if self.width > self.features.shape[1]:
            lacking = (one.nunique(dropna=False) - one.iloc[train].nunique(dropna=False) for one in categorical)
            self.width += sum(lacking)

    def __call__(self, train: np.ndarray, others: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The inputs of the rows `train`, followed by those of the rows `others`."""
        transformer, fitted = self._fitted(train, targets)
        if fitted.shape[1] > self.width:
            raise InputError(
                f"preprocess gives {fitted.shape[1]} features in one draw and {self.width} in another; make their "
                "number fixed, as with OneHotEncoder(categories=…) or SelectKBest"
            )
        return _padded(np.vstack([fitted, _as_inputs(transformer.transform, self.features.iloc[others])]), self.width)

    def _fitted(self, train: np.ndarray, targets: np.ndarray) -> tuple[Any, np.ndarray]:
        transformer, features = clone(self.transformer, safe=False), self.features.iloc[train]
        if hasattr(transformer, "fit_transform"):  # it differs from the two steps in a target encoder
            return transformer, _as_inputs(transformer.fit_transform, features, targets)
        return transformer, _as_inputs(lambda: transformer.fit(features, targets).transform(features))


def _as_inputs(step: Any, *arguments: Any) -> np.ndarray:
    try:
        result = step(*arguments)
        inputs = np.asarray(result.toarray() if hasattr(result, "toarray") else result, np.float32)
    except (ValueError, TypeError, KeyError) as error:
        hint = "; give the encoder handle_unknown='ignore'" if "unknown categor" in str(error) else ""
        raise InputError(f"preprocess did not turn the table into numbers: {first_line(error)}{hint}") from error
    if inputs.ndim != 2 or not np.isfinite(inputs).all():
        raise InputError("preprocess must give a row of finite numbers for each example; add a SimpleImputer to it")
    return inputs


def _padded(block: np.ndarray, width: int) -> np.ndarray:
    return block if block.shape[1] == width else np.pad(block, [(0, 0), (0, width - block.shape[1])])
