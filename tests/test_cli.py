import json
import re
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, run, study

import gemtheory as gt
from gemtheory import verify
from gemtheory.analysis import estimators
from gemtheory.analysis.evidence import PerRun


def test_help_imports_nothing_heavy():
    code = "import sys, gemtheory.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "numpy", "pandas", "scipy", "matplotlib"} & set(loaded)


@pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP")
def test_the_command_shortens_openmps_spin_before_torch_loads(monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")
    Path("empty.toml").write_text("")
    command = [sys.executable, "-m", "gemtheory", "plan", "empty.toml"]
    assert "GOMP_SPINCOUNT = '1000'" in subprocess.run(command, capture_output=True, text=True).stderr


def test_analyze_a_csv(cli):
    Path("runs.csv").write_text("train_loss,test_loss\n" + "".join(f"{i / 10},{i}\n" for i in range(6)))
    result = json.loads(cli("analyze", "runs.csv", "--json")[1])
    assert result["gamma"]["value"] == pytest.approx(0.81 * 55 / 6) and result["var_train_loss"][
        "value"
    ] == pytest.approx(0.035)
    assert (
        result["gamma"]["low"] < result["gamma"]["value"] < result["gamma"]["high"]
        and result["test_variance"]["value"] is None
    )
    Path("one.csv").write_text("train_loss,test_loss\n1,3\n")
    gamma = json.loads(cli("analyze", "one.csv", "--json")[1])["gamma"]
    assert (gamma["value"], gamma["low"]) == (4, None) and "at least 2" in gamma["reason"]


def test_a_store_and_its_frame_give_the_same_analysis(cli):
    runs = run(study(draws=6, seeds=2, objectives={"erm": gt.ERM(), "gem": gt.GEM()}), "store")
    runs.to_frame().to_csv("runs.csv")
    store, file = (json.loads(cli("analyze", source, "--json")[1]) for source in ("store", "runs.csv"))
    assert store["gem"]["gamma"] == pytest.approx(file["gem"]["gamma"])
    assert store["gem"]["comparison"]["gap"]["difference"] == pytest.approx(
        file["gem"]["comparison"]["gap"]["difference"]
    )
    assert all(
        title in cli("analyze", "store", "--full")[1] for title in ("Proxy audit", "by source", "Differences from erm")
    )
    assert re.search(
        r"gem − erm: detect 0.001 in Γ, 80% power +[\d,]+ +[\d.]+ s", cli("plan", "store", "--effect", 0.001)[1]
    )


def test_plan_states_a_studys_cost(cli):
    Path("study.toml").write_text("data.name = 'spirals'\nmodel = { name = 'linear', inputs = 2, num_classes = 2 }")
    assert re.search(r"study +30 +650 +\S+ +[\d.]+ s", cli("plan", "study.toml")[1])


@pytest.mark.parametrize(
    "arguments", [["run", "absent.toml"], ["analyze", "absent.csv"], ["analyze", "."], ["status", "absent"], ["report"]]
)
def test_bad_input_gets_one_line(cli, arguments):
    status, _, errors = cli(*arguments)
    assert status == 2 and errors.startswith("error: ") and errors.count("\n") == 1


def test_report_and_figures_keep_users_text_as_text(cli):
    objectives = {"<img src=x onerror=alert(1)>": gt.ERM(), r"_$\frac{$": gt.GEM()}
    data = gt.data.Arrays(*blobs(classes=2, features=2), n_train=20)
    subject = study(
        name="../<b>", data=data, objectives=objectives, curve_every=3, test_shifts={"$\\x$": lambda x: x + 1}
    )
    run(gt.Sweep(subject, {"recipe.lr": [0.1]}), "store")
    assert cli("report", "store")[0] == cli("figures", "store", "--out", "drawn")[0] == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert "<img src=x" not in page and "&lt;img src=x" in page and "http" not in re.sub('src="data:[^"]*"', "", page)
    assert (
        page.count("data:image/png")
        == len(list(Path("drawn").glob("*.png")))
        == len(list(Path("drawn").glob("*.pdf")))
        >= 5
    )
    assert r"\_\$\textbackslash{}frac\{\$" in next(Path("drawn").glob("*.tex")).read_text(encoding="utf-8")


def test_a_curve_shows_the_estimates():
    runs = run(study(curve_every=1))
    ax = gt.plots.curves(runs, "error_gap")
    frame = runs.curves().groupby("epoch").mean(numeric_only=True)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), frame["train_accuracy"] - frame["test_accuracy"], atol=1e-12)


def test_differences_are_paired_and_keep_their_colours():
    runs = run(study(objectives={"erm": gt.ERM(), "gem": gt.GEM(1, 1)}, draws=10))
    ax, change = gt.plots.differences({5: runs}, "test_loss"), gt.difference(runs, "gem", "test_loss")
    assert change.value == pytest.approx((runs["gem"].test_loss - runs["erm"].test_loss).mean())
    assert change == gt.compare(runs)["gem", "test_loss"].difference
    assert ax.collections[0].get_segments()[0].tolist() == [[0.125, change.low], [0.125, change.high]]
    assert [(tick.get_position()[0], tick.get_text()) for tick in ax.get_xticklabels()] == [(0, "5")]
    assert ax.lines[-1].get_color() == gt.plots.sweep({5: runs}).lines[-1].get_color()
    with pytest.raises(gt.InputError, match="nothing to compare"):
        gt.plots.differences({5: runs["erm"]})


@pytest.mark.parametrize(("draws", "note"), [(1, " (no interval)"), (4, "")])
def test_a_series_without_an_interval_says_so(draws, note):
    runs = run(study(objectives={"erm": gt.ERM(), "gem": gt.GEM()}, curve_every=1, draws=draws))
    both = ["erm", "gem"]
    for plot, names in {gt.plots.curves: both, gt.plots.terms: both, gt.plots.differences: ["gem"]}.items():
        assert plot(runs).get_legend_handles_labels()[1] == [name + note for name in names]


@pytest.mark.parametrize("points", [[5], [5, 7], ["a"]])
def test_no_interval_hides_another(points):
    runs = run(study(objectives={"erm": gt.ERM(), "gem": gt.GEM(1, 1)}, draws=3))
    ax = gt.plots.sweep(dict.fromkeys(points, runs))
    places = sorted(bar[0, 0] for bars in ax.collections for bar in bars.get_segments())
    left, right = ax.get_xlim()
    assert len(places) == 2 * len(points) and left < places[0] and places[-1] < right
    assert all(b - a > (right - left) / 20 for a, b in pairwise(places))


def test_verify_passes_and_fails_with_a_broken_estimator(cli, monkeypatch):
    monkeypatch.setattr(
        verify, "SPIRALS", replace(verify.SPIRALS, draws=600, recipe=replace(verify.SPIRALS.recipe, epochs=15))
    )
    monkeypatch.setattr(verify, "BOUNDARY_DRAWS", 3)
    status, output, _ = cli("verify", "--out", "out")
    assert status == 0 and "FAILED" not in output and output.count("violated  ok") == 9
    assert {"terms.png", "boundaries.png", "report.html"} <= {path.name for path in Path("out").iterdir()}
    monkeypatch.setattr(verify, "SPIRALS", replace(verify.SPIRALS, draws=20))
    monkeypatch.setattr(estimators, "_square", lambda evidence, difference, m: PerRun(difference**2))
    status, output, _ = cli("verify", "--out", "out")
    assert status == 1 and re.search(r"F1 +Γ .* FAILED", output)


def test_a_margin_allows_the_verdict_equivalent(cli):
    rows = [
        f"{name},{seed},{80 + seed + seed % 2 * shift},0.9{seed}"
        for name, shift in (("a", 0), ("b", 0.01))
        for seed in range(10)
    ]
    Path("runs.csv").write_text(
        "objective,seed,test_accuracy,test_auc\n" + "\n".join(rows).replace("b,0,80.0", "b,0,79.96")
    )

    def verdicts(*options):
        comparison = json.loads(cli("analyze", "runs.csv", "--json", *options)[1])["b"]["comparison"]
        return comparison["test_accuracy"]["verdict"], "auc" in comparison

    assert verdicts() == ("undecided", True) and verdicts("--margin", "test_accuracy=0.002") == ("equivalent", True)
    assert "METRIC=SIZE" in cli("analyze", "runs.csv", "--margin", "test_accuracy=small")[2]
    assert "'brier'" in cli("analyze", "runs.csv", "--scored-by", "brier")[2]
