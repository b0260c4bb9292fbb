from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import REPOSITORY, blobs, run, study
from scipy.integrate import quad
from scipy.stats import norm

import gemtheory as gt
from gemtheory.rows import Rows


@pytest.fixture(autouse=True)
def from_the_repository(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY)


def test_the_replication_tables_are_what_the_recorded_runs_give(tmp_path, monkeypatch):
    from paper_figures import __main__ as redrawing
    from paper_figures.summary import HEADLINES

    def save(figure, stem):
        """Rendering them all would take long, and the next test renders some."""
        assert any(ax.has_data() for ax in figure.axes)
        for suffix in ("png", "pdf"):
            Path(f"{stem}.{suffix}").touch()

    drawn, page = tmp_path / "drawn", (REPOSITORY / "docs" / "replication.md").read_text(encoding="utf-8")
    monkeypatch.setattr(redrawing, "save", save)
    redrawing.main(REPOSITORY / "experiments" / "recorded", drawn)
    assert {path.name for path in drawn.iterdir()} == {p.name for p in (REPOSITORY / "paper_figures/drawn").iterdir()}
    for table in drawn.glob("*.md"):
        text = table.read_text(encoding="utf-8")
        assert text == (REPOSITORY / "paper_figures/drawn" / table.name).read_text(encoding="utf-8")
        assert text in page or f"<!-- {table.stem} -->" not in page
    assert len((drawn / "summary.md").read_text(encoding="utf-8").splitlines()) == 2 + len(HEADLINES)


def test_a_users_own_store_feeds_the_same_scripts(tmp_path):
    from paper_figures.__main__ import main

    objectives = {"erm": gt.ERM(), "gem": gt.GEM(1, 1), "dom": gt.DOM(0.4)}
    recipe = gt.Recipe(epochs=240, batch_size=40)
    full = run(study(name="table1/vgg8", objectives=objectives, recipe=recipe, draws=3), "store")
    for name in ("table2/ResNet18", "table3/MobileNetV2", "figure4/MobileNetV2", "figure7/step 0.1"):
        run(study(name=name, objectives=objectives, curve_every=1, draws=1), "store")
    main(Path("store"), tmp_path)

    def row(table, start):
        lines = (tmp_path / f"{table}.md").read_text(encoding="utf-8").splitlines()
        return next(line for line in lines if line.startswith(f"| {start}")).split(" | ")

    gain = 100 * (full["gem"].columns["test_accuracy"] - full["dom"].columns["test_accuracy"]).mean()
    _, theirs, ours, scale, _ = row("claims", "Table 1, vgg8: accuracy over DOM")
    assert (theirs, ours.split()[0], scale) == ("+0.61", f"{gain:+.2f}", "full: n = 40, 240 epochs, 3 pairs")
    assert row("claims-reduced", "Table 2")[3:] == ["reduced: n = 40, 3 epochs, 1 pair", "inconclusive |"]
    missing = (tmp_path / "not-run.md").read_text(encoding="utf-8")
    assert "table2.toml" in missing and "table1.toml" not in missing
    assert all((tmp_path / name).exists() for name in ("figure4.pdf", "figure7.png", "table3.tex"))


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0.1, 1.5, "supported"),
        (0.1, 0.9, "not supported: real but smaller"),
        (-0.1, 0.9, "not supported"),
        (-0.9, -0.1, "not supported: a loss"),
        (-0.1, 1.5, "inconclusive"),
        (None, None, "inconclusive"),
    ],
)
def test_verdicts_on_a_claimed_gain_of_one(low, high, verdict):
    from paper_figures.verdicts import on_gain

    assert on_gain(gt.Estimate(0.5, low, high), 1) == verdict


def test_a_ratios_limits_are_the_extremes_of_the_two_intervals():
    from paper_figures.ratios import orders_of_magnitude, ratio

    assert ratio(gt.Estimate(2, -1, 6), gt.Estimate(4, 2, 8)) == gt.Estimate(0.5, -0.5, 3)
    assert ratio(gt.Estimate(2, 1, 6), gt.Estimate(4)) == gt.Estimate(0.5)
    assert orders_of_magnitude(gt.Estimate(100, 10, 200), gt.Estimate(0.1, 0, 1)) == gt.Estimate(3, 1, np.inf)


def test_the_bayes_rule_on_straight_arms():
    from paper_figures.spirals import bayes_accuracy

    # Without turns the arms are the two halves of a line, with density 2r, and the best rule is the sign of x.
    exact, _ = quad(lambda r: 2 * r * norm.cdf(r / 0.5), 0, 1)
    assert bayes_accuracy(gt.data.Spirals(noise=0.5, turns=1e-9), 4000) == pytest.approx(exact, abs=0.007)


def test_length_and_symmetry_of_known_boundaries():
    from paper_figures.spirals import shape_of_boundaries

    x, y = gt.data.grid(points=200).T
    scores = np.stack([0.5 - np.hypot(x, y), x + 0.41 * y])  # a circle, and a line through the centre
    outputs = Rows.holding(np.stack([0 * scores, scores], axis=2))
    shape = shape_of_boundaries(replace(gt.Runs.from_arrays([0, 0], [0, 0]), arrays={"probe_outputs": outputs}))
    assert shape["boundary length"] == pytest.approx([np.pi, 2], rel=0.04)
    assert shape["asymmetric area, %"] == pytest.approx([100, 0], abs=0.1)


def test_recorded_runs_and_full_ones_are_not_mixed():
    from experiments.record import shrink

    small = study(data=gt.data.Arrays(*blobs(m=300, classes=2, features=2), n_train=30), draws=2)
    run(small, "store")
    (first,) = Path("store").glob("runs/*/*.npz")
    expected = gt.decompose(run(replace(small, draws=4), "store")).gamma.value
    shrink(first)
    with pytest.raises(gt.StoreError, match="others only bundles"):
        gt.load("store")
    for path in Path("store").glob("runs/*/*.npz"):
        shrink(path)
    assert gt.decompose(gt.load("store")).gamma.value == pytest.approx(expected)


def test_recording_keeps_the_estimates_of_a_metric():
    from experiments.record import shrink

    data = gt.data.Arrays(*blobs(m=600, classes=2, features=2), n_train=30)
    before = gt.decompose(run(study(data=data, draws=3, metrics=["brier"]), "store").scored_by("brier"))
    for path in Path("store").glob("runs/*/*.npz"):
        shrink(path)
    recorded = gt.load("store").scored_by("brier")
    assert np.shape(recorded.arrays["test_losses"])[1] < 600
    assert gt.decompose(recorded).gamma.value == pytest.approx(before.gamma.value)
    assert gt.decompose(recorded).test_variance.value == pytest.approx(before.test_variance.value)
