"""The columns and arrays that are stored for a group of runs. docs/store.md lists them."""

from functools import cache

import numpy as np

from gemtheory.data.loading import Loader
from gemtheory.data.run_group import RunGroup
from gemtheory.measuring.bundles import bundled_test_set
from gemtheory.measuring.measures import Measures
from gemtheory.measuring.metrics import HeldOut, scorers_of
from gemtheory.measuring.scoring import Predictor, Scored, Scoring
from gemtheory.measuring.tasks import Task
from gemtheory.runs import SCORES, TRAIN_LOSSES_KEPT, mean_and_spread
from gemtheory.runs.probe_grid import POINTS_DRAWN, grid_of
from gemtheory.seeds import derive

Arrays = dict[str, np.ndarray]
SMALL_OUTPUTS = 1 << 15  # a run's test outputs are kept without being asked for, if there are no more values than this
MAX_CLASSES_REPORTED = 10_000


def keeps_outputs(measures: Measures, task: Task, test_size: int) -> bool:
    return measures.keep_outputs or test_size * int(np.prod(task.output_shape)) <= SMALL_OUTPUTS


class Measurer:
    def __init__(self, predictor: Predictor, task: Task, runs: RunGroup, measures: Measures) -> None:
        self.task, self.runs, self.measures = task.on(runs.device), runs, measures
        self.scoring = Scoring(predictor, self.task, runs)
        self.curve: dict[int, Arrays] = {}
        self.saw_epochs = False

    def after_epochs(self, count: int) -> None:
        """Measure the curve, if it has a point here. Its last point is taken from the final models."""
        self.saw_epochs = True
        if count in self.measures.curve_epochs[:-1]:
            self.curve[count] = self._summary(self.scoring.score(self.runs.train), self.scoring.score(self.runs.test))

    def validation_losses(self) -> np.ndarray:
        """Each run's mean loss on its validation sample."""
        assert self.runs.validation
        return mean_and_spread(self.scoring.score(self.runs.validation).losses)[:, 0]

    def final(self) -> tuple[Arrays, Arrays]:
        """Columns [R] and arrays [R, …], once training has ended."""
        scoring, runs, measures = self.scoring, self.runs, self.measures
        held_out = cache(self._held_out)
        scorers = [scorers_of(metric, self.task, held_out) for metric in measures.metrics]
        train = scoring.score(runs.train, [pair.train for pair in scorers])
        for index, pair in enumerate(scorers):
            if pair.augments_train:
                train.others[index] = scoring.score(runs.train, [pair.train], augmented=True).others[0]
        keep_outputs = keeps_outputs(measures, self.task, runs.test.rows.shape[1])
        test = scoring.score(runs.test, [pair.test for pair in scorers], keep_outputs=keep_outputs)
        columns, arrays = self._columns(train, test), self._of_each_example(train, test)
        if measures.curve_epochs:
            arrays |= self._curves(self._summary(train, test))
        if measures.shifts:
            arrays |= self.under_shifts(train)
        if measures.metrics:
            pairs = zip(train.others, test.others, strict=True)
            scores = [_score_table(train._replace(losses=a), test._replace(losses=b)) for a, b in pairs]
            arrays |= {"metric_scores": np.stack(scores, axis=1), "metric_test_losses": test.others.swapaxes(0, 1)}
        if measures.probes is not None:
            arrays["probe_outputs"] = scoring.outputs_on(measures.probes).cpu().numpy()
        if grid_of(measures.probes) and runs.train.examples.in_memory and "test_labels" in arrays:
            arrays["train_points"] = runs.train.examples.inputs[runs.train.rows[:, :POINTS_DRAWN]]
            arrays["train_point_labels"] = _narrowed(np.asarray(self._classes(runs.train))[:, :POINTS_DRAWN])
        return columns, arrays

    def under_shifts(self, train: Scored) -> Arrays:
        tests = [self.scoring.score(self.runs.test, shift=shift) for shift in self.measures.shifts]
        return _stacked("shift", [self._summary(train, test) for test in tests])

    def snapshot(self) -> Arrays:
        return {f"curve.{epoch}.{name}": value for epoch, point in self.curve.items() for name, value in point.items()}

    def restore(self, saved: Arrays) -> None:
        for label in (label for label in saved if label.startswith("curve.")):
            _, epoch, name = label.split(".")
            self.curve.setdefault(int(epoch), {})[name] = saved[label]
        self.saw_epochs = True

    def _columns(self, train: Scored, test: Scored) -> Arrays:
        columns = dict(zip(SCORES, _score_table(train, test).T, strict=True))
        if self.runs.validation:
            validation = self.scoring.score(self.runs.validation)
            columns["validation_loss"] = mean_and_spread(validation.losses)[:, 0]
            columns["validation_accuracy"] = validation.correct.mean(axis=1, dtype=float)
        if self.runs.sampler.symmetric:
            with np.errstate(all="ignore"):  # diverged runs
                change = train.losses.astype(float) - self.scoring.score(self.runs.train, mirrored=True).losses
                columns["train_variance_floor"] = (change**2).sum(axis=1) / (2 * change.shape[1]) ** 2
        if self.task.has_accuracy:
            return columns
        return {name: column for name, column in columns.items() if not name.endswith("accuracy")}

    def _of_each_example(self, train: Scored, test: Scored) -> Arrays:
        task, loader = self.task, self.runs.test
        arrays = {"test_losses": test.losses, "train_losses": train.losses[:, :TRAIN_LOSSES_KEPT]}
        if task.has_accuracy:
            arrays["test_correct"] = test.correct if task.has_positions or task.is_binary else test.correct > 0
        if loader.examples.groups is not None:
            arrays["test_groups"] = _narrowed(loader.examples.groups[loader.rows])
        if loader.samples[0].source_rows is not None:
            arrays["test_rows"] = _narrowed(np.stack([np.asarray(sample.source_rows) for sample in loader.samples]))
        if (labels := self._classes(loader)) is not None and task.class_count <= MAX_CLASSES_REPORTED:
            arrays["test_labels"] = _narrowed(labels)
            arrays |= self._by_class(train.losses)
        if test.outputs.numel():
            arrays["test_outputs"] = test.outputs.cpu().numpy().reshape(*loader.rows.shape, -1)
            if not task.has_accuracy:
                arrays["test_targets"] = loader.encoded_targets[loader.rows].reshape(*loader.rows.shape, -1)
        return arrays

    def _classes(self, loader: Loader) -> np.ndarray | None:
        indices = self.task.class_indices(loader.encoded_targets)
        return None if indices is None else indices[loader.rows]

    def _by_class(self, train_losses: np.ndarray) -> Arrays:
        shape = len(self.runs), self.task.class_count
        cells = (np.asarray(self._classes(self.runs.train)) + shape[1] * np.arange(shape[0])[:, None]).ravel()
        counts = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
        with np.errstate(all="ignore"):  # a class that D lacks has no mean
            means = np.bincount(cells, train_losses.ravel(), counts.size).reshape(shape) / counts
        return {"class_train_losses": means, "class_train_counts": counts.astype(np.int32)}

    def _held_out(self) -> HeldOut:
        loader = self.runs.validation or self.runs.test
        outputs, targets = self.scoring.score(loader, keep_outputs=True).outputs, self.scoring.targets(loader)
        if loader is self.runs.validation:
            return HeldOut(outputs, targets, None)
        test = self.runs.test
        units = np.broadcast_to(np.arange(test.rows.shape[1]), test.rows.shape)
        if test.examples.groups is not None:
            units = np.stack([np.unique(row, return_inverse=True)[1] for row in test.examples.groups[test.rows]])
        # Examples, or groups, are dealt in turn, in a fixed random order: a test set may be sorted by class.
        halves = np.stack([derive(0, np.arange(row.max() + 1)).argsort()[row] % 2 for row in units])
        return HeldOut(outputs, targets, test.to_device(halves))

    def _summary(self, train: Scored, test: Scored) -> Arrays:
        """What curves and shifts keep of a measurement."""
        summary, loader = {"scores": _score_table(train, test)}, self.runs.test
        if not self.runs.sampler.design.shared_test:
            return summary
        groups = None if loader.examples.groups is None else loader.examples.groups[loader.rows[0]]
        return summary | bundled_test_set(test.losses, test.correct, groups)

    def _curves(self, final: Arrays) -> Arrays:
        """Runs that stopped early keep their final scores. A learner without epochs is measured only at the end."""
        epochs = self.measures.curve_epochs
        if self.saw_epochs or len(epochs) == 1:
            return _stacked("curve", [self.curve.get(epoch, final) for epoch in epochs])
        blank = {name: np.full_like(value, np.nan) for name, value in final.items()}
        measured = np.tile(np.array(epochs) == epochs[-1], (len(self.runs), 1))
        return _stacked("curve", [*[blank] * (len(epochs) - 1), final]) | {"curve_measured": measured}


def _score_table(train: Scored, test: Scored) -> np.ndarray:
    """[R, SCORES]."""
    named = {}
    for name, scored in (("train", train), ("test", test)):
        named[f"{name}_loss"], named[f"{name}_loss_spread"] = mean_and_spread(scored.losses).T
        named[f"{name}_accuracy"] = scored.correct.mean(axis=1, dtype=float)
    return np.stack([named[name] for name in SCORES], axis=1)


def _stacked(kind: str, summaries: list[Arrays]) -> Arrays:
    """Arrays [R, epochs or shifts, …]."""
    return {f"{kind}_{name}": np.stack([one[name] for one in summaries], axis=1) for name in summaries[0]}


def _narrowed(indices: np.ndarray) -> np.ndarray:
    return indices.astype(np.int16 if indices.max() < 2**15 else np.int64)
