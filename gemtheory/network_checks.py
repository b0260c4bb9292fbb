"""Theorem 1 and Proposition 1 on trained networks whose three terms are known apart."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gemtheory.analysis.proposition import check_proposition
from gemtheory.analysis.theorem import Control, check_theorem
from gemtheory.data import Spirals
from gemtheory.oracles import PoolNetworks
from gemtheory.plots.style import look, style
from gemtheory.runs import Runs

SPIRALS = Spirals(noise=0.12, turns=1.0)
DRAWS = 3000
# A control runs only where the exact values put its effect well outside the margin, which for B takes a loud noise.
CONTROLS: dict[float, tuple[Control, ...]] = {0.1: ("drop C",), 1.0: (), 3.0: ("drop A", "drop B", "drop C")}
NOISES = (0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5, 2.0, 3.0)
TERMS = {
    "test_variance": "A, testing variance",
    "train_variance": "B, training variance",
    "squared_bias": "C, squared bias",
    "var_train_loss": "V = Var(Ω(D,θ̂))",
}


class NetworkCheck(NamedTuple):
    label: str
    passed: bool
    detail: str


@cache
def spiral_pool() -> PoolNetworks:
    """1,848 networks: every 6 of 12 spiral points, from two initialisations."""
    rng = np.random.default_rng(0)
    pool, population = SPIRALS.sample(12, rng), SPIRALS.sample(500, rng)
    return PoolNetworks(pool=pool, population=population, n=6, m=20, noise=1.0, initialisations=2)


def pool_runs(noise: float) -> Runs:
    oracle = spiral_pool().with_noise(noise)
    return oracle.run(DRAWS, test_size=20 * oracle.m, root_seed=1)


def network_checks() -> Iterator[NetworkCheck]:
    """The observed squared gap against A + B + C from the posterior, and B from the posterior against the runs' V."""
    for noise, controls in CONTROLS.items():
        runs, m = pool_runs(noise), spiral_pool().m
        for control in (None, *controls):
            theorem = check_theorem(runs, m, control=control)
            yield NetworkCheck(
                f"noise {noise:g}: Theorem 1" + (f", control: {control}" if control else ""),
                theorem.verdict == ("violated" if control else "holds"),
                f"{theorem.verdict}; left / right − 1 = {theorem.test.discrepancy}",
            )
        proposition = check_proposition(runs, m)
        yield NetworkCheck(
            f"noise {noise:g}: Proposition 1",
            proposition.verdict == "holds strictly",
            f"{proposition.verdict}; V − B = {proposition.slack}",
        )


def terms_by_noise(releases: int = 4000) -> pd.DataFrame:
    """The pool's A, B, C and V at each of NOISES."""
    exact = [spiral_pool().with_noise(noise).exact(releases) for noise in NOISES]
    return pd.DataFrame({"noise": NOISES} | {term: [getattr(one, term) for one in exact] for term in TERMS})


@style()
def noise_figure(terms: pd.DataFrame) -> Figure:
    """The terms of `terms_by_noise`, and the share of V that is B."""
    figure = Figure((6.6, 2.8))
    left, right = figure.subplots(1, 2)
    for index, (term, label) in enumerate(TERMS.items()):
        left.loglog(terms["noise"], terms[term], label=label, **look(index))
    left.legend()
    right.loglog(terms["noise"], terms["train_variance"] / terms["var_train_loss"], **look(1))
    right.axhline(1, color="black", linewidth=0.8, linestyle="dashed", label="Proposition 1's bound")
    right.legend(loc="lower right")
    _label_axes(left, "squared loss")
    _label_axes(right, "B / V")
    return figure


def _label_axes(ax: Axes, name: str) -> None:
    ax.set(xlabel="noise on each released weight", ylabel=name)
    ax.set_xticks([0.1, 0.3, 1, 3], ["0.1", "0.3", "1", "3"])
