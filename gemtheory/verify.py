"""`gemtheory verify`: the estimators against exact values, and Theorem 1 on oracles and on trained networks."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from gemtheory import models, plots
from gemtheory.analysis.decomposition import decompose
from gemtheory.analysis.proposition import check_proposition
from gemtheory.analysis.theorem import Control, check_conditional, check_theorem
from gemtheory.data import Spirals, grid
from gemtheory.oracles import EXAMPLES
from gemtheory.report import figures, findings
from gemtheory.report.page import Section, save, write_page
from gemtheory.runner.run import run
from gemtheory.runs import Runs
from gemtheory.study.objectives import ERM, GEM
from gemtheory.study.recipe import Recipe
from gemtheory.study.study import Study
from gemtheory.tables import Table, number

ORACLE_DRAWS = 20_000
ORACLE_LEVEL = 0.9999  # with 42 checks, a correct estimator then fails once in 240 sets of seeds
ORACLE_TERMS = {"gamma": "Γ", "test_variance": "A", "train_variance": "B", "squared_bias": "C"}
ORACLE_TERMS |= {"var_train_loss": "V", "proxy": "proxy", "proxy_error": "proxy − Γ"}
# Each control runs where the exact values put its effect well outside the margin.
ORACLE_CONTROLS: dict[str, tuple[Control, ...]] = {
    "G1": ("overlap", "duplicates", "drop A", "drop B"),
    "O2": ("drop C",),
}

SPIRAL_M = 40
SPIRAL_CONTROLS: tuple[Control, ...] = ("overlap", "duplicates", "drop A", "drop B + C")
SPIRALS = Study(
    "spirals",
    Spirals(n_train=100, n_test=20 * SPIRAL_M, noise=0.12, turns=1.0, symmetric=True),
    models.factory("mlp", inputs=2, width=16, depth=2, num_classes=2),
    Recipe(lr=0.01, epochs=75, batch_size=25),
    {"erm": ERM(), "gem": GEM()},
    draws=2000,
)
BOUNDARY_DRAWS = 100


@dataclass(frozen=True)
class Check:
    cells: list[str]
    passed: bool


def verify(out: Path, show: Callable[[str], None] = print) -> bool:
    """Whether every check passed. Figures and a report are written to `out`."""
    out.mkdir(parents=True, exist_ok=True)
    checks: list[Check] = []
    tables: list[Table] = []

    def section(title: str, header: list[str], found: list[Check], *notes: str) -> None:
        rows = [[*check.cells, "ok" if check.passed else "FAILED"] for check in found]
        checks.extend(found)
        tables.append(Table(title, [*header, "check"], rows, notes))
        show(tables[-1].text() + "\n")

    oracle_runs = {name: oracle.run(ORACLE_DRAWS, test_size=max(oracle.m, 20)) for name, oracle in EXAMPLES.items()}
    section(
        f"Estimates beside exact values, from {ORACLE_DRAWS:,} fits of each oracle",
        ["oracle", "quantity", "exact", "estimate", f"{100 * ORACLE_LEVEL:g}% interval"],
        [check for name, runs in oracle_runs.items() for check in _against_exact(name, runs)],
        "G: a Gaussian's mean. O: least squares. F: a choice among three hypotheses. V is Var(Ω(D,θ̂)).",
    )
    header = ["learner", "case", "left / right − 1", "90% interval", "verdict"]
    margin = "The margin is ±0.1. Clean cases must hold, and controls must be violated."
    section("Theorem 1 on the oracles", header, list(_theorem_on_oracles()), margin)

    with tempfile.TemporaryDirectory() as store:
        runs = run(SPIRALS, store)
        drawn = replace(SPIRALS, name="boundaries", draws=BOUNDARY_DRAWS, probes=grid())
        pictures = {"terms": figures.panels([partial(plots.terms, runs, SPIRAL_M)], (4.6, 3.0))}
        pictures["boundaries"] = _boundaries(drawn, run(drawn, store, progress=False))
        measured = findings.tables(runs, SPIRAL_M)
        show("\n" + "\n\n".join(table.text() for table in measured) + "\n")
        cases = [("erm", None), ("gem", None), *(("erm", control) for control in SPIRAL_CONTROLS)]
        found = [_theorem(f"spirals, {name}", runs[name], SPIRAL_M, control) for name, control in cases]
        section(f"Theorem 1 on {len(runs):,} spiral networks", header, found, margin)
        learners = {name: (one, EXAMPLES[name].m) for name, one in oracle_runs.items()} | {
            "spirals, erm": (runs["erm"], SPIRAL_M)
        }
        section(
            "Proposition 1",
            ["learner", "V − B", "95% interval", "verdict"],
            [_proposition(k, *v) for k, v in learners.items()],
        )

    failed = sum(not check.passed for check in checks)
    outcome = f"{failed} of {len(checks)} checks FAILED" if failed else f"All {len(checks)} checks passed"
    for name, figure in pictures.items():
        save(figure, out / name)
    write_page(
        f"gemtheory verify: {outcome}",
        [Section("Spiral networks", measured, pictures), Section("Checks", tables)],
        out / "report.html",
    )
    show(f"{outcome}. terms.png, boundaries.png and report.html are in {out}.")
    return not failed


def _against_exact(name: str, runs: Runs) -> Iterator[Check]:
    oracle = EXAMPLES[name]
    exact, apart = oracle.exact(), check_proposition(runs, oracle.m, level=ORACLE_LEVEL)
    terms = decompose(runs, oracle.m, ORACLE_LEVEL)
    for term, label in ORACLE_TERMS.items():
        estimate, truth = getattr(apart, term, None) or getattr(terms, term), getattr(exact, term)
        yield Check([name, label, number(truth), *estimate.cells()], estimate.covers(truth))


def _theorem_on_oracles() -> Iterator[Check]:
    for name, oracle in EXAMPLES.items():
        runs = oracle.run(ORACLE_DRAWS if name[0] == "F" else 2000, test_size=20 * oracle.m, root_seed=1)
        for control in (None, *ORACLE_CONTROLS.get(name, ())):
            yield _theorem(name, runs, oracle.m, control)
        for hypothesis, check in check_conditional(runs, oracle.m, min_runs=2000).items() if name == "F2" else ():
            cells = [name, f"equation 6, θ̂ = {hypothesis}", *check.test.discrepancy.cells(), str(check.test)]
            yield Check(cells, check.verdict == "holds")


def _theorem(learner: str, runs: Runs, m: int, control: Control | None) -> Check:
    check = check_theorem(runs, m, control=control)
    cells = [learner, f"control: {control}" if control else "clean", *check.test.discrepancy.cells(), str(check.test)]
    return Check(cells, check.verdict == ("violated" if control else "holds"))


def _proposition(learner: str, runs: Runs, m: int) -> Check:
    check = check_proposition(runs, m)
    return Check([learner, *check.slack.cells(), check.verdict], check.verdict != "violated")


def _boundaries(study: Study, runs: Runs) -> figures.Figure:
    train = study.data.open().draw(study.root_seed, 0).train
    examples = np.asarray(train.examples.inputs)[train.rows], train.examples.targets[train.rows]
    single = [partial(plots.boundary, runs[name], 0, examples) for name in runs.objectives]
    return figures.panels(
        [*single, *(partial(plots.mean_boundary, runs[name]) for name in runs.objectives)], (2.0, 2.3)
    )
