"""What every kind of learner must do, and each against an answer found without it."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_plain_loop, assert_same_runs, blobs, dropout_mlp, mlp, plain_loop, run, study
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.svm import SVC
from torch import nn

import gemtheory as gt

EXACT = gt.Recipe(lr=0.02, epochs=3, batch_size=16, precision="float64")


def adam_loop(model, run):
    optimizer = torch.optim.Adam(model.parameters(), lr=run.recipe.lr)
    for batches in run.epochs():
        for inputs, targets in batches:
            optimizer.zero_grad()
            F.cross_entropy(model(inputs), targets).backward()
            optimizer.step()


LEARNERS = {
    "our loop": gt.GEM(),
    "own loop": gt.Method(fit=adam_loop),
    "estimator": gt.Method(model=RandomForestClassifier(5, min_samples_leaf=8)),
}


def log_probabilities(model, inputs):
    if isinstance(model, nn.Module):
        return model(inputs).detach().log_softmax(1).numpy()
    return np.log(model.predict_proba(inputs.numpy()).clip(min=np.finfo(float).eps))


@pytest.mark.parametrize("kind", LEARNERS)
def test_a_learner_is_seeded_stored_resumed_and_measured_like_any_other(kind, trained):
    one = study(objectives={"arm": LEARNERS[kind]}, draws=3, seeds=2, keep_weights=True, metrics=["zero_one"])
    run(replace(one, draws=2), "store")
    trained.clear()
    runs = run(one, "store")
    assert sorted(trained) == [(2, 0, 0), (2, 1, 0)]
    assert len(set(runs.test_loss)) == 6
    assert_same_runs(gt.load("store"), runs)

    errors = runs.scored_by("zero_one")
    for row, model in enumerate(gt.networks(one, "store", "arm")):
        train, test, _ = gt.examples(one, int(runs.columns["draw"][row]))
        for sample, losses, error in (
            (train, runs.train_loss, errors.train_loss),
            (test, runs.test_loss, errors.test_loss),
        ):
            scores = log_probabilities(model, sample.inputs)
            assert losses[row] == pytest.approx(-scores[np.arange(len(sample)), sample.labels].mean(), rel=1e-4)
            assert error[row] == pytest.approx(np.mean(scores.argmax(1) != sample.labels))


def test_workers_give_what_one_process_does_for_every_learner():
    one = study(objectives=LEARNERS)
    np.testing.assert_allclose(run(one, jobs=2, width=2).test_losses, run(one).test_losses, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("changes", [{}, {"early_stopping": 1, "epochs": 8, "lr": 0.3}], ids=["plain", "stopping"])
def test_a_hand_written_adam_loop_is_erm_with_its_curves(changes):
    arms = {"erm": gt.ERM(), "own": gt.Method(fit=adam_loop)}
    data = gt.data.Spirals(40, 30, validation=20)
    runs = run(study(data=data, objectives=arms, recipe=replace(EXACT, **changes), curve_every=1))
    for name in ("test_losses", "curve_scores"):
        np.testing.assert_allclose(runs["own"].arrays[name], runs["erm"].arrays[name], rtol=1e-6)
    assert len(set(np.asarray(runs["own"].arrays["curve_scores"])[0, :, 0])) > 1


def test_measuring_curves_does_not_disturb_a_loop_with_dropout():
    one = study(model=dropout_mlp, objectives={"own": gt.Method(fit=adam_loop)})
    assert_same_runs(run(replace(one, curve_every=1)), run(one))


def test_the_module_that_a_loop_returns_is_the_one_measured():
    def untrained_copy(model, run):
        start = copy.deepcopy(model)
        adam_loop(model, run)
        return start

    runs = run(study(objectives={"copy": gt.Method(fit=untrained_copy), "idle": gt.Method(epochs=0)}))
    np.testing.assert_allclose(runs["copy"].test_losses, runs["idle"].test_losses, rtol=1e-5)


@pytest.mark.parametrize(
    "optimizer",
    [torch.optim.RMSprop, partial(torch.optim.Adam, amsgrad=True), torch.optim.NAdam, torch.optim.Adafactor],
    ids=["RMSprop", "amsgrad", "NAdam", "Adafactor"],
)
def test_any_torch_optimizer_trains_as_in_a_plain_loop(optimizer):
    one = study(objectives={"arm": gt.Method(optimizer=optimizer)}, recipe=EXACT, keep_weights=True, draws=3)
    assert_matches_plain_loop(one, run(one), make_optimizer=lambda model: optimizer(model.parameters(), lr=0.02))


def test_an_arm_changes_only_its_own_recipe_and_model():
    arms = {"erm": gt.ERM(), "decay": gt.Method(weight_decay=0.1), "wide": gt.Method(model=lambda: mlp(20))}
    one = study(objectives=arms, recipe=EXACT, keep_weights=True, draws=2)
    runs = run(one)
    for name, decay, model in (("erm", 0, mlp), ("decay", 0.1, mlp), ("wide", 0, lambda: mlp(20))):
        adam = partial(torch.optim.Adam, lr=0.02, weight_decay=decay)
        assert_matches_plain_loop(
            replace(one, model=model), runs[name], make_optimizer=lambda m, adam=adam: adam(m.parameters())
        )


def test_early_stopping_ends_with_the_weights_of_the_best_epoch():
    data, recipe = gt.data.Spirals(30, 30, noise=0.3, validation=20), replace(EXACT, lr=0.1, epochs=12)
    one = study(data=data, recipe=replace(recipe, early_stopping=2))
    runs = run(one)
    assert len(set(runs.columns["best_epoch"])) > 1
    for draw in range(4):
        validation, history = gt.examples(one, draw).validation, []
        while len(history) < 12 and (not history or len(history) - 1 - np.argmin([loss for loss, _ in history]) < 2):
            shorter = replace(one, recipe=replace(recipe, epochs=len(history) + 1))
            model, _, test = plain_loop(shorter, draw, lambda model: torch.optim.Adam(model.parameters(), lr=0.1))
            losses = [F.cross_entropy(model(x), y).item() for x, y in ((validation.inputs, validation.targets), test)]
            history.append(losses)
        best = int(np.argmin([loss for loss, _ in history]))
        assert (runs.columns["best_epoch"][draw], runs.columns["epochs"][draw]) == (best + 1, len(history))
        assert [runs.columns["validation_loss"][draw], runs.test_loss[draw]] == pytest.approx(history[best], rel=1e-8)


def test_linear_regression_is_the_least_squares_oracle():
    n, features, noise = 30, 5, 1.0

    def sample(size, rng):
        x = rng.normal(size=(size, features))
        return x, x.sum(axis=1) + noise * rng.normal(size=size)

    one = gt.Study("ols", gt.data.Generator(sample, n, 200), LinearRegression(fit_intercept=False), draws=600)
    runs = run(one)
    train, test, _ = gt.examples(one, 7)
    weights = np.linalg.lstsq(train.inputs.numpy(), train.labels)[0]
    np.testing.assert_allclose(runs.test_losses[7], (test.inputs.numpy() @ weights - test.labels) ** 2, atol=1e-9)
    found, exact = (
        gt.estimate(runs, "gamma"),
        gt.oracles.LeastSquares(n=n, m=200, p=features, sigma=noise).exact().gamma,
    )
    assert found.low < exact < found.high < 1.5 * exact


def test_a_classifiers_loss_is_scikit_learns_log_loss_with_any_labels():
    x, y, u, v = blobs()
    names = np.array(["cat", "ant", "bee"])
    runs = run(gt.Study("text", gt.data.Arrays(x, names[y], u, names[v]), LogisticRegression(), draws=1))
    fitted = LogisticRegression().fit(x, names[y])
    assert runs.test_loss[0] == pytest.approx(log_loss(names[v], fitted.predict_proba(u)), rel=1e-6)
    assert runs.columns["test_accuracy"][0] == pytest.approx(fitted.score(u, names[v]))


def test_a_lightning_trainer_gives_what_its_plain_loop_does():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = mlp()

        def forward(self, x):
            return self.net(x)

        def training_step(self, batch):
            return F.cross_entropy(self(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.02)

    def fit(model, run):
        quiet = {
            "logger": False,
            "enable_checkpointing": False,
            "enable_progress_bar": False,
            "enable_model_summary": False,
        }
        lightning.Trainer(max_epochs=3, accelerator="cpu", **quiet).fit(
            model, torch.utils.data.DataLoader(run.train, 40)
        )

    runs = run(
        study(objectives={"erm": gt.Method(batch_size=40), "trainer": gt.Method(model=Module, fit=fit)}, draws=2)
    )
    np.testing.assert_allclose(runs["trainer"].test_losses, runs["erm"].test_losses, rtol=1e-4)
    with pytest.raises(gt.InputError, match=r"training_step.*gt.Method\(fit="):
        run(study(model=Module))


def test_a_hugging_face_classifier_gets_its_attention_mask():
    from transformers import BertConfig, BertForSequenceClassification

    rng = np.random.default_rng(0)
    ids, mask = rng.integers(20, size=(48, 6)), (np.arange(6) < rng.integers(2, 7, size=(48, 1))).astype(int)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}

    def losses(ids):
        train, test = ({"input_ids": ids[part], "attention_mask": mask[part]} for part in (slice(32), slice(32, None)))
        data = gt.data.Arrays(train, mask[:32, 3], test, mask[32:, 3], n_train=24)
        model = lambda: BertForSequenceClassification(BertConfig(vocab_size=20, **sizes))  # noqa: E731
        return np.asarray(run(study(data=data, model=model, draws=2)).test_losses)

    expected = losses(ids)
    np.testing.assert_allclose(losses(np.where(mask, ids, 19 - ids)), expected, rtol=1e-4)
    assert not np.allclose(losses(np.where(mask, 19 - ids, ids)), expected, rtol=1e-4)


def test_a_language_model_is_not_taught_to_copy_its_input():
    class Bigram(nn.Embedding):
        generate = None

    tokens = np.random.default_rng(0).integers(9, size=(30, 6))
    with pytest.raises(gt.InputError, match="only learn to copy"):
        run(study(data=gt.data.Arrays(tokens[:20], tokens[:20], tokens[20:], tokens[20:]), model=lambda: Bigram(9, 9)))


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        (lambda: gt.Method(fit=lambda model: None), r"fit\(model, run\)"),
        (lambda: gt.Method(gt.GEM(), fit=adam_loop), "not both"),
        (lambda: gt.Method(learning_rate=1), "unknown setting"),
        (lambda: gt.Method(optimizer=nn.Linear), "torch.optim class"),
        (lambda: gt.Method(gt.GEM(), model=LogisticRegression()), "fits itself"),
        (lambda: gt.Method(model=SVC()), "CalibratedClassifierCV"),
        (lambda: gt.Method(model=LogisticRegression(C=-1)), "'C' parameter"),
        (lambda: gt.Method(early_stopping=3), "needs a validation sample"),
        (lambda: gt.Method(model=lambda: {}["width"]), "factory.*KeyError"),
        (LogisticRegression, r"gt.Method\(model=estimator\)"),
    ],
)
def test_an_unusable_arm_is_refused_before_any_arm_trains(arm, message, trained):
    with pytest.raises(gt.InputError, match=message):
        run(study(objectives={"erm": gt.ERM(), "arm": arm()}))
    assert not trained
