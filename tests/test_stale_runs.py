"""Stored runs are reused exactly when training again would give the same numbers."""

import importlib
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same_runs, blobs, mlp, run, study

import gemtheory as gt
from gemtheory.runner.preparation import prepare

# Ways in which a program can hold a value, $, and give it as `value()`.
HOLDERS = [
    "def value(): return $",
    "def value(): return [0, (1, {'a': $})][1][1]['a']",
    "def value(): return 0 * 7 + $ - 0",
    "def value(): return float('$')",
    "K = $\ndef value(): return K",
    "K = {'deep': [$]}\ndef value(): return K['deep'][0]",
    "K = np.array([0, $])\ndef value(): return float(K[1])",
    "K = torch.tensor($)\ndef value(): return K.item()",
    "K = types.SimpleNamespace(k=$)\ndef value(): return getattr(K, 'k')",
    "K = $\ndef value(): return globals()['K']",
    "K = $\ndef value(): return [K for _ in range(1)][0]",
    "def value(k=$): return k",
    "def value(*, k=$): return k",
    "def make(k): return lambda: k\nvalue = make($)",
    "value = functools.partial(float, $)",
    "def value(): return value.k\nvalue.k = $",
    "@functools.cache\ndef value(): return $",
    "class C:\n    k = $\ndef value(): return C.k",
    "class B:\n    k = $\nclass C(B): pass\ndef value(): return C().k",
    "class C:\n    @property\n    def k(self): return $\nc = C()\ndef value(): return c.k",
    "class C:\n    __slots__ = ('k',)\n    def __call__(self): return self.k\nvalue = C()\nvalue.k = $",
    "class C:\n    @staticmethod\n    def k(): return $\nvalue = C.k",
    "@dataclasses.dataclass\nclass C:\n    k: float = $\ndef value(): return C().k",
    "class C(enum.Enum):\n    K = $\ndef value(): return C.K.value",
    "C = collections.namedtuple('C', 'k', defaults=[$])\ndef value(): return C().k",
    "K = pandas.Series([$])\ndef value(): return float(K[0])",
    "K = {$}\ndef value(): return max(K)",
    "K = types.ModuleType('settings')\nK.k = $\ndef value(): return K.k",
]
# Pairs of bodies that differ in an operator, an operand or a jump, and in no constant or name.
REWRITES = [
    ("a - b", "b - a"),
    ("a + b", "a * b"),
    ("a if a < b else b", "a if a > b else b"),
    ("a if b else b", "b if b else a"),
    ("(a, b)[a < b]", "(a, b)[not a < b]"),
    ("a or b", "a and b"),
]
# Places where a study can use `value()`. The trial batches never reach the late ones.
LATE = "class Net(nn.Linear):\n    def forward(self, x): return super().forward(x) * (value() if len(x) == 8 else 1)\n"
USES = [
    "changes = {'objectives': {'o': lambda b: b.losses + value() * b.losses**2}}",
    "class O(gt.Objective):\n    def __call__(self, b): return b.losses ** (value() if b.progress > 0.4 else 1)\n"
    "changes = {'objectives': {'o': O()}}",
    LATE + "changes = {'model': lambda: Net(2, 2)}",
    LATE + "changes = {'objectives': {'o': gt.Method(model=functools.partial(Net, 2, 2))}}",
    "def net():\n    n = nn.Linear(2, 2)\n    n.weight.register_hook(lambda g: g.clamp(max=value() / 99))\n    return n\n"
    "changes = {'model': net}",
    "def fit(model, run):\n    with torch.no_grad(): next(model.parameters()).mul_(value())\n"
    "changes = {'objectives': {'o': gt.Method(fit=fit)}}",
    "class O(torch.optim.SGD):\n    def step(self, closure=None):\n        self.param_groups[0]['lr'] = value()\n"
    "        return super().step(closure)\nchanges = {'recipe': gt.Recipe(optimizer=O, epochs=2)}",
    "changes = {'loss': lambda z, y: nn.functional.cross_entropy(z * value(), y, reduction='none')}",
    "changes = {'objectives': {'o': gt.CleanPlusShifted(shift=lambda x: x * value())}}",
    "changes = {'test_shifts': {'s': lambda x: x * value()}}",
    "changes = {'metrics': {'m': lambda z, y: z[:, 0] * value()}}",
    "def sample(n, rng): return rng.normal(size=(n, 2)) * value(), np.arange(n) % 2\n"
    "changes = {'data': gt.data.Generator(sample, 40, 30)}",
    "def scaled(x): return x * value()\n"
    "changes = {'model': pipeline.make_pipeline(preprocessing.FunctionTransformer(scaled), linear_model.LogisticRegression())}",
]
IMPORTS = """import collections, dataclasses, enum, functools, types, numpy as np, pandas, torch, gemtheory as gt
from torch import nn
from sklearn import linear_model, pipeline, preprocessing
"""


def cell(source):
    names = {"__name__": "__main__"}
    exec(IMPORTS + source, names)
    return study(draws=1, **names["changes"])


def keys(one):
    return [job.key for job in prepare(one, torch.device("cpu")).jobs.values()]


def numbers(runs):
    return np.concatenate([np.ravel(rows) for name, rows in sorted(runs.arrays.items()) if name != "features"])


def edit_of(holder):
    return [holder.replace("$", number) for number in ("0.5", "2.0")]


EDITS = [*map(edit_of, HOLDERS), *([f"def value(a=0.5, b=2.0): return {body}" for body in pair] for pair in REWRITES)]


@pytest.mark.parametrize("seed", range(2 * len(USES)))
def test_an_edited_program_gets_the_runs_that_an_empty_store_gives(seed):
    edit = EDITS[np.random.default_rng(seed).integers(len(EDITS))]
    before, after = (f"{source}\n{USES[seed % len(USES)]}" for source in edit)
    old, new = numbers(run(cell(before), "store")), numbers(run(cell(after), "store"))
    np.testing.assert_array_equal(new, numbers(run(cell(after))))
    assert not np.array_equal(old, new)


@pytest.mark.parametrize("edit", range(len(EDITS)))
def test_every_edit_changes_the_key_and_a_moved_cell_does_not(edit):
    before, after = (f"{source}\n{USES[edit % len(USES)]}" for source in EDITS[edit])
    assert keys(cell(before)) == keys(cell("\n\n# moved\n" + before)) != keys(cell(after))


def test_two_closures_of_one_function_are_two_arms():
    def warm_up(length):
        return lambda batch: batch.losses + 5 * min(1, float(batch.progress) / length) * batch.losses**2

    runs = run(study(objectives={"fast": warm_up(0.1), "slow": warm_up(0.9)}))
    assert not np.array_equal(runs["fast"].test_loss, runs["slow"].test_loss)


@pytest.mark.parametrize("installed", [False, True], ids=["a folder named my-packages", "an installed package"])
def test_code_in_a_package_is_seen(installed, monkeypatch):
    folder = Path("site-packages" if installed else "my-packages").resolve()
    (folder / "lab").mkdir(parents=True)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def key_with(weight, version):
        (folder / "lab" / "__init__.py").write_text("from lab import inner\ndef loss(b): return inner.scaled(b.losses)")
        (folder / "lab" / "inner.py").write_text(f"def scaled(x): return {weight} * x")
        if installed:
            for old in folder.glob("*.dist-info"):
                old.rename(old.with_suffix(".removed"))
            record = folder / f"lab-{version}.dist-info"
            record.mkdir()
            (record / "METADATA").write_text(f"Name: lab\nVersion: {version}\n")
            (record / "RECORD").write_text("lab/__init__.py,,\nlab/inner.py,,\n")
        importlib.invalidate_caches()
        try:
            return keys(study(objectives={"o": importlib.import_module("lab").loss}))
        finally:
            del sys.modules["lab"], sys.modules["lab.inner"]

    assert key_with(2, "1.0") != key_with(3, "1.1")


def test_another_process_finds_the_same_keys():
    source = "\n".join([EDITS[-8][0], "K2 = {'a', 'b', 'c'}", USES[2].replace("len(x) == 8", "len(K2) == len(x)")])
    program = f"from test_stale_runs import *; print(keys(cell({source!r})))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == str(keys(cell(source)))


def test_what_cannot_be_hashed_is_trained_again_and_says_so(trained):
    lock = threading.Lock()

    def fit(model, run):
        with lock:
            torch.nn.init.zeros_(next(model.parameters()))

    for _ in range(2):
        with pytest.warns(UserWarning, match="cannot be hashed"):
            run(study(objectives={"o": gt.Method(fit=fit)}, draws=1), "store")
    assert len(trained) == 2


def test_a_file_that_a_loop_loads_is_seen_and_one_that_it_writes_is_not(trained):
    def loads(model, run):
        model.load_state_dict(torch.load("teacher.pt"))

    def logs(model, run, log=Path("log.txt")):
        torch.nn.init.zeros_(next(model.parameters()))
        with log.open("a") as file:
            file.write("done")

    one = study(objectives={"loads": gt.Method(fit=loads), "logs": gt.Method(fit=logs)}, draws=1)
    torch.save(mlp().state_dict(), "teacher.pt")
    first = run(one, "store")
    assert_same_runs(run(one, "store"), first)
    torch.save(mlp().state_dict(), "teacher.pt")
    assert run(one, "store")["loads"].test_loss != first["loads"].test_loss
    assert len(trained) == 3


def halved(x):
    return x / 2


def test_measuring_less_or_under_other_names_trains_nothing(trained):
    shifts = {"double": lambda x: 2 * x, "half": halved}
    full = study(
        curve_every=1, test_shifts=shifts, metrics=["brier", "zero_one"], keep_weights=True, probes=np.ones((3, 2))
    )
    less = study(curve_epochs=(2,), test_shifts={"renamed": halved}, metrics={"errors": "zero_one"})
    expected = run(less)
    run(full, "store")
    trained.clear()
    found = run(less, "store")
    for view in (lambda r: r, lambda r: r.at(2), lambda r: r.under("renamed"), lambda r: r.scored_by("errors")):
        np.testing.assert_allclose(view(found).test_loss, view(expected).test_loss, rtol=1e-6)
    assert_same_runs(run(study(), "store"), gt.load("store"))
    assert not trained


def test_another_integer_type_for_the_labels_trains_nothing(trained):
    x, y, u, v = blobs()
    one = study(data=gt.data.Arrays(x, y, u, v), model=lambda: mlp(inputs=4, outputs=3))
    run(one, "store")
    trained.clear()
    run(replace(one, data=gt.data.Arrays(x, y.astype(np.uint8), u, v.astype(np.int32))), "store")
    assert not trained


def test_a_trial_of_a_sweep_stays_out_of_the_real_one():
    for epochs, widths in ((1, [4, 8, 12]), (2, [8, 16])):
        one = study(model=gt.models.factory("mlp"), recipe=gt.Recipe(epochs=epochs), draws=2)
        run(gt.Sweep(one, {"model.width": widths}), "store")
    with pytest.warns(UserWarning, match="earlier definition"):
        assert list(gt.load_sweep("store", "small")) == ["model.width=8", "model.width=16"]
