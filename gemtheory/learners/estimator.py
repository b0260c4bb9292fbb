"""A scikit-learn estimator as a learner."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gemtheory.data.augmentation import Augmentation
from gemtheory.data.loading import InputFormat
from gemtheory.data.nested import is_nested
from gemtheory.data.run_group import RunGroup
from gemtheory.errors import InputError, first_line
from gemtheory.learners.network.building import estimator_from
from gemtheory.learners.problem import Problem, check_loss, seen_targets, trial_inputs
from gemtheory.learners.protocol import Arrays, Fit, Learner, Needs, Watcher
from gemtheory.measuring.task_inference import distinct_labels, infer_task
from gemtheory.measuring.tasks import BINARY_LOSSES, Task
from gemtheory.seeds import Keys, seed_globals
from gemtheory.study.method import Arm
from gemtheory.study.objectives import ERM
from gemtheory.usercode.descriptions import describe

SMALLEST_PROBABILITY = float(np.finfo(np.float64).eps)  # as in scikit-learn's log_loss
MEASURED_VALUES = 1 << 24  # of the inputs that are predicted at once
GROUPED_VALUES, LARGEST_GROUP = 100_000, 32  # runs on small data are handed out several at a time
LEAST_GROUPS = 32  # so that the first, which is timed alone, is short, and workers finish together


@dataclass(frozen=True, eq=False, kw_only=True)
class EstimatorLearner(Learner):
    estimator: Any
    features: int
    task: Task
    input_format: InputFormat
    needs: Needs
    definition: dict[str, Any]
    random: tuple[str, ...] = ()

    def start(self, runs: RunGroup) -> Fit:
        return EstimatorFit(self, runs)

    def fallback(self, error: Exception) -> Learner | None:
        """One draw that cannot be fitted should not take the others of its group with it."""
        return replace(self, needs=replace(self.needs, together=False)) if self.needs.together else None


def estimator_learner(arm: Arm, problem: Problem) -> Learner | None:
    estimator = estimator_from(arm.model)
    if estimator is None:
        return None
    method, name = arm.method, type(estimator).__name__
    if method.objective != ERM() or method.fit is not None or method.settings:
        raise InputError(
            f"{name} fits itself, so it takes no objective, fit or recipe settings; set its own parameters instead, "
            "and give each network's arm its model with gt.Method(objective, model=…)"
        )
    if problem.ranks > 1:
        raise InputError(f"{name} cannot be spread over the processes of torchrun; run it without")
    # It is fitted on images as they are measured, and so without the recipe's random augmentation.
    images = arm.recipe.augmentation
    measuring = {setting: getattr(images, setting) for setting in ("size", "resize", "interpolation", "mean", "std")}
    form = InputFormat.of(problem.sampler.images, Augmentation(**measuring), None)
    inputs = trial_inputs(problem.sampler, form)[1]
    if is_nested(inputs):
        raise InputError(f"{name} takes one array of features, not a dict or tuple of arrays")
    template = _checked_copy(estimator)
    task, features = _task(template, problem), inputs[0].numel()
    check_loss(task, problem.sampler)
    group = GROUPED_VALUES // (features * (problem.sampler.design.n or 1))
    group = problem.width or max(min(group, LARGEST_GROUP, problem.runs // LEAST_GROUPS), 1)
    definition = {"model": describe(template), "loss": describe(task.loss), "inputs": describe(form.augmentation)}
    if problem.sampler.columns is not None:  # a pipeline may pick its columns by name
        definition["columns"] = describe([str(column) for column in problem.sampler.columns])
    return EstimatorLearner(
        estimator=template,
        features=features,
        task=task,
        input_format=form,
        needs=Needs(f"by {name}", group, together=True, multithreaded=True, cpu_only=True),
        definition=definition,
        random=("the estimator's random_state",) if _seeds_of(template) else (),
    )


class EstimatorFit(Fit):
    def __init__(self, learner: EstimatorLearner, runs: RunGroup) -> None:
        self.learner, self.runs, self.task = learner, runs, learner.task
        self.measuring_batch = max(MEASURED_VALUES // (learner.features * len(runs)), 1)
        self.fitted: list[Any] = []

    def train(self, watcher: Watcher) -> None:
        for index in range(len(self.runs)):
            watcher.progress(index / len(self.runs))
            self.fitted.append(self._fitted(index))

    def load(self, weights: Arrays) -> Any:
        """A store holds no pickles, so the estimators are fitted again from the same seeds."""
        self.fitted = [self._fitted(index) for index in range(len(self.runs))]
        return self.fitted[0]

    def predict(self, inputs: Tensor, keys: Keys) -> Tensor:
        outputs = []
        for index, estimator in enumerate(self.fitted):
            seed_globals(keys.host[index])
            features = self._features(inputs[index % len(inputs)])
            outputs.append(self._logits(estimator, features) if self.task.has_accuracy else estimator.predict(features))
        return torch.tensor(np.array(outputs, float)).reshape(len(outputs), -1, *self.task.output_shape)

    def _fitted(self, index: int) -> Any:
        from sklearn.base import clone

        loader, seed = self.runs.train, self.runs.seeds()[index]
        estimator = clone(self.learner.estimator)
        estimator.set_params(**dict.fromkeys(_seeds_of(estimator), seed))
        rows = loader.rows[index]
        features, targets = self._features(loader.measured_inputs(rows[None])[0]), loader.examples.targets[rows]
        seed_globals(seed)
        estimator.fit(features, targets.reshape(-1) if targets[0].size == 1 else targets.reshape(len(rows), -1))
        return estimator

    def _features(self, inputs: Tensor) -> Any:
        features, columns = inputs.flatten(1).numpy(), self.runs.sampler.columns
        if columns is None:
            return features
        import pandas as pd

        return pd.DataFrame(features, columns=columns)

    def _logits(self, estimator: Any, features: Any) -> np.ndarray:
        """Log-probabilities. A class that the training set happened to lack has a probability of zero."""
        assert self.task.labels is not None
        probabilities = np.zeros((len(features), len(self.task.labels)))
        probabilities[:, np.searchsorted(self.task.labels, estimator.classes_)] = estimator.predict_proba(features)
        if not probabilities.all():
            warnings.warn(
                f"{type(estimator).__name__} gives some classes no probability at all. As in scikit-learn's log_loss, "
                f"that counts as {SMALLEST_PROBABILITY:.1e}: a loss of 36 where the class is the true one.",
                stacklevel=1,
            )
        logits = np.log(probabilities.clip(min=SMALLEST_PROBABILITY))
        if not self.task.is_binary:
            return logits
        return logits[:, 1] - logits[:, 0] if self.task.takes_logits else probabilities[:, 1]


def _seeds_of(estimator: Any) -> list[str]:
    return [name for name in estimator.get_params() if name.rpartition("__")[2] == "random_state"]


def _checked_copy(estimator: Any) -> Any:
    """Unfitted, and without the seeds that each run replaces."""
    from sklearn.base import clone

    try:
        template = clone(estimator)
        template.set_params(**dict.fromkeys(_seeds_of(template)))
        for part in (template, *template.get_params().values()):
            if hasattr(part, "_parameter_constraints") and not isinstance(part, type):
                part._validate_params()  # otherwise a wrong setting is found only when each run is fitted
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{type(estimator).__name__} cannot be used: {first_line(error)}") from None
    return template


def _task(estimator: Any, problem: Problem) -> Task:
    from sklearn.base import is_classifier

    name, loss, targets = type(estimator).__name__, problem.loss, seen_targets(problem.sampler)
    if not hasattr(estimator, "predict"):
        raise InputError(f"{name} does not predict; end a Pipeline with a classifier or a regressor")
    if not (
        hasattr(estimator, "predict_proba") or (hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator))
    ):
        if targets.dtype.kind in "US" or loss in ("cross_entropy", "binary_cross_entropy"):
            raise InputError(f"{name} is a regressor, but this study's targets are classes")
        return infer_task(targets, targets.shape[1:] or (1,), torch.float64, loss or "mse")
    if not hasattr(estimator, "predict_proba"):
        raise InputError(f"{name} gives no probabilities, so it has no loss; wrap it in CalibratedClassifierCV")
    labels = np.arange(len(names)) if (names := problem.sampler.class_names) else distinct_labels(targets)
    is_fractional = labels.dtype.kind == "f" and (labels != np.rint(labels)).any()
    if targets[0].size != 1 or is_fractional or loss == "mse":
        raise InputError(f"{name} is a classifier, and needs one class label for each example and a cross-entropy loss")
    if loss == "binary_cross_entropy" or type(loss) in BINARY_LOSSES:
        if len(labels) != 2:
            raise InputError(f"binary cross-entropy needs two classes, but the targets take {len(labels)} values")
        return Task(loss, (1,), torch.float64, labels).ignoring(targets)
    return Task(loss or "cross_entropy", (len(labels),), torch.float64, labels).ignoring(targets)
