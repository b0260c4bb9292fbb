from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.random_projection import GaussianRandomProjection

import gemtheory as gt
from gemtheory.data.splitting import Splitter
from gemtheory.data.table_columns import typed_table


def messy(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    income = rng.normal(50_000, 10_000, rows).round(2)
    frame = pd.DataFrame(
        {
            "income": np.where(rng.random(rows) < 0.1, np.nan, income),
            "visits": rng.integers(5, size=rows),
            "town": rng.choice(["Lund", "Aix", "São Paulo", None], rows),
            "smoker": rng.random(rows) < 0.3,
            "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=rows), "D"),
            "note": [" ".join(rng.choice(["mild", "pain", "left", "knee", "since", "fall"], 6)) for _ in range(rows)],
            "patient": [f"p{number}" for number in rng.integers(30, size=rows)],
            "outcome": np.where(income > 55_000, "ill", "well"),
        }
    )
    frame.loc[7, "town"] = "Rare"
    return frame


def samples(table, draw=0):
    """Training, validation and test."""
    sampler = table.open()
    train, test = sampler.draw(0, draw)
    return train, sampler.validation(0, draw), test


@given(
    st.lists(st.integers(4, 40), min_size=1, max_size=4),
    st.sampled_from([None, 1, 3, 6]),
    st.sampled_from([None, 2, 5]),
    st.sampled_from([0, 5]),
    st.integers(0, 50),
)
def test_splits_have_fixed_sizes_and_share_no_row_or_group(class_sizes, largest_group, folds, validation, seed):
    rng = np.random.default_rng(seed)
    strata = rng.permutation(np.repeat(range(len(class_sizes)), class_sizes))
    groups = largest_group and np.repeat(range(200), rng.integers(1, largest_group + 1, 200))[: len(strata)]
    assume(len(strata) >= 50)
    splitter = Splitter(strata, groups, 0.3, folds, validation, None)
    splits = [splitter.split(seed, draw) for draw in range(10)]
    for split in splits:
        assert list(map(len, split)) == [splitter.train_size, len(splits[0].validation), splitter.test_size]
        assert np.array_equal(split.validation, splits[0].validation)
        assert validation <= len(split.validation) < validation + (largest_group or 1)
        assert len(set(np.concatenate(split))) == sum(map(len, split))
        if groups is None:
            assert sum(map(len, split)) == len(strata)
            share = np.bincount(strata[splitter.rows]) * len(split.test) / len(splitter.rows)
            assert np.abs(np.bincount(strata[split.test], minlength=len(share)) - share).max() < 1 + 0.5 * bool(folds)
        else:
            assert len(set(groups[np.concatenate(split)])) == sum(len(set(groups[rows])) for rows in split)
    if folds:
        units = np.arange(len(strata)) if groups is None else groups
        tested = [set(units[split.test]) for split in splits[folds : 2 * folds]]
        assert len(set.union(*tested)) == sum(map(len, tested))
    assert len({frozenset(split.test) for split in splits}) > (folds or 5)
    assert np.array_equal(Splitter(strata, groups, 0.3, folds, validation, None).split(seed, 7).train, splits[7].train)


def test_every_row_is_tested_equally_often():
    splitter = Splitter(np.repeat([0, 1, 2], [3, 10, 17]), None, 0.2, None, 0, None)
    counts = np.bincount(np.concatenate([splitter.split(0, draw).test for draw in range(1500)]))
    assert np.abs(counts - 300).max() < 4 * np.sqrt(1500 * 0.2 * 0.8)


@pytest.mark.parametrize("folds", [None, 4])
def test_groups_of_one_size_lose_no_row_and_keep_the_classes_shares(folds):
    groups = np.repeat(range(40), 5)
    strata = (groups < 8).astype(int)
    splitter = Splitter(strata, groups, 0.25, folds, 0, None)
    for draw in range(8):
        train, _, test = splitter.split(0, draw)
        assert (len(train), len(test), strata[test].sum()) == (150, 50, 10)


def test_inputs_are_what_the_training_rows_make_them():
    frame = messy()[["income", "town", "outcome"]]
    table = gt.data.Table(frame, "outcome", validation=20)
    lacked_a_category = False
    for draw in range(6):
        train, *others = samples(table, draw)
        known = frame.iloc[train.source_rows]
        filled = frame["income"].fillna(known["income"].median())
        scaled = (filled - filled[known.index].mean()) / filled[known.index].std(ddof=0)
        towns = [frame["town"].fillna("") == town for town in sorted(set(known["town"].fillna("")))]
        lacked_a_category |= len(towns) < 5
        expected = np.column_stack([scaled, frame["income"].isna(), *towns, np.zeros((len(frame), 5 - len(towns)))])
        for sample in (train, *others):
            np.testing.assert_allclose(sample.examples.inputs, expected[sample.source_rows], atol=1e-6)
            assert (sample.examples.targets == (frame["outcome"] == "well").to_numpy()[sample.source_rows]).all()
    assert lacked_a_category and table.open().class_names == ["ill", "well"]


@pytest.mark.parametrize("options", [{}, {"folds": 3}, {"groups": "patient", "n_train": 40}])
def test_no_held_out_row_changes_a_training_input(options):
    frame, other = messy(), messy(seed=1).assign(note="quite new words here")
    train, validation, test = samples(gt.data.Table(frame, "outcome", validation=10, **options), 1)
    features = ["income", "visits", "town", "smoker", "since", "note"]
    held_out = np.setdiff1d(np.concatenate([validation.source_rows, test.source_rows]), [7])
    other.loc[7, "town"] = "Aix"
    frame.loc[held_out, features] = other.loc[held_out, features]
    changed = samples(gt.data.Table(frame, "outcome", validation=10, **options), 1)
    np.testing.assert_array_equal(changed[0].examples.inputs, train.examples.inputs)
    assert not np.array_equal(changed[2].examples.inputs, test.examples.inputs)


def test_a_users_pipeline_is_fitted_on_training_rows_alone(monkeypatch):
    fitted, fit = [], StandardScaler.fit
    monkeypatch.setattr(StandardScaler, "fit", lambda self, x, y=None: fitted.append(list(x.index)) or fit(self, x))
    columns = make_column_transformer(
        (StandardScaler(), ["visits"]), (OneHotEncoder(handle_unknown="ignore"), ["town"])
    )
    frame = messy()[["visits", "town", "outcome"]].assign(id=range(120))
    sampler = gt.data.Table(frame, "outcome", 0.5, preprocess=columns, validation=10).open()
    assert all(rows == list(sampler.splitter.split(0, 0).train) for rows in fitted)
    fitted.clear()
    draws = [sampler.draw(0, draw) for draw in range(8)]
    assert fitted == [list(draw.train.source_rows) for draw in draws]
    assert {sample.examples.inputs.shape[1] for draw in draws for sample in draw} == {6}
    assert not hasattr(columns, "transformers_")


def test_a_random_pipeline_gives_the_same_draw_again():
    table = gt.data.Table(
        messy()[["visits", "smoker", "outcome"]], "outcome", preprocess=make_pipeline(GaussianRandomProjection(1))
    )
    np.testing.assert_array_equal(samples(table, 3)[2].examples.inputs, samples(table, 3)[2].examples.inputs)


def test_label_noise_spares_the_test_set():
    frame = pd.DataFrame({"x": np.linspace(0, 1, 3000), "y": np.arange(3000) % 3})
    train, validation, test = samples(gt.data.Table(frame, "y", validation=0.25, label_noise=0.3))
    changed = [np.mean(sample.examples.targets != sample.source_rows % 3) for sample in (train, validation, test)]
    assert changed == [pytest.approx(0.3, abs=0.05), pytest.approx(0.3, abs=0.05), 0]


@pytest.mark.parametrize(
    ("targets", "task", "classes"),
    [
        ([3, 9] * 30, None, ["3", "9"]),
        ([1.0, 2.0, 3.0] * 20, None, ["1", "2", "3"]),
        ([True, False] * 30, None, ["0", "1"]),
        (["None", " Mild"] * 30, None, ["Mild", "None"]),
        (pd.Categorical([0.5, 1.5] * 30), None, ["0.5", "1.5"]),
        ([3, 9] * 30, "regression", None),
        (np.arange(60) * 7, None, None),
        (np.arange(60) / 8, None, None),
    ],
)
def test_targets_are_classes_or_amounts(targets, task, classes):
    frame = pd.DataFrame({"x": np.linspace(0, 1, 60), "y": targets})
    sampler = gt.data.Table(frame, "y", task=task).open()
    assert sampler.class_names == classes
    test = sampler.draw(0, 0).test
    if classes is None:
        assert test.examples.targets.tolist() == frame["y"][test.source_rows].tolist()


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("plain.csv", lambda frame, path: frame.to_csv(path, index=False)),
        ("indexed.csv", lambda frame, path: frame.to_csv(path, na_rep="?")),
        ("german.csv", lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig")),
        (
            "titled.csv",
            lambda frame, path: Path(path).write_text("Clinic, 2026\n\n" + frame.to_csv(index=False), "utf-8"),
        ),
        (
            "money.csv",
            lambda frame, path: frame.assign(income=frame["income"].map("${:,.2f}".format, "ignore")).to_csv(path),
        ),
        (
            "ledger.csv",
            lambda frame, path: frame.assign(visits=[f"({4 - count})" for count in frame["visits"]]).to_csv(
                path, date_format="%d %B %Y"
            ),
        ),
        ("table.parquet", lambda frame, path: frame.to_parquet(path)),
    ],
)
def test_a_file_reads_like_its_frame(name, write):
    frame = messy()
    write(frame, name)
    ours, expected = (samples(gt.data.Table(source, "outcome", groups="patient")) for source in (name, frame))
    np.testing.assert_array_equal(ours[2].source_rows, expected[2].source_rows)
    np.testing.assert_allclose(ours[2].examples.inputs, expected[2].examples.inputs, atol=1e-6)


def with_cell(column, value):
    return lambda frame: frame.assign(**{column: frame[column].astype(object).mask(frame.index == 5, value)})


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"target": "outcom"}, "unknown target column 'outcom'; did you mean 'outcome'"),
        (None, {"groups": "ward"}, "unknown groups column"),
        (lambda frame: frame.assign(outcome="ill"), {}, "only one class"),
        (with_cell("outcome", "gone"), {}, "class 'gone' has only 1 row"),
        (with_cell("outcome", "Ill"), {}, "letter case"),
        (with_cell("outcome", None), {}, "missing value in row 5"),
        (with_cell("patient", None), {"groups": "patient"}, "groups column 'patient' has a missing value"),
        (
            lambda frame: frame.assign(patient=frame["outcome"] + (frame.index % 2).astype(str)).replace(
                "ill1", "ill0"
            ),
            {"groups": "patient"},
            "'ill' has only 1 group|must stay apart",
        ),
        (lambda frame: frame.assign(outcome=[f"case{i}" for i in range(120)]), {}, "120 different values"),
        (lambda frame: frame.assign(outcome=np.arange(120) % 30), {}, "classes or amounts"),
        (lambda frame: frame.assign(code=[f"case {i}" for i in range(120)]), {}, r"identifier.*drop=\['code'\]"),
        (lambda frame: frame.assign(row=range(1, 121)), {}, "'row' looks like an identifier"),
        (lambda frame: frame.assign(OrderId=np.arange(120) ** 2), {}, "'OrderId' looks like an identifier"),
        (with_cell("income", "12k"), {}, "row 5: 'income' is '12k'"),
        (with_cell("income", np.inf), {}, "row 5: 'income' is 'inf'"),
        (lambda frame: frame.assign(since=frame["since"].dt.strftime("01/%m/%Y")), {}, "the day or with the month"),
        (lambda frame: frame.assign(since=frame["since"].dt.strftime("%d/%m/55")), {}, "century"),
        (lambda frame: frame.assign(since=["31/01/2020", "01/31/2020"] * 60), {}, "is no such date"),
        (with_cell("since", "soon"), {}, "'soon' is no such date"),
        (with_cell("note", b"\xff"), {}, "neither numbers nor text"),
        (None, {"groups": [1, 2]}, "one value for each of the 120 rows"),
        (None, {"target": messy()["outcome"][::-1]}, "another index"),
        (None, {"numeric": "visits", "categorical": "visits"}, "in both"),
        (None, {"rescale_target": (0, 2)}, "needs amounts"),
        (lambda frame: frame.rename(columns={"town": "visits"}), {}, "several columns are named 'visits'"),
        (lambda frame: frame[["outcome"]], {}, "no column besides the target"),
        (lambda frame: frame.to_numpy(), {}, "pandas DataFrame"),
        (None, {"n_train": 100}, "n_train is 100.*leaves 90"),
        (None, {"folds": 40, "groups": "patient"}, "groups are too few"),
        (None, {"folds": 5, "test": 0.2}, "not both"),
        (None, {"test": 1.5}, "test must be"),
        (None, {"preprocess": "scale"}, "scikit-learn transformer"),
        (None, {"preprocess": StandardScaler()}, "did not turn the table into numbers"),
        (lambda frame: frame[["income", "outcome"]], {"preprocess": FunctionTransformer()}, "SimpleImputer"),
    ],
)
def test_a_bad_table_is_told_its_fault(change, options, message):
    with pytest.raises(gt.InputError, match=message):
        gt.data.Table(change(messy()) if change else messy(), **{"target": "outcome", **options})


def test_options_settle_what_a_column_is():
    frame = pd.DataFrame({"year": range(1960, 2020), "code": np.arange(60) % 3, "id": range(60), "y": [0, 1] * 30})
    table = gt.data.Table(frame, "y", drop="id", numeric=["year"], categorical=["code"])
    assert samples(table)[0].examples.inputs.shape == (45, 4)


def test_any_change_of_the_table_is_another_source():
    def identity(frame, **options):
        return repr(gt.data.Table(frame, "outcome", **options).open().identity())

    changes = [{"folds": 4}, {"test": 0.3}, {"groups": "patient"}, {"drop": "town"}, {"categorical": "visits"}]
    changes += [{"validation": 9}, {"label_noise": 0.1}, {"n_train": 50}, {}]
    changes += [
        {"preprocess": make_column_transformer((StandardScaler(with_std=scale), ["visits"]))} for scale in (True, False)
    ]
    found = [identity(messy(), **options) for options in changes]
    found += [identity(with_cell(column, value)(messy())) for column, value in (("income", 1.0), ("town", "Rare"))]
    assert len(set(found)) == len(found) and identity(messy()) in found


def features_of(frame, **options):
    return typed_table(frame, "outcome", None, options, None, None, True).features


@pytest.mark.parametrize(
    "form",
    ["%m/%d/%Y", "%d.%m.%Y", "%d/%m/%y", "%d-%b-%y", "%b %d, %Y", "%Y/%m/%d", "%m/%d/%Y %H:%M", "%Y-%m-%dT%H:%MZ"],
)
@pytest.mark.parametrize("options", [{}, {"numeric": "since"}])
def test_dates_are_read_in_the_one_way_that_fits_them_all(form, options):
    frame = messy().assign(since=pd.date_range("2019-12-20", periods=120).where(np.arange(120) != 3))
    days = np.where(np.arange(120) == 3, np.nan, 18250 + np.arange(120))
    np.testing.assert_array_equal(features_of(frame, **options)["since"], days)
    written = frame.assign(since=frame["since"].dt.strftime(form))
    np.testing.assert_array_equal(features_of(written, **options)["since"], days)


def test_months_and_times_of_day_are_amounts():
    frame = messy()[:4].assign(month=pd.period_range("1970-01", periods=4, freq="M"), at=["6:00", "18:00:00"] * 2)
    features = features_of(frame.assign(written=frame["month"].astype(str)))
    assert features["month"].tolist() == features["written"].tolist() == [0, 31, 59, 90]
    assert features["at"].tolist() == [0.25, 0.75] * 2


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_nullable_types_read_like_plain_ones(backend):
    pd.testing.assert_frame_equal(features_of(messy().convert_dtypes(dtype_backend=backend)), features_of(messy()))


def test_the_target_and_groups_may_be_values_or_lie_in_the_index():
    frame = messy()
    tables = [
        gt.data.Table(frame, "outcome", groups="patient"),
        gt.data.Table(frame.set_index("patient"), "outcome", groups="patient"),
        gt.data.Table(frame, frame["outcome"], groups=frame["patient"]),
        gt.data.Table(frame.iloc[:, :-2], frame["outcome"].to_numpy(), groups=frame["patient"].tolist()),
    ]
    assert len({repr(table.open().identity()) for table in tables}) == 1


def test_copies_of_the_target_and_of_rows_are_noted():
    def notices(frame):
        return " ".join(gt.data.Table(frame, "outcome").open().design.notices)

    assert notices(messy()) == notices(messy()[["visits", "smoker", "outcome"]]) == ""
    assert "'code' says the same as the target" in notices(messy().assign(code=lambda frame: frame["outcome"] == "ill"))
    assert "'Lund' and 'lund'" in notices(with_cell("town", "lund")(messy()))
    assert "30 rows repeat" in notices(pd.concat([messy(), messy()[:30]]))


def test_a_regression_gives_the_losses_of_a_plain_fit_in_the_units_asked_for():
    frame = load_diabetes(as_frame=True).frame
    with pytest.warns(UserWarning, match=r"rescale_target=\[152, 77\]"):
        plain = run(gt.Study("plain", gt.data.Table(frame, "target"), LinearRegression(), draws=2))
    scaled = gt.data.Table(frame, "target", rescale_target=(152, 77))
    np.testing.assert_allclose(
        run(gt.Study("scaled", scaled, LinearRegression(), draws=2)).test_loss * 77**2, plain.test_loss, rtol=1e-4
    )
    for rows, loss in zip(np.asarray(plain.arrays["test_rows"]), plain.test_loss, strict=True):
        train, test = frame.drop(index=rows), frame.loc[rows]
        fit = LinearRegression().fit(train.iloc[:, :-1], train["target"])
        assert loss == pytest.approx(np.mean((fit.predict(test.iloc[:, :-1]) - test["target"]) ** 2), rel=1e-4)


def test_text_is_the_tf_idf_of_the_training_rows():
    frame = messy()[["note", "outcome"]]
    frame["note"] += [f" word{row % 90}" for row in range(120)]
    train, _, test = samples(gt.data.Table(frame, "outcome", validation=10))
    expected = TfidfVectorizer().fit(frame["note"][train.source_rows]).transform(frame["note"][test.source_rows])
    assert expected.shape[1] < 96 and not test.examples.inputs[:, expected.shape[1] :].any()
    np.testing.assert_allclose(test.examples.inputs[:, : expected.shape[1]], expected.toarray(), atol=1e-6)
