"""Proposition 1, B ≤ Var(Ω(D,θ̂)), and Theorem 1's three terms apart, where θ̂ can be held fixed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gemtheory.analysis import estimators
from gemtheory.analysis.brackets import bracket_terms, deviations_within_hypothesis, lower_limit, lower_values
from gemtheory.analysis.equivalence import Equivalence, check_margin, equivalence
from gemtheory.analysis.estimates import Bracket, Estimate, Result
from gemtheory.analysis.independent_runs import NO_EXAMPLE_LOSSES, IndependentRuns, PerRun
from gemtheory.analysis.setting import Setting
from gemtheory.analysis.uncertainty import Uncertain, alpha_of
from gemtheory.errors import InputError
from gemtheory.intervals import MIN_VALUES_FOR_VARIANCE
from gemtheory.runs import Runs
from gemtheory.tables import Table

VIOLATION_ALPHA = 0.001  # equality is common, and at 5% one such study in 40 would be called a violation
MAX_SINGLETON_SHARE = 0.02
MIN_UNITS_APART = 100  # with fewer, rarely chosen θ̂ go unseen and the intervals cover too seldom
LABELS = {
    "test_variance": "A, conditional testing variance",
    "train_variance": "B, conditional training variance",
    "squared_bias": "C, squared bias",
    "var_train_loss": "V = Var(Ω(D,θ̂))",
    "slack": "V − B = Var(J)",
}


@dataclass(frozen=True, repr=False)
class PropositionCheck(Result):
    """B, C and the slack are estimates where θ̂ repeats, and brackets where it does not.

    Attributes
    ----------
    test_variance, train_variance, squared_bias, var_train_loss
        A, B, C and V, as in `Decomposition`.
    slack
        V − B, which Proposition 1 says is not negative.
    verdict
        Such as "holds strictly" or "violated".
    singleton_share
        The share of runs whose θ̂ no other draw chose.
    against_exact
        Tests of the estimates against `exact`, if that was given.
    method
        How θ̂ was held fixed, in words.
    setting
        The objective, the runs and the confidence level that this rests on.
    """

    test_variance: Estimate
    train_variance: Estimate | Bracket
    squared_bias: Estimate | Bracket
    var_train_loss: Estimate
    slack: Estimate | Bracket
    verdict: str
    singleton_share: float | None
    against_exact: dict[str, Equivalence]
    method: str
    setting: Setting

    def table(self) -> Table:
        header = ["quantity", "estimate", f"{100 * self.setting.level:g}% interval"]
        rows = [[label, *getattr(self, name).cells()] for name, label in LABELS.items()]
        if self.against_exact:
            header.append("against the exact value")
            for row, name in zip(rows, LABELS, strict=True):
                row.append(str(self.against_exact.get(name, "")))
        return Table(
            f"Proposition 1 for {self.setting.objective}: {self.verdict}",
            header,
            rows,
            [*self.setting.notes(), *filter(None, [self.method]), *self.reasons()],
        )


def per_run_train_variance(sample: IndependentRuns) -> tuple[np.ndarray | None, str]:
    """Per-run values whose mean is B, and where they come from; or None, and why."""
    columns = sample.runs.columns
    if sample.units < MIN_UNITS_APART:
        return None, f"estimates of B and C apart take at least {MIN_UNITS_APART} draws"
    if "posterior_train_variance" in columns:
        return columns["posterior_train_variance"], "B is the variance under the exact posterior of D given θ̂"
    if "twin_train_loss" in columns:
        return lower_values(sample)[0], "B comes from a second training set, drawn from the law of D given θ̂"
    if "hypothesis" not in columns:
        return None, "θ̂ never repeats in these runs"
    deviations, alone = deviations_within_hypothesis(sample)
    if alone.mean() > MAX_SINGLETON_SHARE:
        return None, f"{alone.mean():.0%} of the runs chose a θ̂ that no other draw did"
    return deviations**2, f"B is the variance among runs that chose the same θ̂; {alone.mean():.1%} chose theirs alone"


def check_proposition(
    runs: Runs, m: int | None = None, *, exact: Any = None, margin: float = 0.1, level: float = 0.95
) -> PropositionCheck:
    """Estimate or bracket B, C and V − B, and say whether Proposition 1 is strict.

    Parameters
    ----------
    runs
        One objective's runs, on at least five training sets.
    m
        The size of a test set; by default the runs' own.
    exact
        An oracle's exact values. Each term is then also tested for equivalence to its own.
    margin
        The share of a term that counts as no difference. For V − B, which can be zero, it is a share of V.
    level
        The confidence level.

    Returns
    -------
    PropositionCheck
        The terms and a `verdict`. B and C are estimates where θ̂ can be held fixed, and brackets otherwise.

    Examples
    --------
    >>> gt.check_proposition(gt.oracles.EXAMPLES["F2"].run(3000)).verdict
    'holds strictly'
    """
    check_margin(margin)
    alpha, sample = alpha_of(level), IndependentRuns(runs, m, population=False)
    if sample.spread is None:
        raise InputError(f"Proposition 1 cannot be checked: {NO_EXAMPLE_LOSSES}")
    setting, diverged = sample.setting(level), sample.diverged
    if sample.conditional or sample.units < MIN_VALUES_FOR_VARIANCE:
        reason = f"it takes finished runs on at least {MIN_VALUES_FOR_VARIANCE} training sets"
        none = sample.unavailable(reason)
        return PropositionCheck(none, none, none, none, none, f"inconclusive: {reason}", None, {}, "", setting)

    setting = replace(setting, cautions=(*setting.cautions, *estimators.variance_assumptions(sample)))
    a, gamma = sample.means([estimators.testing_variance(sample), estimators.gamma(sample)])
    b_and_c = gamma - a
    v = estimators.train_loss_variance(sample, alpha)
    assert v.low is not None and v.high is not None
    singletons = float(deviations_within_hypothesis(sample)[1].mean()) if "hypothesis" in runs.columns else None
    values, method = per_run_train_variance(sample)
    train_variance: Estimate | Bracket
    squared_bias: Estimate | Bracket
    slack: Estimate | Bracket
    against_exact = {}
    if values is None:
        brackets = bracket_terms(sample, b_and_c, alpha)
        train_variance, squared_bias, method = (
            brackets.train_variance,
            brackets.squared_bias,
            f"Bounds only: {method}. {brackets.method}",
        )
        b_low, b_high = train_variance.low or 0.0, train_variance.high or 0.0
        slack = Bracket(max(v.low - b_high, 0.0), max(v.high - b_low, 0.0), diverged=diverged)
        violated = lower_limit(sample, VIOLATION_ALPHA)[0] > v.high
    else:
        b = sample.mean(PerRun(values))
        per_unit = estimators.train_loss_variance_by_unit(sample)[0]
        total = sample.over_draws(per_unit)
        terms = {"test_variance": a, "train_variance": b, "squared_bias": b_and_c - b, "var_train_loss": total}
        train_variance, squared_bias = b.estimate(alpha, diverged, 0), (b_and_c - b).estimate(alpha, diverged, 0)
        slack, method = (total - b).estimate(alpha, diverged), method + "."
        violated = (total - b).interval(VIOLATION_ALPHA)[1] < 0
        if exact:
            for name, term in (terms | {"slack": total - b}).items():
                scale = Uncertain(exact.var_train_loss if name == "slack" else getattr(exact, name))
                against_exact[name] = equivalence(term - Uncertain(getattr(exact, name)), scale, margin, diverged)

    if violated:
        verdict = "violated"
    elif slack.low is not None and slack.low > 0:
        verdict = "holds strictly"
    elif slack.high is not None and slack.high < margin * v.low:
        verdict = f"holds, with equality to within {margin:.0%}"
    else:
        verdict = "not contradicted; too few runs to tell strict from equal"
    return PropositionCheck(
        a.estimate(alpha, diverged, 0),
        train_variance,
        squared_bias,
        v,
        slack,
        verdict,
        singletons,
        against_exact,
        method,
        setting,
    )
