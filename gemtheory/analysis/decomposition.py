"""Theorem 1's terms, Var(Ω(D,θ̂)) and the proxy, for one objective."""

from dataclasses import dataclass, replace

import numpy as np

from gemtheory.analysis import estimators
from gemtheory.analysis.brackets import bracket_terms
from gemtheory.analysis.estimates import Bracket, Estimate, Result
from gemtheory.analysis.independent_runs import NO_EXAMPLE_LOSSES, IndependentRuns
from gemtheory.analysis.setting import Setting
from gemtheory.analysis.uncertainty import alpha_of
from gemtheory.runs import Runs
from gemtheory.tables import Table

LABELS = {
    "gamma": "Γ, generalization error",
    "test_variance": "A, conditional testing variance",
    "train_variance": "B, conditional training variance",
    "squared_bias": "C, squared bias",
    "squared_gap": "B + C",
    "var_train_loss": "Var(Ω(D,θ̂))",
    "proxy": "proxy",
    "proxy_error": "proxy − Γ",
}


@dataclass(frozen=True, repr=False)
class Decomposition(Result):
    """Γ = A + B + C. Only the sum of B and C can be estimated from trained networks; each has a bracket.

    Attributes
    ----------
    gamma
        Γ, the mean square of test loss less training loss.
    test_variance
        A, the variance of the test loss given the weights.
    train_variance
        B, the variance of the training loss given the weights.
    squared_bias
        C, the mean square of the expected test loss less the expected training loss, given the weights.
    squared_gap
        B + C.
    var_train_loss
        V = Var(Ω(D,θ̂)), the variance of the training loss between runs.
    proxy, proxy_error
        The paper's proxy, which is the mean square of the test loss, and the proxy less Γ.
    bracket_method
        Where B's limits come from, in words.
    setting
        The objective, the runs and the confidence level that this rests on.
    """

    gamma: Estimate
    test_variance: Estimate
    train_variance: Bracket
    squared_bias: Bracket
    squared_gap: Estimate
    var_train_loss: Estimate
    proxy: Estimate
    proxy_error: Estimate
    bracket_method: str
    setting: Setting

    @property
    def m(self) -> int | None:
        return self.setting.m

    @property
    def n(self) -> int | None:
        return self.setting.n

    @property
    def diverged(self) -> int:
        return self.setting.diverged

    def table(self) -> Table:
        return Table(
            self.setting.titled(f"Decomposition of Γ for {self.setting.objective}"),
            ["quantity", "estimate", f"{100 * self.setting.level:g}% interval"],
            [[label, *getattr(self, name).cells()] for name, label in LABELS.items()],
            [*self.setting.notes(), *filter(None, [self.bracket_method]), *self.reasons()],
        )


def decompose(runs: Runs, m: int | None = None, level: float = 0.95) -> Decomposition:
    """Estimate Γ = E(Ω(D,θ̂) − Ω(T,θ̂))², the mean squared gap between training and test loss, and its terms.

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
    Decomposition
        An `Estimate` of Γ, A, B + C, Var(Ω(D,θ̂)) and the proxy, and a `Bracket` for each of B and C.

    Examples
    --------
    >>> oracle = gt.oracles.EXAMPLES["G1"]
    >>> gt.decompose(oracle.run(1000)).gamma.covers(oracle.exact().gamma)
    True
    """
    alpha, sample = alpha_of(level), IndependentRuns(runs, m)
    setting, diverged = sample.setting(level), sample.diverged
    if sample.obstacle:
        none = sample.unavailable()
        no_bounds = Bracket(None, None, none.reason, diverged)
        return Decomposition(none, none, no_bounds, no_bounds, none, none, none, none, "", setting)

    wanted = [estimators.gamma, estimators.proxy, estimators.proxy_error]
    wanted += [] if sample.spread is None else [estimators.testing_variance]
    gamma, proxy, proxy_error, *split = sample.means([estimator(sample) for estimator in wanted])
    if split:
        split.append(gamma - split[0])
        if sample.shared_test and len(np.unique(sample.runs.test_loss)) <= sample.units / 2:  # θ̂ repeats
            split[0] = split[0].allowing_for_unseen(split[0].value / 3)
        test_variance, squared_gap = (term.estimate(alpha, diverged, floor=0) for term in split)
        brackets = bracket_terms(sample, split[1], alpha)
        squared_bias = brackets.squared_bias
    else:
        # Γ still bounds B and C from above, but all of it might be A.
        test_variance = squared_gap = sample.unavailable(NO_EXAMPLE_LOSSES)
        brackets = bracket_terms(sample, gamma, alpha)
        bound = brackets.squared_bias
        squared_bias = bound if bound.high is None else Bracket(0.0, bound.high, diverged=diverged)
    return Decomposition(
        gamma=gamma.estimate(alpha, diverged, floor=0),
        test_variance=test_variance,
        train_variance=brackets.train_variance,
        squared_bias=squared_bias,
        squared_gap=squared_gap,
        var_train_loss=estimators.train_loss_variance(sample, alpha),
        proxy=proxy.estimate(alpha, diverged, floor=0),
        proxy_error=proxy_error.estimate(alpha, diverged),
        bracket_method=brackets.method,
        setting=replace(setting, cautions=(*setting.cautions, *estimators.variance_assumptions(sample))),
    )
