"""One table with no ready split."""

from dataclasses import dataclass, field
from numbers import Integral, Real
from os import PathLike
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat

from gemtheory.data.sampling import BuiltInSource, Sampler
from gemtheory.errors import InputError
from gemtheory.settings import Count, Positive


@dataclass(frozen=True, eq=False)
class Table(BuiltInSource):
    """A table that every draw splits anew into a training and a test set, keeping the classes' shares.

    Missing numbers are filled in and numbers standardised, categories become one-hot and text TF-IDF, all fitted on the
    draw's training rows alone.

    Parameters
    ----------
    frame
        A DataFrame, or the path of a CSV or Parquet file.
    target
        The column to predict, by its name or its values: labels of any type, or numbers for regression.
    test
        The test set's share of the rows, or their count. By default 0.25.
    groups
        A column, such as the patient, whose rows never lie on both sides of a split. By its name or its values.
    preprocess
        A scikit-learn transformer in place of the standard one. It gets the features as a DataFrame.
    path
        Another name for `frame`, for study files.
    folds
        k, for repeated k-fold cross-validation in place of `test`. Draw `repeat * k + fold` is that fold.
    n_train
        The size of a training set. By default, all rows that are left.
    task
        "classification" or "regression". By default, text and up to 20 different whole numbers are classes.
    drop
        Columns that are not features.
    categorical, numeric, text
        Columns that hold categories, amounts or free text, whatever they look like.
    rescale_target
        (centre, unit), to predict (target − centre) / unit in a regression. Losses are then in that unit, squared.
    decimal
        A CSV file's decimal mark, where that is ambiguous.
    validation
        The share or count of rows that are set aside, once for all draws, for early stopping and tuning.
    label_noise
        The share of labels that are changed at random wherever their rows are trained or validated on.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> wines = gt.data.Table(load_wine(as_frame=True).frame, target="target", test=0.25)
    >>> study = gt.Study("wines", wines, gt.models.factory("linear"), gt.Recipe(epochs=2), draws=3)
    >>> design = gt.run(study, progress=False).design
    >>> design.n, design.test_size
    (134, 44)
    """

    frame: Any = field(default=None, repr=False)
    target: Any = None
    test: Any = None
    groups: Any = None
    preprocess: Any = None
    path: Any = field(default=None, kw_only=True)
    folds: Annotated[int, Field(ge=2)] | None = field(default=None, kw_only=True)
    n_train: Count | None = field(default=None, kw_only=True)
    task: Literal["classification", "regression"] | None = field(default=None, kw_only=True)
    drop: Any = field(default=(), kw_only=True)
    categorical: Any = field(default=(), kw_only=True)
    numeric: Any = field(default=(), kw_only=True)
    text: Any = field(default=(), kw_only=True)
    rescale_target: tuple[FiniteFloat, Positive] | None = field(default=None, kw_only=True)
    decimal: Literal[".", ","] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.frame is None) == (self.path is None):
            raise InputError("a Table needs either a DataFrame or the path of a CSV or Parquet file")
        if self.target is None:
            raise InputError("a Table needs a target: the name of the column to predict")
        is_count = isinstance(self.test, Integral) and int(self.test) >= 2
        if not (self.test is None or is_count or (isinstance(self.test, Real) and 0 < float(self.test) < 1)):
            raise InputError(f"test must be a share between 0 and 1, or a count of at least 2, not {self.test!r:.40}")
        if self.folds and self.test is not None:
            raise InputError("with folds, each fold is the test set in turn; give folds or test, not both")
        if self.preprocess is not None and not all(hasattr(self.preprocess, name) for name in ("fit", "transform")):
            raise InputError(f"preprocess must be a scikit-learn transformer or pipeline, not {self.preprocess!r:.60}")
        if self.file is None:
            self.open()

    @property
    def file(self) -> str | PathLike[str] | None:
        """The file that is read, if any."""
        return self.frame if isinstance(self.frame, str | PathLike) else self.path

    def open(self) -> Sampler:
        from gemtheory.data.table_sampler import TableSampler  # it loads pandas and scikit-learn

        try:
            return TableSampler(self)
        except InputError as error:
            if self.file is None:
                raise
            raise InputError(f"{self.file}: {error}") from None
