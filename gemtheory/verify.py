"""`gemtheory verify`: the estimators against exact values, and Theorem 1 on oracles and on trained networks."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gemtheory import models
from gemtheory.analysis.decomposition import decompose
from gemtheory.analysis.proposition import check_proposition
from gemtheory.analysis.theorem import Control, check_conditional, check_theorem
from gemtheory.data import Spirals, grid
from gemtheory.network_checks import network_checks, noise_figure, terms_by_noise
from gemtheory.oracles import EXAMPLES
from gemtheory.report.figures import pictures_of
from gemtheory.report.findings import summaries_of
from gemtheory.report.page import Section, save, write_page
from gemtheory.report.sentences import findings_of
from gemtheory.report.subjects import Subject
from gemtheory.report.text import Page
from gemtheory.runner.devices import chosen_device
from gemtheory.runner.run import run
from gemtheory.runs import Runs
from gemtheory.study.objectives import ERM, GEM
from gemtheory.study.recipe import Recipe
from gemtheory.study.study import Study
from gemtheory.tables import Table, number, wrapped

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
CPU_DRAWS, CARD_TOLERANCE = 50, 0.01
FAILURES_SHOWN = 8


@dataclass(frozen=True)
class Check:
    cells: list[str]
    passed: bool


@dataclass(frozen=True)
class Checks:
    """Checks of one `claim`. `title`, `header` and `note` are those of their table in the report."""

    claim: str
    title: str
    header: list[str]
    found: list[Check]
    note: str = ""

    def table(self) -> Table:
        rows = [[*check.cells, "ok" if check.passed else "FAILED"] for check in self.found]
        return Table(self.title, [*self.header, "check"], rows)


def verify(out: Path, show: Callable[[str], None] = print, device: str | None = None) -> bool:
    """Whether every check passed. The networks train on `device`, and figures and a report are written to `out`."""
    chosen = chosen_device(device)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as store:
        runs = run(SPIRALS, store, device=chosen)
        boundaries = replace(SPIRALS, name="boundaries", draws=BOUNDARY_DRAWS, probes=grid())
        drawn = run(boundaries, store, device=chosen, progress=False)
        groups, networks = _checks(runs), Subject("Small networks on two spirals", runs, SPIRAL_M)
        if chosen.type == "cuda":
            groups.append(_against_cpu(runs))
        pictures = pictures_of(networks) | {"boundaries": pictures_of(Subject("", drawn))["boundaries"]}
        noise = noise_figure(terms_by_noise())
        save(noise, out / "noise")
        for name, picture in pictures.items():
            save(picture.whole(), out / name)
        outcome, (measured,) = _outcome(groups, networks), summaries_of([networks])
        notes = list(dict.fromkeys(group.note for group in groups if group.note))
        in_full = replace(outcome, title="Checks", details=[group.table() for group in groups], notes=notes)
        caption = "The three terms apart, for networks whose weights are released with some noise."
        sections = [Section(in_full, figures={caption: noise}), Section(measured, pictures)]
        write_page("gemtheory verify", sections, out / "report.html")
    show(outcome.text() + "\n\n" + wrapped(f"Every check is in {out / 'report.html'}. The figures are beside it."))
    return all(check.passed for group in groups for check in group.found)


def _checks(networks: Runs) -> list[Checks]:
    oracle_runs = {name: oracle.run(ORACLE_DRAWS, test_size=max(oracle.m, 20)) for name, oracle in EXAMPLES.items()}
    cases = [("erm", None), ("gem", None), *(("erm", control) for control in SPIRAL_CONTROLS)]
    of_theorem = [*_theorem_on_oracles()]
    of_theorem += [_theorem(f"spirals, {name}", networks[name], SPIRAL_M, control) for name, control in cases]
    controls = [check for check in of_theorem if check.cells[1].startswith("control")]
    header = ["learner", "case", "left / right − 1", "90% interval", "verdict"]
    learners = [(name, runs, EXAMPLES[name].m) for name, runs in oracle_runs.items()]
    return [
        Checks(
            "Estimates agree with answers that are known exactly",
            f"Estimates beside exact values, from {ORACLE_DRAWS:,} fits of each learner",
            ["learner", "quantity", "exact", "estimate", f"{100 * ORACLE_LEVEL:g}% interval"],
            [check for name, runs in oracle_runs.items() for check in _against_exact(name, runs)],
            "The learners with exact answers: G1 and G2 estimate a Gaussian's mean, O1 and O2 are least squares, and "
            "F1 and F2 choose among three hypotheses. V is the variance of the training loss.",
        ),
        Checks(
            "The paper's Theorem 1 holds: Γ is the sum of its three terms",
            "Theorem 1",
            header,
            [check for check in of_theorem if check not in controls],
            "Theorem 1 holds if its two sides are shown to be within 10% of each other.",
        ),
        Checks(
            "That check fails when the test set or the sum is spoilt",
            "Theorem 1 under controls",
            header,
            controls,
            "A control spoils the test sets or drops a term on purpose, and passes if the theorem is then violated.",
        ),
        Checks(
            "Proposition 1, a bound on one term, is not contradicted",
            "Proposition 1: B ≤ V",
            ["learner", "V − B", "95% interval", "verdict"],
            [_proposition(*learner) for learner in (*learners, ("spirals, erm", networks["erm"], SPIRAL_M))],
        ),
        Checks(
            "Both hold for networks whose three terms are known apart",
            "Theorem 1 and Proposition 1 on networks with an exact posterior",
            ["case", "result"],
            [Check([check.label, check.detail], check.passed) for check in network_checks()],
        ),
    ]


def _against_cpu(on_card: Runs) -> Checks:
    """Rounding sends a few runs another way, so it is the typical run that must agree."""
    with tempfile.TemporaryDirectory() as store:
        on_cpu = run(replace(SPIRALS, draws=min(CPU_DRAWS, SPIRALS.draws)), store, device="cpu", progress=False)
    found = []
    for name in SPIRALS.objectives:
        expected = on_cpu[name].test_loss
        error = float(np.median(np.abs(on_card[name].test_loss[: len(expected)] / expected - 1)))
        found.append(Check([name, number(error)], error < CARD_TOLERANCE))
    header = ["arm", "median relative difference of the test loss"]
    return Checks("Networks train on the card as they do on the CPU", "The card against the CPU", header, found)


def _outcome(groups: list[Checks], networks: Subject) -> Page:
    """One screen: whether all is well, what the networks showed, and what to do next."""
    total = sum(len(group.found) for group in groups)
    failed = [" ".join(check.cells) + " FAILED" for group in groups for check in group.found if not check.passed]
    rows = [[one.claim, f"{sum(check.passed for check in one.found)} of {len(one.found)}"] for one in groups]
    tables = [Table("", ["what was checked", "passed"], rows)]
    if failed:
        sentences = [
            f"{len(failed)} of {total} checks FAILED, so do not rely on this installation's results.",
            "Next: Reinstall gemtheory in a new environment. If they still fail, send the report to its maintainers.",
        ]
        return Page("", sentences, tables, failed[:FAILURES_SHOWN])
    sentences = [
        f"All {total} checks passed: this installation measures the gap between test and training loss correctly.",
        f"It also trained {sum(len(arm.runs) for arm in networks.arms):,} small networks on two spirals, half with the "
        "plain loss (erm) and half with the paper's penalty (gem).",
        *findings_of(networks),
        "Brackets are 95% confidence intervals.",
        "Next: Follow the tutorial to put your own data and model in a study.",
    ]
    return Page("", [sentences[0], " ".join(sentences[1:-1]), sentences[-1]], tables)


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
