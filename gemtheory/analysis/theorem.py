"""Checks of Theorem 1 that can fail, and the controls that make them fail."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np

from gemtheory.analysis import estimators
from gemtheory.analysis.equivalence import Equivalence, Verdict, check_margin, equivalence
from gemtheory.analysis.estimates import Estimate, Result
from gemtheory.analysis.independent_runs import NO_EXAMPLE_LOSSES, IndependentRuns, PerRun
from gemtheory.analysis.noise import has_groups, sizes_of_test_sets
from gemtheory.analysis.proposition import per_run_train_variance
from gemtheory.analysis.setting import Setting
from gemtheory.analysis.uncertainty import Uncertain, two_way_table
from gemtheory.errors import InputError, unknown
from gemtheory.runs import Runs, mean_and_spread
from gemtheory.tables import Table, counted

EVALUATION_MULTIPLE = 10  # the right side needs this many times m examples, or both sides share their noise
DEFAULT_TEST_SETS = 10

Control = Literal["overlap", "duplicates", "drop A", "drop B", "drop C", "drop B + C"]


@dataclass(frozen=True, repr=False)
class TheoremCheck(Result):
    """The two sides of Theorem 1, and a `verdict` on whether they agree.

    Attributes
    ----------
    left, right
        The squared gap as observed, and the sum of its terms, estimated from other test examples.
    test
        Whether they agree to within the margin.
    test_sets, evaluation_size
        The number of test sets behind the left side, and of test examples behind the right.
    control
        How the check was spoilt on purpose, if it was.
    setting
        The objective, the runs and the confidence level that this rests on.
    """

    left: Estimate
    right: Estimate
    test: Equivalence
    test_sets: int
    evaluation_size: int
    control: str | None
    setting: Setting

    @property
    def verdict(self) -> Verdict:
        return self.test.verdict

    def table(self) -> Table:
        control = f", control: {self.control}" if self.control else ""
        return Table(
            f"Theorem 1 for {self.setting.objective}{control}: {self.test}",
            ["quantity", "estimate", "interval"],
            [
                [f"left: squared gap on {counted(self.test_sets, 'test set')} (95%)", *self.left.cells()],
                [f"right: A + B + C from {self.evaluation_size:,} other examples (95%)", *self.right.cells()],
                [f"left / right − 1 (90%; margin ±{self.test.margin:g})", *self.test.discrepancy.cells()],
            ],
            [*self.setting.notes(), *self.reasons()],
        )


def check_theorem(
    runs: Runs,
    m: int | None = None,
    *,
    evaluation: Runs | None = None,
    margin: float = 0.1,
    control: Control | None = None,
) -> TheoremCheck:
    """Set the squared gap on test sets of `m` examples beside A + B + C from disjoint evaluation data.

    Each run's test examples are halved: one half is cut into test sets, and the other is the evaluation data.

    Parameters
    ----------
    runs
        One objective's runs, with the losses of at least 20·m test examples each.
    m
        The size of a test set; by default a twentieth of the runs' test examples.
    evaluation
        The same networks scored on clean data, to examine a suspect test set. Nothing is halved then.
    margin
        By what share the two sides may differ.
    control
        Spoils the test sets ("overlap", "duplicates") or leaves out a term ("drop A", "drop B", "drop C",
        "drop B + C"). It should come out as violated.

    Returns
    -------
    TheoremCheck
        Both sides, and a `verdict`: "holds", "violated" or "inconclusive".

    Examples
    --------
    >>> runs = gt.oracles.EXAMPLES["G1"].run(2000, test_size=400)
    >>> gt.check_theorem(runs).verdict, gt.check_theorem(runs, control="drop A").verdict
    ('holds', 'violated')
    """
    check_margin(margin)
    if control is not None and control not in get_args(Control):
        raise unknown("control", control, get_args(Control))
    if not runs.has_example_losses or (evaluation is not None and not evaluation.has_example_losses):
        raise InputError(f"Theorem 1 cannot be checked: {NO_EXAMPLE_LOSSES}")
    if has_groups(runs):
        raise InputError("Theorem 1 cannot be checked: it takes independent test examples, and these come in groups")
    if evaluation is None:
        runs, evaluation = _halves(runs)
        m = max(2, (evaluation.design.test_size or 0) // DEFAULT_TEST_SETS) if m is None else m
    elif not np.array_equal(evaluation.train_loss, runs.train_loss, equal_nan=True):
        raise InputError("evaluation must score the same networks as runs, in the same order, but train_loss differs")
    either_diverged = np.where(runs.diverged | evaluation.diverged, np.nan, runs.train_loss)
    tested = IndependentRuns(runs.with_columns(train_loss=either_diverged), m, population=False)
    clean = IndependentRuns(evaluation.with_columns(train_loss=either_diverged), tested.m, population=False)
    assert tested.m and runs.design.test_size and evaluation.design.test_size
    test_sets, size = runs.design.test_size // tested.m, evaluation.design.test_size
    if not test_sets or size < EVALUATION_MULTIPLE * tested.m:
        raise InputError(
            f"at m = {tested.m} the check needs {tested.m} test and {EVALUATION_MULTIPLE * tested.m} evaluation "
            f"examples for each run, but has {runs.design.test_size} and {size}; lower m or enlarge the test set"
        )

    setting = tested.setting(0.95)
    if not tested.units:
        none, test = tested.unavailable(), Equivalence.undecidable(margin, "every run diverged")
        return TheoremCheck(none, none, test, test_sets, size, control, setting)
    left, right = _left_side(tested, test_sets, control), _right_side(clean, control)
    if tested.shared_test and test_sets < 2:
        test = Equivalence.undecidable(
            margin, "all runs share one test set of m examples; lower m to cut it in several"
        )
    else:
        test = equivalence(left - right, right, margin, tested.diverged)
    sides = [side.estimate(0.05, tested.diverged, floor=0) for side in (left, right)]
    return TheoremCheck(sides[0], sides[1], test, test_sets, size, control, setting)


def check_conditional(
    runs: Runs, m: int | None = None, *, min_runs: int = 30, **options: Any
) -> dict[Any, TheoremCheck]:
    """Check Theorem 1 given θ̂ (the paper's equation 6), for a learner that chooses the same θ̂ many times.

    Parameters
    ----------
    runs
        Runs with a column `hypothesis` that names each one's θ̂.
    m, **options
        As for `check_theorem`.
    min_runs
        A θ̂ that fewer runs chose is left out.

    Returns
    -------
    dict
        A `TheoremCheck` for each θ̂.
    """
    if "hypothesis" not in runs.columns:
        raise InputError("equation 6 needs θ̂ to repeat, and these runs have no hypothesis column")
    chosen, counts = np.unique(runs.columns["hypothesis"], return_counts=True)
    return {
        hypothesis: check_theorem(runs.select(runs.columns["hypothesis"] == hypothesis), m, **options)
        for hypothesis in chosen[counts >= min_runs].tolist()
    }


def _halves(runs: Runs) -> tuple[Runs, Runs]:
    # Examples are dealt by a fixed shuffle: a user's test set may be sorted by class.
    order = np.random.default_rng(0).permutation(int(sizes_of_test_sets(runs).min()))
    halves = []
    for columns in np.array_split(order, 2):
        losses = runs.arrays["test_losses"].columns(columns)
        mean, spread = losses.map(mean_and_spread).T
        unpadded = {name: column for name, column in runs.columns.items() if name != "test_size"}
        half = replace(runs, columns=unpadded, arrays={**runs.arrays, "test_losses": losses})
        half = replace(half, design=replace(runs.design, test_size=len(columns)))
        halves.append(half.with_columns(test_loss=mean, test_loss_spread=spread))
    return halves[0], halves[1]


def _left_side(sample: IndependentRuns, test_sets: int, control: Control | None) -> Uncertain:
    runs, m = sample.runs, sample.m
    assert m
    replaced = m // 2 if control in ("overlap", "duplicates") else 0
    seen = np.asarray(runs.arrays["train_losses"]) if control == "overlap" and "train_losses" in runs.arrays else None
    if control == "overlap" and (seen is None or seen.shape[1] < replaced):
        raise InputError(f"the overlap control at m = {m} needs the losses of {replaced} training examples; lower m")

    squares = np.empty((len(runs), test_sets))
    for rows, block in runs.arrays["test_losses"].blocks():
        losses = block[:, : test_sets * m].reshape(len(rows), test_sets, m).astype(float)
        if seen is not None:
            losses[..., :replaced] = seen[rows][
                :, np.arange(test_sets * replaced).reshape(test_sets, -1) % seen.shape[1]
            ]
        elif replaced:
            losses[..., :replaced] = losses[..., -replaced:]
        squares[rows] = (runs.train_loss[rows, None] - losses.mean(axis=2)) ** 2
    mean = sample.over_draws(sample.unit_means(squares.mean(axis=1)))
    if not sample.shared_test:
        return mean
    per_unit = np.column_stack([sample.unit_means(of_one_set) for of_one_set in squares.T])
    return mean.on_shared_test_set(two_way_table(per_unit), "test sets")


def _right_side(sample: IndependentRuns, control: Control | None) -> Uncertain:
    a, b_and_c = sample.means([estimators.testing_variance(sample), _conditional_squared_gap(sample)])
    if control in ("drop B", "drop C"):
        values, reason = per_run_train_variance(sample)
        if values is None:
            raise InputError(f"the control {control!r} needs B and C apart, but {reason}")
        b = sample.mean(PerRun(values))
        return a + (b_and_c - b if control == "drop B" else b)
    return b_and_c if control == "drop A" else a if control == "drop B + C" else a + b_and_c


def _conditional_squared_gap(sample: IndependentRuns) -> PerRun:
    """B + C. Where the posterior of D is known they are taken from it, so that the run's own D plays no part."""
    columns = sample.runs.columns
    if "posterior_train_mean" not in columns:
        return estimators.squared_gap(sample)
    expected = sample.runs.with_columns(train_loss=columns["posterior_train_mean"])
    c = estimators.squared_gap(IndependentRuns(expected, sample.m, population=False))
    return replace(c, values=c.values + columns["posterior_train_variance"])
