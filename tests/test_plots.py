from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import run, study

import gemtheory as gt


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def made_up(level, objectives=("erm", "gem"), draws=8):
    """Test losses about `level`, and twice that for the second objective."""
    noise = np.random.default_rng(0).uniform(0.9, 1.1, (draws, 20))
    arms = {
        name: gt.Runs.from_arrays(
            noise[:, 0] / 100, level * factor * noise, draw=range(draws), test_accuracy=noise[:, 1] / 2
        )
        for factor, name in enumerate(objectives, 1)
    }
    return gt.Runs.concatenate(arms)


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
    assert all(b - a > (right - left) / 50 for a, b in pairwise(places))


def test_training_curves_are_dashed():
    ax = gt.plots.curves(run(study(curve_every=1)), "loss")
    assert {line.get_label(): line.get_linestyle() for line in ax.lines} == {"erm, training": "--", "erm, test": "-"}
    assert ax.get_ylabel() == "loss"


@pytest.mark.parametrize(
    ("values", "scale"),
    [([400, 25, 100, 1600], "log"), ([0.1, 0.2, 0.3, 0.5], "linear"), ([0, 1e-05, 0.001, 0.1], "symlog")],
)
def test_a_numeric_setting_gets_a_real_axis(values, scale):
    ax = gt.plots.sweep({f"size={value}": made_up(1 + value, ["erm"]) for value in values}, "test_loss")
    assert (ax.get_xscale(), ax.get_xlabel()) == (scale, "size")
    np.testing.assert_allclose(ax.lines[0].get_xdata(), sorted(values), atol=1e-12)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 1 + np.sort(values), rtol=0.02)


def test_a_heat_map_puts_each_point_in_its_cell():
    points = {f"n={n}, shape=(2, {k})": made_up(n + k) for n in (30, 10, 20) for k in (1, 2)}
    ax = gt.plots.heat_map(points, "test_loss", "gem", baseline="erm")
    np.testing.assert_allclose(ax.images[0].get_array(), [[11, 21, 31], [12, 22, 32]], rtol=0.02)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["(2, 1)", "(2, 2)"]
    frame = gt.terms_frame(points)
    assert set(frame["n"]) == {10, 20, 30} and set(frame["shape"]) == {"(2, 1)", "(2, 2)"}
    with pytest.raises(gt.InputError, match="two settings"):
        gt.plots.heat_map({"n=1": made_up(1), "n=2": made_up(2)})


def test_a_boundary_knows_its_grid_and_its_training_points():
    subject = study(probes=gt.data.grid(extent=3), draws=3)
    run(subject, "store")
    ax = gt.plots.boundary(gt.load("store"), 2)
    assert ax.get_xlim() == ax.get_ylim() == (-3, 3)
    examples, rows = subject.data.open().draw(subject.root_seed, 2).train[:2]
    for label, drawn in enumerate(ax.collections[-2:]):
        np.testing.assert_array_equal(drawn.get_offsets(), examples.inputs[rows][examples.targets[rows] == label])


def test_the_style_ends_but_a_notebook_stays_interactive():
    import matplotlib as mpl

    with mpl.rc_context({"interactive": False, "savefig.dpi": 50}):
        with gt.plots.style():
            mpl.interactive(True)  # as the inline back end does at the first figure
        assert mpl.is_interactive() and mpl.rcParams["savefig.dpi"] == 50
