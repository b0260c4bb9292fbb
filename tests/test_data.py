import random

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_same_runs, blobs, kept_state, mlp, run, study
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import nn

import gemtheory as gt
from gemtheory import seeds
from gemtheory.data import Arrays, Generator

X, Y, X_TEST, Y_TEST = blobs()


def classify(data, outputs=3, **changes):
    return run(study(data=data, model=lambda: mlp(inputs=4, outputs=outputs), **changes))


@pytest.mark.parametrize(
    "relabel",
    [
        lambda y: y[:, None],
        lambda y: y.astype(np.float32),
        lambda y: y + 1,
        lambda y: np.array(["ant", "bee", "cat"])[y],
        lambda y: pd.Series(np.array(["ant", "bee", "cat"])[y], dtype="category"),
        lambda y: pd.DataFrame({"label": y}, dtype="Int64"),
        lambda y: torch.tensor(y, dtype=torch.uint8),
        lambda y: y.tolist(),
    ],
)
def test_labels_as_people_have_them(relabel):
    assert_same_runs(
        classify(Arrays(X, relabel(Y), X_TEST, relabel(Y_TEST), n_train=30)),
        classify(Arrays(X, Y, X_TEST, Y_TEST, n_train=30)),
    )


def test_tensors_frames_and_datasets_read_like_arrays():
    expected = classify(Arrays(X, Y, X_TEST, Y_TEST, n_train=30))
    frame, reordered = pd.DataFrame(X, columns=list("abcd")), pd.DataFrame(X_TEST, columns=list("abcd"))[list("dcba")]
    tensors = [torch.tensor(part) for part in (X, Y, X_TEST, Y_TEST)]
    datasets = [torch.utils.data.TensorDataset(*pair) for pair in (tensors[:2], tensors[2:])]
    for data in (
        Arrays(frame, Y, reordered, Y_TEST, n_train=30),
        Arrays(*tensors, n_train=30),
        gt.data.Datasets(*datasets, n_train=30),
    ):
        assert_same_runs(classify(data), expected)


def test_a_dataset_too_large_to_hold_is_streamed_with_the_same_result(monkeypatch):
    datasets = gt.data.Datasets(list(zip(X, Y, strict=True)), list(zip(X_TEST, Y_TEST, strict=True)), n_train=30)
    expected = classify(datasets)
    monkeypatch.setattr("gemtheory.data.examples.IN_MEMORY_BYTES", 0)
    assert not isinstance(datasets.open().train.inputs, np.ndarray)
    assert_same_runs(classify(datasets), expected)


def with_nan():
    x = X.copy()
    x[7, 1] = np.nan
    return x


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Arrays(X, Y[:-1], X_TEST, Y_TEST), "x_train has 60 rows and y_train has 59"),
        (lambda: Arrays(with_nan(), Y, X_TEST, Y_TEST), "x_train has a missing or infinite value in row 7"),
        (lambda: Arrays(pd.DataFrame({"a": ["x"] * 60}), Y, X_TEST, Y_TEST), "x_train must be an array of numbers"),
        (lambda: Arrays(X, Y, X_TEST[:, :3], Y_TEST), "test examples"),
        (lambda: Arrays(X, Y, X_TEST, Y_TEST, n_train=61), "the 60 examples"),
        (lambda: Arrays(X, Y + 0.5, X_TEST, Y_TEST + 0.5), "not a class label"),
        (lambda: Arrays(X, np.arange(60) % 5, X_TEST, Y_TEST), "3 outputs, but the labels take 5 values"),
        (lambda: Arrays(X, np.eye(3)[Y], X_TEST, np.eye(3)[Y_TEST]), "classes or numbers"),
        (lambda: Arrays(X[:, :3], Y, X_TEST[:, :3], Y_TEST), "does not take the data's inputs"),
        (
            lambda: Generator(lambda n: (np.random.default_rng(0).normal(size=(n, 4)), np.arange(n) % 3), 9),
            "same examples",
        ),
        (
            lambda: Generator(lambda n: (np.random.default_rng().normal(size=(n, 4)), np.arange(n) % 3), 9),
            "not repeatable",
        ),
        (lambda: Generator(lambda n: (X, Y), 9), "asked for 9"),
    ],
)
def test_bad_data_is_refused_before_anything_is_stored(make, message, tmp_path):
    with pytest.raises(gt.InputError, match=message):
        run(study(data=make(), model=lambda: mlp(inputs=4, outputs=3)), tmp_path / "store")
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("column", [False, True])
@pytest.mark.parametrize(
    ("loss", "expected"),
    [(None, lambda error: error**2), (lambda output, y: (output.flatten() - y.flatten()).abs(), abs)],
)
def test_regression_and_the_users_own_loss(column, loss, expected):
    targets = [x.sum(1, keepdims=column) for x in (X, X_TEST)]
    runs = run(
        study(
            data=Arrays(X, targets[0], X_TEST, targets[1]), model=lambda: nn.Linear(4, 1), loss=loss, keep_weights=True
        )
    )
    weights = kept_state(runs, 1)
    errors = X_TEST @ weights["weight"][0].numpy() + weights["bias"].item() - X_TEST.sum(1)
    np.testing.assert_allclose(runs.test_losses[1], expected(errors), rtol=1e-4, atol=1e-5)
    assert runs.to_frame()["test_accuracy"].isna().all()


@pytest.mark.parametrize(
    ("loss", "message"), [(nn.MSELoss(), "reduction='none'"), (lambda out, y: (out - y) ** 2, "broadcasting")]
)
@pytest.mark.filterwarnings("ignore:Using a target size")
def test_a_loss_that_is_not_per_example_is_refused(loss, message):
    with pytest.raises(gt.InputError, match=message):
        run(study(data=Arrays(X, X.sum(1), X_TEST, X_TEST.sum(1)), model=lambda: nn.Linear(4, 1), loss=loss))


def test_one_hot_rows_and_one_logit():
    hard = classify(Arrays(X, Y, X_TEST, Y_TEST))
    soft = classify(Arrays(X, np.eye(3)[Y], X_TEST, np.eye(3)[Y_TEST]), loss="cross_entropy")
    np.testing.assert_allclose(soft.test_losses, hard.test_losses, rtol=1e-4)
    binary = classify(Arrays(X, Y > 0, X_TEST, Y_TEST > 0), outputs=1, loss="binary_cross_entropy")
    np.testing.assert_allclose(binary.columns["test_accuracy"], (binary.test_losses < np.log(2)).mean(1))


def test_token_inputs_stay_integers():
    tokens = np.random.default_rng(0).integers(0, 50, (100, 6))
    data = Arrays(tokens[:60], Y, tokens[60:], Y_TEST)
    runs = run(
        study(
            data=data,
            model=lambda: nn.Sequential(nn.Embedding(50, 2), nn.Flatten(), nn.Linear(12, 3)),
            curve_epochs=(0,),
        )
    )
    assert (runs.train_loss < runs.at(0).train_loss).all()


@given(st.integers(2, 59), st.integers(0, 10**6), st.integers(0, 2**63 - 1))
def test_training_sets_are_drawn_without_replacement(n, draw, root_seed):
    rows = Arrays(X, Y, X_TEST, Y_TEST, n_train=n).open().draw(root_seed, draw).train.rows
    assert len(set(rows.tolist())) == len(rows) == n


def test_the_design_says_what_was_random():
    for options, sampling in [({"n_train": 30}, "pool"), ({}, "fixed"), ({"n_train": 30, "fixed": True}, "fixed")]:
        sampler = Arrays(X, Y, X_TEST, Y_TEST, **options).open()
        same = np.array_equal(sampler.draw(0, 0).train.rows, sampler.draw(0, 1).train.rows)
        assert (sampler.design.sampling, same, sampler.design.shared_test) == (sampling, sampling == "fixed", True)


def test_batch_orders_are_uniform():
    orders = seeds.permutations(seeds.derive(0, np.arange(24_000)), 4)
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24 and stats.chisquare(counts).pvalue > 0.001


def test_orders_share_their_initialisation_and_seeds_their_data():
    runs = run(study(draws=2, seeds=2, orders=2, curve_epochs=(0,)))
    assert len(set(runs.at(0).train_loss)) == 4 and len(set(runs.train_loss)) == 8 and "order" in runs.to_frame()


def global_generators(n):
    x = np.stack([np.random.normal(size=n), torch.randn(n).numpy()], axis=1) + random.random()
    return x, (x[:, 0] > 0).astype(int)


def test_global_generators_give_each_draw_its_own_data_under_any_workers():
    subject = study(data=Generator(global_generators, 30, 20), draws=6)
    with seeds.preserved_globals():
        expected = random.random(), np.random.random(), torch.rand(())
    alone, workers = run(subject, width=2), run(subject, width=2, jobs=2)
    assert (random.random(), np.random.random(), torch.rand(())) == expected
    assert_same_runs(alone, workers)
    sets = [part.examples.digest for draw in range(6) for part in subject.data.open().draw(0, draw)]
    assert len(set(sets)) == 12


@pytest.mark.parametrize(
    ("factor", "long_tail", "head", "step", "ten_classes"),
    [
        (0.01, 10_847, [500, 477, 455, 434], 25_250, 12_406),
        (0.02, 12_608, [500, 480, 462, 444], 25_500, 13_996),
        (0.05, 15_907, [500, 485, 470, 456], 26_250, 17_023),
        (0.1, 19_573, [500, 488, 477, 466], 27_500, 20_431),
    ],
)
def test_imbalanced_subsets_have_the_published_counts(factor, long_tail, head, step, ten_classes):
    def counts(classes, **options):
        labels = np.arange(50_000) % classes
        rows = Arrays(np.zeros(50_000), labels, np.zeros(2), labels[:2], **options).open().draw(0, 0).train.rows
        assert len(set(rows.tolist())) == len(rows)
        return np.bincount(labels[rows])

    tail = counts(100, imbalance="long_tail", imbalance_factor=factor)
    assert (tail.sum(), tail[:4].tolist()) == (long_tail, head)
    assert counts(100, imbalance="step", imbalance_factor=factor).sum() == step
    assert counts(10, imbalance="long_tail", imbalance_factor=factor).sum() == ten_classes
    assert set(counts(100, fraction=factor)) == {round(500 * factor)}
