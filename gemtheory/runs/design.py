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
    """

    sampling: Sampling = "unknown"
    shared_test: bool | None = False  # whether all draws were scored on one test set; None if that is not known
    n: int | None = None
    test_size: int | None = None
    pool_size: int | None = None
    batch_size: int | None = None  # a column of that name takes its place
    random: Sequence[str] = ()  # besides the data
    notices: Sequence[str] = ()
    epochs: Sequence[int] = ()  # at which curves were measured
    shifts: Sequence[str] = ()
    metrics: Sequence[str] = ()  # per-example scores that were measured besides the loss
    classes: Sequence[str] = ()  # the labels' names, where each example has one class
    probe_grid: Sequence[float] = ()  # (left, right, columns, bottom, top, rows), where the probes form a grid
    # What must agree for runs to be compared or paired. None if it is not known, as for runs made elsewhere.
    loss: str | None = None  # a loss's name, or a hash of the user's own
    data: str | None = None  # a hash of the source and its sizes
    test_set: str | None = None  # a hash of the test set, where all draws share one
    root_seed: int | None = None
    # Resplits.
    folds: int | None = None  # k, if the draws are repeated k-fold cross-validation; draw = repeat * k + fold
    test_share: float | None = None  # of the table, where the sizes are not known
    # Grouped examples: the typical number of groups in D, in the test set and in the pool.
    train_groups: int | None = None
    test_groups: int | None = None
    pool_groups: int | None = None
    # Runs made elsewhere.
    draws_known: bool = True  # whether it was stated which runs have a training set of their own
    curves_lack: Sequence[str] = ()  # scores that are known only at the end of training
