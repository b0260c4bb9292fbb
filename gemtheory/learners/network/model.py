"""A study's network, checked against its data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gemtheory import models
from gemtheory.data.augmentation import Augmentation
from gemtheory.data.examples import IGNORED_LABEL
from gemtheory.data.loading import InputFormat
from gemtheory.data.nested import is_nested
from gemtheory.data.sampling import Sampler
from gemtheory.digests import rough_digest
from gemtheory.errors import InputError
from gemtheory.learners.network.building import Builder, is_by_name, is_lazy, with_sizes
from gemtheory.learners.network.call_log import CallLog
from gemtheory.learners.network.inspection import Anatomy, check_logits, checked_forward, examine, misfit
from gemtheory.learners.network.population import evaluating, state_of
from gemtheory.learners.problem import Problem, check_loss, seen_targets, trial_inputs, trial_targets
from gemtheory.measuring.task_inference import MODEL_ERRORS, infer_task
from gemtheory.measuring.tasks import Task
from gemtheory.seeds import seed_globals
from gemtheory.sharing import shared
from gemtheory.study.method import Arm
from gemtheory.study.recipe import Recipe
from gemtheory.usercode.descriptions import describe, hashed
from gemtheory.usercode.fingerprints import hooks_of


@dataclass(frozen=True, eq=False)
class Network:
    new_module: Builder
    input_format: InputFormat
    task: Task
    anatomy: Anatomy
    definition: dict[str, Any]  # of the model and the loss
    is_lightning: bool
    repeatable: bool  # whether a seed decides the initial weights
    random_initialisation: bool

    def batch_edges(self, recipe: Recipe, n: int) -> list[int]:
        return recipe.batch_edges(n, fold_lone_example=self.anatomy.has_batch_norm)

    def random_sources(self, recipe: Recipe, sampler: Sampler) -> tuple[str, ...]:
        chosen = recipe.augmentation
        fixed = Augmentation(size=chosen.size, resize=chosen.resize, interpolation=chosen.interpolation)
        sources = {
            "initialisation": self.random_initialisation,
            "batch order": len(self.batch_edges(recipe, sampler.design.n or 0)) > 2,
            "augmentation": replace(chosen, mean=None, std=None) != fixed or sampler.symmetric,
            "dropout or other noise in the model": self.anatomy.random_forward,
        }
        return tuple(name for name, present in sources.items() if present)

    def notices(self) -> tuple[str, ...]:
        if not self.anatomy.random_in_evaluation:
            return ()
        return (
            "The model stays random in evaluation mode, so each loss is that of one random pass, and the gap includes "
            "that noise. If this is not meant, pass training=self.training to its dropout.",
        )

    def warnings(self) -> tuple[str, ...]:
        if self.repeatable:
            return ()
        return (
            "The model's factory gives other weights for the same seed, so objectives are not paired and the study "
            "cannot resume. Draw from the global generators.",
        )


def checked_network(arm: Arm, problem: Problem) -> Network:
    float64, augmentation = arm.recipe.precision == "float64", arm.recipe.augmentation
    return _checked(arm.model, problem.sampler, problem.loss, problem.class_axis, float64, augmentation)


@shared
def _checked(
    factory: Any, sampler: Sampler, loss: Any, class_axis: int | None, float64: bool, augmentation: Augmentation
) -> Network:
    form, targets = InputFormat.of(sampler.images, augmentation, None), seen_targets(sampler)
    as_stored = trial_inputs(sampler, form)[1]
    build = Builder(with_sizes(factory, as_stored, targets, sampler.classes, loss), float64)
    with CallLog():
        module = _seeded(build, 0)
    form = replace(form, dtype=_dtype_of(module), integers=_takes_indices(module, as_stored))
    inputs = trial_inputs(sampler, form)[1]
    if is_lazy(module):
        build = replace(build, lazy_inputs=inputs)
    try:
        module, again, other = (_seeded(build, seed).cpu() for seed in (0, 0, 1))
    except MODEL_ERRORS as error:
        if build.lazy_inputs is None or isinstance(error, InputError):
            raise
        raise misfit(inputs, error) from error
    _check_independent(module, other)
    repeatable, random_weights = not _differing(module, again), _differing(module, other)
    description = _description(build.factory, module, random_weights)

    anatomy = examine(module, inputs)
    if sampler.classes and loss in (None, "cross_entropy") and anatomy.output_shape != (sampler.classes,):
        raise InputError(
            f"the data has {sampler.classes} classes, but the model's output has shape {anatomy.output_shape}; set "
            "model.num_classes"
        )
    assert form.dtype
    task = infer_task(targets, anatomy.output_shape, form.dtype, loss, class_axis)
    check_loss(task, sampler)
    _check_next_token_labels(module, inputs, trial_targets(sampler))
    check_logits(again, inputs, task)
    definition = {"model": description, "loss": describe(task.loss)}
    if task.class_axis == -1:
        definition["class_axis"] = -1
    is_lightning = any(kind.__name__ == "LightningModule" for kind in type(module).__mro__)
    return Network(build, form, task, anatomy, definition, is_lightning, repeatable, bool(random_weights))


def check_recipe(network: Network, recipe: Recipe, sampler: Sampler) -> None:
    """The settings that concern batches, which a user's own loop gets too."""
    task, augmentation = network.task, recipe.augmentation
    if (augmentation.mixup or augmentation.cutmix) and (task.loss != "cross_entropy" or task.labels is None):
        raise InputError("mixup and cutmix need class labels and the cross-entropy loss")
    if network.anatomy.has_batch_norm and recipe.batch_size == 1:
        raise InputError("a model with BatchNorm needs a batch_size of at least 2")
    if recipe.early_stopping and not sampler.validation_size:
        raise InputError("early stopping needs a validation sample; give the data one, as in validation=0.2")


def _check_next_token_labels(module: nn.Module, inputs: Any, targets: np.ndarray) -> None:
    """Hugging Face's language models shift their labels themselves, and here they never see them."""
    tokens = inputs.get("input_ids") if isinstance(inputs, dict) else inputs
    if not (hasattr(module, "generate") and isinstance(tokens, Tensor) and tokens.shape == targets.shape):
        return
    counted = targets != IGNORED_LABEL
    if counted.any() and (tokens.numpy() == targets)[counted].all():
        raise InputError(
            "the labels are the input tokens themselves, and each output is scored against the label at its own "
            "position, so the model would only learn to copy; give tokens[:, :-1] as inputs and tokens[:, 1:] as labels"
        )


def _seeded(build: Builder, seed: int) -> nn.Module:
    seed_globals(seed)
    return build()


def _dtype_of(module: nn.Module) -> torch.dtype:
    dtypes = [parameter.dtype.to_real() for parameter in module.parameters() if parameter.requires_grad]
    if not dtypes:
        raise InputError("the model has no parameters to train")
    if dtypes[0] not in (torch.float32, torch.float64):
        raise InputError(
            f"the model's weights are {dtypes[0]}; keep them in float32 and set recipe.precision='bfloat16'"
        )
    return dtypes[0]


@torch.no_grad()
def _takes_indices(module: nn.Module, inputs: Any) -> bool:
    """Integers become real numbers, unless the model embeds them or fails on those."""
    if is_nested(inputs) or inputs.is_floating_point() or inputs.dtype == torch.bool:
        return False
    embeds = any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in module.modules())
    for as_indices in (embeds, not embeds):
        try:
            with evaluating(module):
                checked_forward(module, inputs.long() if as_indices else inputs.to(_dtype_of(module)))
        except InputError:
            continue
        return as_indices
    return embeds


def _check_independent(first: nn.Module, second: nn.Module) -> None:
    changing = [
        {
            t.data_ptr()
            for name, t in state_of(module).items()
            if t.numel() and (t.requires_grad or _is_live(module, name))
        }
        for module in (first, second)
    ]
    if first is second or changing[0] & changing[1]:
        raise InputError(
            "the model's factory returns the same module, or the same weights, each time, so each run would continue "
            "the last; build a new one inside it, as in `lambda: MyNet()`, or return a copy.deepcopy"
        )


def _is_live(module: nn.Module, name: str) -> bool:
    """Whether it names a running statistic that training moves."""
    return "running_" in name and module.get_submodule(name.rpartition(".")[0]).training


def _differing(first: nn.Module, second: nn.Module) -> list[Tensor]:
    """The tensors of `first` that `second` does not have too."""
    theirs = state_of(second)

    def is_equal(name: str, ours: Tensor) -> bool:
        alike = name in theirs and (ours.shape, ours.dtype) == (theirs[name].shape, theirs[name].dtype)
        return alike and torch.allclose(ours.to_dense(), theirs[name].to_dense(), 0, 0, equal_nan=True)

    return [value for name, value in state_of(first).items() if not is_equal(name, value)]


def _description(factory: Any, module: nn.Module, random_weights: list[Tensor]) -> Any:
    """The factory's code, and what it made: that shows loaded weights, and the classes and hooks in use."""
    if is_by_name(factory) and models.is_built_in(factory.keywords["name"]):
        return describe(factory.keywords | {"dtype": str(_dtype_of(module))})
    rough = {
        id(tensor): [
            rough_digest(tensor.detach().to_dense().real.double().numpy()),
            str(tensor.dtype),
            tensor.requires_grad,
        ]
        for tensor in random_weights
    }
    hooks = [hooks_of(tensor) for tensor in random_weights]
    stand_ins = {address: str(summary) for address, summary in rough.items()}
    return [describe(factory), hashed(module, stand_ins), describe(hooks) if any(hooks) else None]
