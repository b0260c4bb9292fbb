import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import run, study

import gemtheory as gt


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
