"""Summaries, reports, figures and `verify`."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, run, study
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import gemtheory as gt
from gemtheory import verify
from gemtheory.analysis import estimators
from gemtheory.analysis.independent_runs import PerRun
from gemtheory.analysis.notes import notes_once
from gemtheory.report import findings, page
from gemtheory.tables import with_limits

NOISE = np.random.default_rng(0).normal(0, 0.01, (4, 12))


def arm(test_loss=0.5, accuracy=0.9, row=0, diverged=0):
    losses = np.where(np.arange(12) < diverged, np.nan, test_loss + NOISE[row])
    return gt.Runs.from_arrays(0.2 + NOISE[3], losses, draw=range(12), test_accuracy=accuracy + NOISE[row] / 10)


def test_the_opening_says_what_was_found_how_sure_it_is_and_what_to_do():
    runs = gt.Runs.concatenate({"erm": arm(), "new": arm(0.4, 0.88, row=1), "same": arm(row=2)})
    found, new, same, sure, step = gt.summarize(runs).sentences
    assert f"test loss is {0.3 + (NOISE[0] - NOISE[3]).mean():.4f} [" in found and "above the training loss" in found
    assert re.search(r"better in Γ \(by 0.0498 .* test loss; worse in test accuracy \(by 2.0\d* points \[1.9", new)
    assert same == "Against erm, same is undecided in Γ, test loss and test accuracy."
    assert "36 runs on 12 training sets" in sure and "approximate" in sure and step.startswith("Next: ")


def test_the_opening_does_not_praise_an_arm_that_diverges():
    sentences = gt.summarize(gt.Runs.concatenate({"erm": arm(), "new": arm(0.3, diverged=9)})).sentences
    assert "better" not in " ".join(sentences) and "9 runs" in sentences[1] and "diverge for new" in sentences[-1]


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        (gt.Runs.from_arrays([0.1], [0.3]), "One run gives no interval"),
        (gt.Runs.from_arrays([np.nan] * 3, [np.nan] * 3), "Every run diverged"),
        (gt.Runs.from_arrays(test_accuracy=[90.0, 91, 92]), "test accuracy is 91.0% ["),
        (gt.Runs.from_arrays([0.5, 0.6, 0.7], [0.2, 0.4, 0.3], fixed_train=True), "below the training loss"),
        ({"a": gt.Runs.from_arrays([0.1, 0.2]), "b": gt.Runs.from_arrays([0.1, 0.3])}, "4 runs"),
    ],
)
def test_scant_runs_get_a_summary(runs, expected):
    assert expected in " ".join(gt.summarize(runs).sentences)


def test_notes_are_said_once():
    notes = {f"n={n}": ["Same.", f"It takes {n:,} of 5,000.", *["Rare."][: n == 10]] for n in (200, 10, 1000)}
    assert notes_once(notes) == ["Same.", "It takes 10 to 1,000 of 5,000.", "[n=10] Rare."]
    studies = {f"{name}/k={k}": arm(0.5 + k) for name in "ab" for k in range(6)} | {"alone": arm()}
    assert findings.as_text(studies).count("rare failed runs") == 1


@given(st.floats(-1e9, 1e9), st.floats(1e-4, 10), st.floats(0.2, 5))
def test_rounding_moves_nothing_by_a_tenth_of_the_interval(value, relative_width, skew):
    width = relative_width * max(abs(value), 1e-9)
    exact = value, value - width, value + skew * width
    shown = [float(text) for text in with_limits(*exact)]
    assert (
        shown == pytest.approx(exact, abs=width / 10, rel=0)
        and np.sign(shown[1:]).tolist() == np.sign(exact[1:]).tolist()
    )


def test_the_settings_name_the_recipe_and_each_arms_changes():
    arms = {"erm": gt.ERM(), "gem": gt.Method(gt.GEM(), lr=0.5), "logit": gt.Method(model=LogisticRegression(C=2))}
    settings = dict(gt.summarize(run(study(objectives=arms, draws=2)).scored_by("zero_one")).tables[0].rows)
    assert settings["recipe"] == "Recipe(optimizer=adam, lr=0.02, epochs=3, batch_size=16)"
    assert settings["objective gem"] == "GEM(lam=0.005, beta=0.05); recipe: lr=0.5"
    assert (settings["model"], settings["objective logit"]) == ("mlp", "model: LogisticRegression(C=2)")


def test_a_sweep_gets_a_few_figures_and_users_text_stays_text():
    objectives = {"<img src=x onerror=alert(1)>": gt.ERM(), r"_$\frac{$": gt.GEM()}
    data = gt.data.Arrays(*blobs(classes=2, features=2), n_train=20)
    subject = study(name="..<b>", data=data, objectives=objectives, draws=3)
    run(gt.Sweep(subject, {"recipe.lr": [0.1, 0.2], "recipe.epochs": [1, 2]}), "store")
    written = page.write_figures("store", Path("drawn"))
    assert sorted(written) == sorted(Path("drawn").iterdir()) and len(written) == 10
    (table,) = (path.read_text(encoding="utf-8") for path in written if path.suffix == ".tex")
    assert table.count(r"\begin{tabular}") == 1 and "recipe.lr & recipe.epochs & objective" in table
    assert r"\_\$\textbackslash{}frac\{\$" in table

    run(replace(subject, name="<i>", curve_every=3, test_shifts={"$\\x$": lambda x: x + 1}), "store")
    page.write_report("store", Path("report.html"), study="<i>")
    text = re.sub('src="data:[^"]*"', "", Path("report.html").read_text(encoding="utf-8"))
    assert "<img src=x" not in text and "&lt;img src=x" in text and "<i>" not in text and "http" not in text
    assert text.index("Next: ") < text.index("Recipe(") < text.index("<img") and text.count("rare failed runs") == 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_table_compiles():
    names = ["[α] 法 é", "*50% a_b^c ~ #1 \\ {", "λ ≥ 1 😀"]
    points = {f"name={name}": arm(0.5 * 1e4**index) for index, name in enumerate(names)}
    body = gt.summarize(points).latex()
    Path("t.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}", encoding="utf-8")
    result = subprocess.run(["pdflatex", "-interaction=nonstopmode", "t.tex"], capture_output=True)
    assert result.returncode == 0, result.stdout


def test_verify_fits_a_screen_and_fails_with_a_broken_estimator(cli, monkeypatch):
    recipe = replace(verify.SPIRALS.recipe, epochs=15)
    monkeypatch.setattr(verify, "SPIRALS", replace(verify.SPIRALS, draws=600, recipe=recipe))
    monkeypatch.setattr(verify, "BOUNDARY_DRAWS", 3)
    monkeypatch.setenv("COLUMNS", "80")
    status, output, _ = cli("verify", "--out", "out")
    assert status == 0 and output.startswith("All ") and "9 of 9" in output
    assert len(output.splitlines()) <= 24 and max(map(len, output.splitlines())) <= 80
    assert {"terms.png", "boundaries.png", "report.html"} <= {path.name for path in Path("out").iterdir()}
    monkeypatch.setattr(verify, "SPIRALS", replace(verify.SPIRALS, draws=20))
    monkeypatch.setattr(verify, "network_checks", list)
    monkeypatch.setattr(estimators, "_square", lambda sample, difference, m: PerRun(difference**2))
    status, output, _ = cli("verify", "--out", "out")
    assert status == 1 and re.search(r"F1 Γ .* FAILED", output)
