"""`Design`: how a study's runs were sampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gemtheory.symbols import Writable

Sampling = Literal["fresh", "pool", "fixed", "resplit", "unknown"]


@dataclass(frozen=True)
class Design(Writable):
    """What was random, and how large the samples were.

    `sampling` says where a draw's training set D comes from: a generator ("fresh"), a pool without replacement
    ("pool"), always the same examples ("fixed"), or a new split of one table into D and the test set ("resplit").

    Attributes
    ----------
    shared_test
        Whether all draws were scored on one test set; None if that is not known.
    n, test_size, pool_size
        The examples in D, in the test set, and in the pool or table that draws come from.
    batch_size
        Of training. A column of that name takes its place.
    random
        What was random besides the data.
    notices
        What is printed under each result.
    epochs, shifts, metrics
        The epochs of the curves, and the shifts and per-example scores that were measured.
    classes
        The labels' names, where each example has one class.
    probe_grid
        (left, right, columns, bottom, top, rows), where the probes form a grid.
    loss, data, test_set, root_seed
        What must agree for runs to be compared or paired: the loss's name or hash, hashes of the source and of a shared
        test set, and the seed. Each is None if it is not known, as for runs made elsewhere.
    folds
        k, if the draws are repeated k-fold cross-validation, with draw = repeat × k + fold.
    test_share
        Of the table, for resplits whose sizes are not known.
    train_groups, test_groups, pool_groups
        The typical numbers of groups, where examples are grouped.
    draws_known
        For runs made elsewhere, whether it was stated which have a training set of their own.
    curves_lack
        Scores that are known only at the end of training.
    """

    sampling: Sampling = "unknown"
    shared_test: bool | None = False
    n: int | None = None
    test_size: int | None = None
    pool_size: int | None = None
    batch_size: int | None = None
    random: Sequence[str] = ()
    notices: Sequence[str] = ()
    epochs: Sequence[int] = ()
    shifts: Sequence[str] = ()
    metrics: Sequence[str] = ()
    classes: Sequence[str] = ()
    probe_grid: Sequence[float] = ()
    loss: str | None = None
    data: str | None = None
    test_set: str | None = None
    root_seed: int | None = None
    folds: int | None = None
    test_share: float | None = None
    train_groups: int | None = None
    test_groups: int | None = None
    pool_groups: int | None = None
    draws_known: bool = True
    curves_lack: Sequence[str] = ()
