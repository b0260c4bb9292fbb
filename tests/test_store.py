import errno
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same_runs, blobs, dropout_mlp, mlp, run, study
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import gemtheory as gt
from gemtheory.runner import worker
from gemtheory.runner.progress import Progress
from gemtheory.store import archives

PAIR = {"erm": gt.ERM(), "gem": gt.GEM()}
FORMAT_1 = Path(__file__).parent / "stores" / "format-1"


def test_only_what_is_missing_is_trained(trained):
    expected = run(study(draws=7, seeds=2, objectives=PAIR))
    for changes, count in [({"draws": 3}, 3), ({"draws": 3}, 0), ({"draws": 7}, 4), ({"draws": 7, "seeds": 2}, 7)]:
        trained.clear()
        run(study(**changes), "store")
        assert len(trained) == count
    trained.clear()
    assert len(run(study(draws=7, seeds=2, objectives={"gem": gt.GEM()}), "store")) == len(trained) == 14
    assert len(run(study(draws=2), "store")) == 2
    assert_same_runs(gt.load("store", "small"), expected)


def test_names_stay_out_of_the_key(trained):
    run(study(), "store")
    trained.clear()
    assert len(run(study(name="other", objectives={"a": gt.ERM(), "b": gt.ERM()}), "store")) == 8
    assert not trained


def network(activation=torch.tanh, scale=1.0, rate=0.1, constant=2.0, captured=None):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.hidden, self.out = nn.Linear(2, 4), nn.Linear(4, 2)
            self.hidden.weight.data.mul_(scale)

        def forward(self, x):
            hidden = nn.functional.dropout(activation(self.hidden(x)), rate, self.training) * constant
            return self.out(hidden) if captured is None else self.out(hidden) + captured

    return Net


def loading(value):
    def factory():
        model = mlp()
        model.load_state_dict(torch.load("weights.pt"))
        return model

    torch.save({name: torch.full_like(tensor, value) for name, tensor in mlp().state_dict().items()}, "weights.pt")
    return factory


def shifted_blobs(offset):
    x, *rest = blobs(classes=2, features=2)
    x[17, 1] += offset
    return gt.data.Arrays(x, *rest)


EDITS = {
    "activation": ("model", lambda edited: network(activation=torch.relu if edited else torch.tanh)),
    "initial scale": ("model", lambda edited: network(scale=1 + edited)),
    "dropout rate": ("model", lambda edited: network(rate=0.1 + edited / 10)),
    "constant": ("model", lambda edited: network(constant=2.0 + edited)),
    "captured tensor": ("model", lambda edited: network(captured=torch.tensor([0.0, edited]))),
    "loaded weights": ("model", lambda edited: loading(-0.1 if edited else 0.1)),
    "one value": ("data", lambda edited: shifted_blobs(edited / 2)),
    "generator": ("data", lambda edited: gt.data.Generator(gt.data.Spirals(noise=0.1 + edited / 100).sample, 40, 30)),
    "rate": ("recipe", lambda edited: gt.Recipe(lr=0.01 + edited / 100, epochs=2)),
    "lambda": ("objectives", lambda edited: {"erm": gt.GEM(lam=edited)}),
    "own objective": ("objectives", lambda edited: {"erm": lambda batch: batch.losses ** (1 + edited)}),
    "own loss": ("loss", lambda edited: nn.CrossEntropyLoss(reduction="none", label_smoothing=edited / 10)),
    "seed": ("root_seed", lambda edited: edited),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_makes_new_runs_keeps_the_old_and_is_named(edit, capsys, trained):
    setting, make = EDITS[edit]
    before = run(study(**{setting: make(0)}), "store")
    trained.clear()
    run(study(**{setting: make(0)}), "store")
    assert not trained and "changed" not in capsys.readouterr().err
    after = run(study(**{setting: make(1)}), "store")
    assert f"changed since it was last run: {setting}" in capsys.readouterr().err
    assert not np.array_equal(before.train_loss, after.train_loss)
    assert_same_runs(gt.load("store", "small"), after)
    assert_same_runs(gt.load("store", "small", version=0), before)


def test_an_edit_to_a_branch_that_rarely_runs_is_seen():
    class Old(nn.Linear):
        def forward(self, x):
            return super().forward(x * 2 if len(x) > 10 else x)

    class New(nn.Linear):
        def forward(self, x):
            return super().forward(x * 3 if len(x) > 10 else x)

    old, new = (run(study(model=lambda kind=kind: kind(2, 2)), "store") for kind in (Old, New))
    assert not np.array_equal(old.train_loss, new.train_loss)


def test_a_factory_that_shares_its_weights_is_refused():
    shared = mlp()
    for factory in (lambda: shared, lambda: nn.Sequential(shared, nn.Linear(2, 2))):
        with pytest.raises(gt.InputError, match="same module"):
            run(study(model=factory))
    with pytest.raises(gt.InputError, match="callable that returns a new"):
        study(model=shared)


def test_results_load_and_are_analysed_without_torch_and_say_what_made_them():
    expected = gt.decompose(run(study(model=network()), "store")).gamma.value
    code = "import sys; sys.modules['torch'] = None; import gemtheory as gt; print(gt.decompose(gt.load('store')).gamma.value, gt.status('store'))"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert float(output.split()[0]) == expected and f"torch {torch.__version__}" in output and "hardware" in output


def test_a_store_of_format_1_opens_whole():
    runs, expected = gt.load(FORMAT_1, "everything"), json.loads((FORMAT_1.parent / "format-1.json").read_text())
    assert runs.to_frame().to_dict("list") == expected["frame"]
    assert {name: np.asarray(rows, float).sum() for name, rows in runs.arrays.items()} == pytest.approx(
        expected["sums"]
    )
    assert len(runs.at(1)) == len(runs.under("dark")) == 8 and len(gt.load(FORMAT_1, "everything", version=0)) == 8
    assert gt.decompose(runs["gem"]).gamma.value == pytest.approx(expected["gamma"])


def test_a_later_format_is_refused(tmp_path):
    shutil.copytree(FORMAT_1, "store")
    (tmp_path / "store" / "gemtheory-store.json").write_text('{"format": 2}')
    with pytest.raises(gt.StoreError, match="format 2"):
        run(study(), "store")


NAMES = st.text(st.characters(exclude_categories=["C", "Z"]), min_size=1, max_size=30) | st.sampled_from(
    ["../../out", "/tmp/out", "..", "CON", "a\\b"]
)


@given(
    NAMES, st.lists(NAMES, min_size=1, max_size=2, unique=True), st.integers(1, 5), st.integers(1, 2), st.integers(1, 4)
)
def test_round_trip_under_any_names(tmp_path_factory, name, objectives, draws, seeds, width):
    folder = tmp_path_factory.mktemp("round-trip")
    chosen = {key: gt.GEM(lam=index) for index, key in enumerate(objectives)}
    subject = study(name=name, objectives=chosen, draws=draws, seeds=seeds, recipe=gt.Recipe(epochs=1))
    runs = run(subject, folder / "a" / "store", width=width)
    loaded = gt.load(folder / "a" / "store", name)
    assert_same_runs(loaded, runs)
    assert (
        loaded.objectives == objectives
        and len(loaded) == len(objectives) * draws * seeds
        and loaded.design == runs.design
    )
    assert all(path.is_relative_to(folder / "a" / "store") for path in folder.rglob("*") if path.is_file())


def test_stores_made_apart_merge(cli):
    subject = study(draws=6, objectives=PAIR)
    run(subject, "a", width=2, part=(1, 2))
    run(subject, "b", width=2, part=(2, 2))
    run(replace(subject, draws=3, objectives={"matched": gt.StepMatchedERM(), "erm": gt.ERM()}), "c")
    assert (
        cli("merge", "a", "b", "c", "--into", "all")[1] == "Added 15 runs to all.\n"
        and gt.merge(["a", "c"], "all") == 0
    )
    for name in PAIR:
        assert_same_runs(gt.load("all")[name], run(subject)[name])
    assert [(p.objective, p.finished, p.missing) for p in gt.status("all").objectives] == [
        ("erm", 6, 0),
        ("gem", 6, 0),
        ("matched", 3, 3),
    ]


def stop_after(steps, monkeypatch):
    """As if Ctrl-C came after that many steps."""
    import signal

    from gemtheory.learners.network.stack_optimizer import StackOptimizer

    step, count = StackOptimizer.step, []

    def counting(self, *arguments):
        step(self, *arguments)
        count.append(1)
        if len(count) == steps:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(StackOptimizer, "step", counting)
    monkeypatch.setattr(worker, "HEARTBEAT_SECONDS", -1)
    return count


@pytest.mark.parametrize("steps", [1, 3, 7, 9])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_an_interrupted_stack_goes_on_from_the_same_step(steps, optimizer, monkeypatch):
    recipe = gt.Recipe(optimizer=optimizer, momentum=0.9 * (optimizer == "sgd"), lr=0.05, epochs=3, batch_size=16)
    subject = study(model=dropout_mlp, recipe=recipe, curve_every=1)
    expected, count = run(subject), stop_after(steps, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        run(subject, "store")
    resumed = run(subject, "store")
    assert_same_runs(resumed, expected)
    assert (
        len(count) == 9 and resumed.curves().equals(expected.curves()) and not list(Path("store").rglob("*.checkpoint"))
    )


def test_a_resumed_bar_starts_at_the_checkpoint_and_counts_only_finished_networks(monkeypatch, capsys):
    stop_after(6, monkeypatch)  # of the 9 steps of one stack of 4
    with pytest.raises(KeyboardInterrupt):
        run(study(), "store")
    run(study(), "store", progress=True)
    shown = re.findall(r"(\d+)%\|.*?\| (\d) of 4 networks done", capsys.readouterr().err)
    assert (shown[0], shown[-1]) == (("67", "0"), ("100", "4"))


def test_part_trained_networks_move_the_bar_but_not_its_count(capsys):
    bar = Progress(2, 0.0, [], shown=True)
    bar._show(1.5)
    bar.close()
    assert re.search(r"75%\|.*\| 0 of 2 networks done", capsys.readouterr().err.rpartition("\r")[2])


def test_a_truncated_checkpoint_or_result_is_redone(monkeypatch, capsys, trained):
    def truncate(pattern):
        path = min(Path("store").rglob(pattern))
        path.write_bytes(path.read_bytes()[:-100])
        return path.name

    expected = run(study())
    stop_after(14, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        run(study(), "store", width=1)
    name = truncate("*.checkpoint")
    assert_same_runs(run(study(), "store", width=1), expected)
    assert f"{name} is damaged" in capsys.readouterr().err
    name = truncate("*.npz")
    with pytest.warns(UserWarning, match=f"{name} is damaged"):
        assert len(gt.load("store")) == 3
    trained.clear()
    assert_same_runs(run(study(), "store", width=1), expected)
    assert trained == [(0, 0, 0)] and f"{name} is damaged" in capsys.readouterr().err


def test_a_damaged_manifest_loses_no_run(trained):
    expected = run(study(), "store")
    next(Path("store").glob("studies/*/*.json")).write_text("{")
    with pytest.warns(UserWarning, match="is damaged"):
        assert_same_runs(run(study(), "store"), expected)
    assert len(trained) == 4


def test_large_results_stay_on_disk_and_small_ones_outlive_their_store(monkeypatch):
    held = run(study(draws=9), "store", width=4)
    monkeypatch.setattr("gemtheory.store.loading.HELD_BYTES", 0)
    lazy = gt.load("store")
    assert_same_runs(lazy.select([7, 0, 5]), held.select([7, 0, 5]))
    shutil.rmtree("store")
    assert held.test_losses.shape == (9, 30)
    with pytest.raises(gt.StoreError, match="cannot read"):
        np.asarray(lazy.arrays["test_losses"])


def test_an_altered_byte_is_noticed():
    runs = run(study(), "store")
    path = next(Path("store").rglob("*.npz"))
    content = bytearray(path.read_bytes())
    content[content.index(runs.test_losses.tobytes()[:16])] ^= 1
    path.write_bytes(content)
    with pytest.raises(gt.StoreError, match="damaged.*delete it"):
        np.asarray(gt.load("store").arrays["test_losses"])


def test_a_disk_that_fills_loses_no_finished_run(monkeypatch, tmp_path, trained):
    expected, write = run(study()), archives.write

    def filling(path, arrays):
        if path.is_relative_to(tmp_path / "store") and len(list(path.parent.glob("*.npz"))) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, arrays)

    trained.clear()
    with monkeypatch.context() as patch, pytest.raises(gt.StoreError, match="No space left.*gemtheory merge"):
        patch.setattr(archives, "write", filling)
        run(study(), "store", width=1)
    assert gt.merge(tmp_path / "cache" / "rescued", "store") == 1
    trained.clear()
    assert_same_runs(run(study(), "store", width=1), expected)
    assert trained == [(3, 0, 0)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"draws": 10**8}, "the limit is 10,000,000"),
        ({"draws": 10**7, "data": gt.data.Spirals(40, 200_000)}, r"results need about [\d,.]+ MB"),
        ({"model": lambda: nn.Linear(10**6, 10**6)}, "4,000 GB"),
        (
            {"model": lambda: mlp(10**6), "data": gt.data.Spirals(10**6, 10), "recipe": gt.Recipe(batch_size=10**6)},
            "GB of memory",
        ),
    ],
)
def test_a_study_that_cannot_fit_is_refused_with_the_figure(changes, message):
    with pytest.raises(gt.InputError, match=message):
        run(study(**changes), "store")
    assert not Path("store").exists()
