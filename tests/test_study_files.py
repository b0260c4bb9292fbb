import json
import sys
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import REPOSITORY, assert_same_runs, mlp, run, study
from hypothesis import given
from hypothesis import strategies as st
from image_files import pictures, write_cifar100, write_folders, write_idx
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import gemtheory as gt

TEXT = """# Größe
draws = 4
data = { name = "spirals", n_train = 40, n_test = 30 }
model = { name = "mlp", inputs = 2, width = 8, depth = 1, activation = "tanh", num_classes = 2 }

[recipe]
lr = 0.02
epochs = 3
batch_size = 16
"""


def read(text=TEXT, *overrides, encoding="utf-8"):
    Path("small.toml").write_bytes(text.encode(encoding))
    return gt.read_study("small.toml", overrides)


def test_a_file_is_the_same_study_as_python():
    assert_same_runs(run(read()), run(study()))


def test_files_saved_on_windows():
    assert read(TEXT.replace("\n", "\r\n"), encoding="utf-8-sig").recipe == study().recipe
    for text, encoding, message in [
        (TEXT, "utf-16", "line 1.*UTF-8"),
        ("\n" + TEXT, "cp1252", "line 2.*UTF-8"),
        (TEXT.replace('"spirals"', '"mnist", root = "C:\\Users\\me"'), "utf-8", "line 3.*single quotes"),
        (TEXT.replace('"spirals"', '"mnist", root = "C:\\temp"'), "utf-8", "data.root.*single quotes"),
        (TEXT.replace('"mlp"', "“mlp”"), "utf-8", "line 4"),
    ]:
        with pytest.raises(gt.InputError, match=message):
            read(text, encoding=encoding)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("drawz=3", "did you mean 'draws'"),
        ("recipe.epoch=3", "did you mean 'epochs'"),
        ("data.ntrain=3", "did you mean 'n_train'"),
        ("data.name=spiral", "did you mean 'spirals'"),
        ("model.widht=3", "did you mean 'width'"),
        ("objectives.gem.lambda=3", "did you mean 'lam'"),
        ("objectives.mine.lam=3", "unknown name in objectives.mine"),
        ("sweep.recipe.lrr=[1]", "did you mean 'recipe.lr'"),
        ("recipe.lr=-1", "lr must be greater than or equal to 0"),
        ("recipe.epochs=1.5", "epochs must be a valid integer"),
        ("recipe.optimizer=lion", "'sgd', 'adam' or 'adamw'"),
        ("model.name=absent.module:net", "cannot import"),
        ("draws", "KEY=VALUE"),
        ("validation=0.2", r"belongs in \[data\]"),
        ("recipe.metrics=['brier']", "at the top of the file"),
        ("swep.draws=[1]", "did you mean 'sweep'"),
        ("metrics=['zeroone']", "did you mean 'zero_one'"),
        ("objectives.gem_fast.lr=0.1", 'add name = "gem"'),
        ("objectives.decay.weightdecay=0.1", "did you mean 'weight_decay'"),
        ("objectives.gem.weightdecay=0.1", "did you mean 'weight_decay'"),
        ("objectives.label_smoothing.label_smoothing=0.2", "smooth twice"),
        ("objectives.dropout.model.dropout=0.5", "give it as p"),
        ("objectives.forest.model=sklearn.ensemble.RandomForestClassifier", "ensemble:RandomForestClassifier"),
        ("objectives.svm.model={name='sklearn.svm:SVC',gama=1}", "objectives.svm: .*did you mean 'gamma'"),
        ("objectives.rms.optimizer={name='rmsprop',alfa=1}", "did you mean 'alpha'"),
        ("objectives.own.fit=math:pi", "must name a function"),
        ("tune.lr=[0.1]", r"\[tune.erm\]"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(gt.InputError, match=message):
        read(TEXT, override)


@given(st.floats(0, 10), st.integers(0, 999), st.sampled_from(["sgd", "adam", "adamw"]), st.booleans(), st.booleans())
def test_settings_survive_the_file_and_the_command_line(lr, epochs, optimizer, drop_last, in_file):
    settings = {"lr": lr, "epochs": epochs, "optimizer": optimizer, "drop_last": drop_last}
    lines, head = (
        [f"recipe.{key} = {json.dumps(value)}" for key, value in settings.items()],
        TEXT.partition("[recipe]")[0],
    )
    assert (read(head + "\n".join(lines)) if in_file else read(head, *lines)).recipe == gt.Recipe(**settings)


KEYS = [item.name for item in fields(gt.Study)] + [f"recipe.{item.name}" for item in fields(gt.Recipe)]
KEYS += [
    "data.name",
    "data.n_train",
    "model.name",
    "objectives.gem",
    "objectives.gem.shift",
    "sweep",
    "sweep.draws",
    "points.a",
    "objectives.own.model",
    "objectives.own.fit",
    "objectives.own.optimizer",
    "sweep.model",
    "sweep.data.path",
    "tune",
    "tune.draws",
]


@given(
    st.dictionaries(
        st.sampled_from(KEYS),
        st.sampled_from(["0", "-1", "2", "nan", "'x'", "[]", "[1]", "{}", "true", "none"]),
        max_size=3,
    )
)
def test_any_settings_give_a_study_or_a_message(settings):
    try:
        assert isinstance(read(TEXT, *(f"{key}={value}" for key, value in settings.items())), gt.Study | gt.Sweep)
    except gt.InputError as error:
        assert str(error).startswith("small.toml: ")


def test_the_users_module_is_found_beside_the_file(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "my_nets.py").write_text(
        "from torch import nn\ndef net(width): return nn.Sequential(nn.Linear(2, width), nn.Tanh(), nn.Linear(width, 2))\n"
        "def plain(batch, power): return batch.losses**power\n"
    )
    own = 'model = { name = "my_nets:net", width = 8 }\nobjectives.erm = { name = "my_nets:plain", power = 1 }\n# '
    (tmp_path / "project" / "own.toml").write_text(TEXT.replace("model = ", own), encoding="utf-8")
    assert_same_runs(run(gt.read_study("project/own.toml"), jobs=2), run(study()))


def test_sweeps_in_python_and_in_a_file():
    grid = {"model.width": [4, 8], "data.n_train": [20, 40]}
    python = run(gt.Sweep(study(model=mlp), grid), "store")
    from_file = run(read(TEXT + "[sweep]\nmodel.width = [4, 8]\ndata.n_train = [20, 40]"))
    assert (
        list(python) == list(from_file) == list(gt.load_sweep("store", "small"))
        and len({r.train_loss[0] for r in python.values()}) == 4
    )
    assert_same_runs(python["model.width=8, data.n_train=40"], run(study()))
    assert_same_runs(python["model.width=4, data.n_train=20"], from_file["model.width=4, data.n_train=20"])
    assert len(gt.audit_frame(python).query("quantity == 'proxy_error'")) == 4
    penalties = gt.Sweep(study(objectives={"gem": gt.GEM()}), {"objectives.gem.lam": [0, 1]}).studies.values()
    assert [one.objectives["gem"].lam for one in penalties] == [0, 1]


def paper(name, **overrides):
    found = gt.read_study(REPOSITORY / "experiments" / "paper" / f"{name}.toml", overrides)
    return getattr(found, "studies", {"": found})


def test_the_recipes_schedules():
    crd = paper("table1")["resnet20"].recipe
    assert [crd.learning_rate(epoch - 1) for epoch in (1, 150, 151, 180, 181, 211)] == pytest.approx(
        [0.05, 0.05, 5e-3, 5e-3, 5e-4, 5e-5]
    )
    assert len(crd.batch_edges(50_000)) - 1 == 782 and paper("table1")["MobileNetV2"].recipe.lr == 0.01
    short = paper("table1", **{"recipe.epochs": 8})["resnet20"].recipe
    assert [short.learning_rate(epoch) for epoch in range(4, 8)] == pytest.approx([0.05, 5e-3, 5e-4, 5e-5])
    long = paper("table2")["ShuffleNetV2"].recipe
    assert [long.learning_rate(e) for e in (0, 3, 300)] == pytest.approx(
        [0.005, 0.5 * (0.01 + 0.99 * 0.6), 0.25 * (1 + np.cos(np.pi * 295 / 595))]
    )
    transformer = paper("table6")["ViT-T"].recipe
    assert [transformer.learning_rate(*at) for at in ((0, 0), (24, 0.5), (50, 0), (299, 1))] == pytest.approx(
        [0, 9.8e-4, 2e-3, 1e-6]
    )
    assert len(transformer.batch_edges(50_000)) - 1 == 97 and len(long.batch_edges(1_281_167)) - 1 == 1251


def small_backbone():
    return nn.Sequential(nn.Conv2d(3, 1280, 8, 8), nn.AdaptiveAvgPool2d(1))


@pytest.mark.parametrize(
    "name", [f"table{n}" for n in range(1, 8)] + [f"figure{n}" for n in ("1a", "1b", 2, 3, 4, 5, 6, 7)]
)
def test_each_of_the_papers_studies_takes_real_steps(name, tmp_path, monkeypatch):
    settings = {"draws": 1, "recipe.epochs": 1, "recipe.batch_size": 4, "recipe.micro_batches": 1, "curve_epochs": [0]}
    settings["recipe.lr"] = 1e-4  # the real rates blow up on four images
    source = next(iter(paper(name).values())).data
    if isinstance(source, gt.data.ImageNet):
        monkeypatch.setattr(gt.data.ImageNet, "classes", 8)
        settings |= {"data.root": str(write_folders(tmp_path / "data", 8, 1)), "model.num_classes": 8}
        settings["recipe.batch_size"] = 8
        if name != "table2":  # which has their network too
            settings["model.name"] = "cnn"
        settings |= {f"recipe.augmentation.{key}": 32 for key in ("size", "resize", "train_size")}
    elif isinstance(source, gt.data.CIFAR100):
        scarce = name in ("figure2", "figure3", "figure4", "figure7", "table7")
        root = write_cifar100(tmp_path / "data", "python", pictures(20 if scarce else 4, 2), pictures(2, 2, seed=1))
        settings |= {"data.root": str(root), "recipe.warmup_epochs": 0, "recipe.batch_size": 16 if scarce else 4}
        settings |= {"recipe.precision": "model"} | (
            {"data.backbone": "test_study_files:small_backbone"} if source.backbone else {}
        )
    else:
        settings |= {"data.n_train": 8, "data.n_test": 4, "probes.points": 3}
    *others, last = paper(name, **settings).values()
    if name in ("table2", "table6"):  # whose recipes differ between points
        points = [replace(one, objectives={"gem": one.objectives["gem"]}) for one in (others[0], last)]
    else:
        points = [last]
    for point in points:
        runs = run(point)
        assert runs.objectives == list(point.objectives) and not runs.diverged.any()
        assert (runs.train_loss != runs.at(0).train_loss).all()
        assert runs.design.shifts == tuple(point.test_shifts)


@pytest.mark.parametrize("name", ["fashion_mlp", "controls", "proxy_audit"])
def test_the_other_studies_run_from_the_command_line(name, cli, tmp_path):
    write_idx(tmp_path / "idx")
    settings = ["draws=2", "recipe.epochs=1", *["data.root=idx", "data.n_train=50"] * (name == "fashion_mlp")]
    status, output, errors = cli(
        "run", REPOSITORY / "experiments" / f"{name}.toml", "--jobs", 1, *(f"--set={s}" for s in settings)
    )
    assert status == 0 and f"== {name} ==" in output and "Γ" in output and " to train (" in errors


def test_cost_at_the_papers_scale_needs_no_data():
    cifar, imagenet = (
        gt.cost(paper(name)[point], "cpu", timed=False).points[0]
        for name, point in [("table1", "resnet20"), ("table2", "ResNet18")]
    )
    assert (cifar.runs, cifar.steps) == (9, 240 * 782)
    assert cifar.flops == pytest.approx(9 * 2 * 40_818_944 * (3 * 240 * 50_000 + 60_000))
    assert imagenet.flops == pytest.approx(3 * 2 * 1.814e9 * 3 * 90 * 1_281_167, rel=0.01)


ARMS = """
metrics = ["zero_one", "own_parts:margin"]
data = { name = "spirals", n_train = 40, n_test = 30, validation = 20, label_noise = 0.1 }
model = { name = "mlp", width = 8 }
recipe = { lr = 0.02, epochs = 3, early_stopping = 1 }
draws = 2
[objectives]
erm = {}
strong = { name = "gem", lam = 0.5, weight_decay = 0.1, early_stopping = "None" }
rms = { optimizer = { name = "rmsprop", alpha = 0.5 } }
wide = { model.width = 12 }
tree = { model = { name = "sklearn.tree:DecisionTreeClassifier", min_samples_leaf = 15, max_depth = "None" } }
piped = { model = { name = "own_parts:pipeline", logisticregression.C = 0.1 } }
own = { fit = { name = "own_parts:shrink", factor = 0.5 } }
"""
OWN_PARTS = """
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
pipeline = make_pipeline(LogisticRegression())
def margin(outputs, targets): return (outputs[:, 0] - outputs[:, 1]).abs()
def shrink(model, run, factor=1.0):
    for weight in model.parameters(): weight.data *= factor
"""


def test_methods_estimators_and_metrics_in_a_file_are_those_of_python():
    Path("own_parts.py").write_text(OWN_PARTS)
    written = run(read(ARMS))
    own = sys.modules["own_parts"]
    arms = {
        "erm": gt.ERM(),
        "strong": gt.Method(gt.GEM(lam=0.5), weight_decay=0.1, early_stopping=None),
        "rms": gt.Method(optimizer=partial(torch.optim.RMSprop, alpha=0.5)),
        "wide": gt.Method(model=gt.models.factory("mlp", width=12)),
        "tree": gt.Method(model=DecisionTreeClassifier(min_samples_leaf=15)),
        "piped": gt.Method(model=make_pipeline(LogisticRegression(C=0.1))),
        "own": gt.Method(fit=partial(own.shrink, factor=0.5)),
    }
    data = gt.data.Spirals(40, 30, validation=20, label_noise=0.1)
    recipe, model = gt.Recipe(lr=0.02, epochs=3, early_stopping=1), gt.models.factory("mlp", width=8)
    expected = run(gt.Study("small", data, model, recipe, arms, draws=2, metrics=["zero_one", own.margin]))
    assert_same_runs(written, expected)
    np.testing.assert_array_equal(written.scored_by("margin").test_loss, expected.scored_by("margin").test_loss)
    assert len(set(written.test_loss)) == 14


def test_tables_are_found_beside_the_file_at_every_point(tmp_path):
    (tmp_path / "project").mkdir()
    frame = pd.DataFrame({"x": np.linspace(0, 1, 40), "y": ["a", "b"] * 20})
    frame.to_csv("project/first.csv")
    frame[:20].to_parquet("project/second.parquet")
    text = 'data = { name = "table", path = "first.csv", target = "y" }\nmodel = "linear"\n'
    Path("project/one.toml").write_text(text)
    Path("project/both.toml").write_text(text + 'sweep.data.path = ["first.csv", "second.parquet"]')
    assert gt.read_study("project/one.toml").data.open().design.n == 30
    sizes = {label: one.data.open().design.n for label, one in gt.read_study("project/both.toml").studies.items()}
    assert sizes == {"data.path=first.csv": 30, "data.path=second.parquet": 15}


@pytest.mark.parametrize("base", ["", "model.num_classes = 2\n"])
def test_a_model_may_be_named_only_at_the_points(base):
    points = """points.net.model = { name = "mlp", width = 8, depth = 1, activation = "tanh" }
points.tree.model = { name = "sklearn.tree:DecisionTreeClassifier", min_samples_leaf = 15 }
# """
    results = run(read(TEXT.replace("model = ", base + points)))
    assert_same_runs(results["net"], run(study()))
    assert_same_runs(results["tree"], run(study(model=DecisionTreeClassifier(min_samples_leaf=15))))
