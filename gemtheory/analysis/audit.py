"""Whether the paper's proxy stands in for Γ."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gemtheory.analysis import estimators
from gemtheory.analysis.arms import RunsOrPoints
from gemtheory.analysis.decomposition import decompose
from gemtheory.analysis.estimates import Bracket, Estimate, Result
from gemtheory.analysis.independent_runs import IndependentRuns
from gemtheory.analysis.setting import APPROXIMATE_BELOW, Setting
from gemtheory.analysis.summary import frame_by_point, quantity_records
from gemtheory.analysis.uncertainty import Uncertain, alpha_of
from gemtheory.runs import Runs
from gemtheory.tables import Table

if TYPE_CHECKING:
    import pandas as pd

LABELS = {
    "gamma": "Γ",
    "proxy": "proxy, on test data",
    "training_proxy": "proxy as GEM computes it, on training batches",
    "train_variance": "dropped: B, conditional training variance",
    "cross_term": "dropped: E J(J − 2K)",
    "proxy_error": "proxy − Γ (minus their sum)",
    "relative_error": "(proxy − Γ) / Γ",
}


@dataclass(frozen=True, repr=False)
class ProxyAudit(Result):
    """Equation 11 is Γ = proxy + B + E J(J − 2K), and the paper drops the last two terms.

    Attributes
    ----------
    gamma, proxy
        Γ, and the mean square of the test loss.
    training_proxy
        The proxy on batches of training data, which is what GEM sees.
    train_variance, cross_term
        The dropped terms B and E J(J − 2K), where J and K are the expected training and test loss given the weights.
    proxy_error, relative_error
        The proxy less Γ, and the same as a share of Γ.
    setting
        The objective, the runs and the confidence level that this rests on.
    """

    gamma: Estimate
    proxy: Estimate
    training_proxy: Estimate
    train_variance: Bracket
    cross_term: Bracket
    proxy_error: Estimate
    relative_error: Estimate
    setting: Setting

    def table(self) -> Table:
        return Table(
            f"Proxy audit for {self.setting.objective}",
            ["quantity", "estimate", f"{100 * self.setting.level:g}% interval"],
            [[label, *getattr(self, name).cells()] for name, label in LABELS.items()],
            [*self.setting.notes(), *self.reasons()],
        )


def audit_proxy(runs: Runs, m: int | None = None, level: float = 0.95) -> ProxyAudit:
    """Both terms that the proxy drops, its error against Γ, and the value that GEM sees in its place.

    Parameters
    ----------
    runs
        One objective's runs, as in `runs["erm"]`.
    m
        The size of the test sets that Γ is for; by default the runs' own.
    level
        The confidence level.

    Returns
    -------
    ProxyAudit
        Estimates of the proxy and its error, and brackets for the dropped terms.
    """
    alpha, sample, terms = alpha_of(level), IndependentRuns(runs, m), decompose(runs, m, level)
    # The cross term is −(proxy − Γ) − B, and each of the two gets half of α.
    wide = decompose(runs, m, 1 - alpha / 2)
    error, b = wide.proxy_error, wide.train_variance
    if error.low is None or error.high is None or b.low is None or b.high is None:
        cross_term = Bracket(None, None, b.reason, sample.diverged)
    else:
        cross_term = Bracket(-error.high - b.high, -error.low - b.low, diverged=sample.diverged)
    return ProxyAudit(
        gamma=terms.gamma,
        proxy=terms.proxy,
        training_proxy=_training_proxy(sample, alpha),
        train_variance=terms.train_variance,
        cross_term=cross_term,
        proxy_error=terms.proxy_error,
        relative_error=sample.unavailable() if sample.obstacle else _relative_error(sample, alpha),
        setting=terms.setting,
    )


def audit_frame(points: RunsOrPoints, m: int | None = None, level: float = 0.95) -> "pd.DataFrame":
    """Tabulate `audit_proxy` for every objective, by epoch or across a sweep.

    Parameters
    ----------
    points, m, level
        As in `estimate_frame`.

    Returns
    -------
    pandas.DataFrame
        As from `estimate_frame`, with a row for each "quantity" of a `ProxyAudit`.
    """
    return frame_by_point(points, lambda runs: quantity_records(audit_proxy(runs, m, level)))


def _training_proxy(sample: IndependentRuns, alpha: float) -> Estimate:
    """Equation 16, mean(ℓ²)/m + (1 − 1/m)·mean(ℓ)², averaged exactly over all batches of D."""
    n, m, columns = sample.design.n, sample.m, sample.runs.columns
    if sample.obstacle:
        return sample.unavailable()
    if not (n and m and "train_loss_spread" in columns):
        return sample.unavailable("the proxy on training batches needs each training example's loss")
    batch, spread = (
        np.minimum(columns.get("batch_size", sample.design.batch_size or n), n),
        columns["train_loss_spread"],
    )
    batch = np.where(batch > 0, batch, n)  # a learner without batches sees all of D at once
    values = columns["train_loss"] ** 2 + spread * ((1 - 1 / n) / m + (1 - 1 / m) * (1 / batch - 1 / n))
    return sample.mean_on_training_sets(values).estimate(alpha, sample.diverged, floor=0)


def _relative_error(sample: IndependentRuns, alpha: float) -> Estimate:
    """Fieller's interval: every ratio r for which the interval of (proxy − Γ) − r·Γ holds zero."""
    error, gamma = sample.means([estimators.proxy_error(sample), estimators.gamma(sample)])
    if gamma.value <= 0:
        return sample.unavailable("Γ is estimated at zero, so no error is relative to it")
    ratio = error.value / gamma.value
    if sample.units < APPROXIMATE_BELOW:
        reason = f"an interval for a ratio needs at least {APPROXIMATE_BELOW} independent runs"
        return Estimate(ratio, reason=reason, diverged=sample.diverged)
    if replace(gamma, kind="term").interval(alpha)[0] <= 0:  # as wide as the differences that set the limits
        return Estimate(ratio, reason="Γ's interval reaches zero, so the ratio's has no end", diverged=sample.diverged)
    low, high = (_fieller_limit(error, gamma, ratio, side, alpha) for side in (0, 1))
    return Estimate(ratio, low, high, diverged=sample.diverged)


def _fieller_limit(top: Uncertain, bottom: Uncertain, ratio: float, side: int, alpha: float) -> float:
    from scipy.optimize import brentq

    def limit(candidate: float) -> float:
        return (top - bottom * candidate).interval(alpha)[side]

    step = limit(ratio) / bottom.value
    if abs(step) <= 1e-12 * abs(ratio):
        return ratio
    while np.sign(limit(ratio + step)) == np.sign(step):
        step *= 4
    return float(brentq(limit, ratio, ratio + step, rtol=1e-6))
