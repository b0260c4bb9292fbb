"""Everything that is checked and decided before the first network trains."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gemtheory.data.examples import Examples, as_array
from gemtheory.data.sampling import Draw, Sample, Sampler
from gemtheory.data.transforms import measuring_transform
from gemtheory.digests import digest
from gemtheory.errors import InputError, first_line
from gemtheory.harness import inspection
from gemtheory.harness.execution import choose_execution, stack_width
from gemtheory.harness.identity import describe, is_users
from gemtheory.harness.inspection import CPU, Anatomy
from gemtheory.harness.recording import Recording
from gemtheory.objectives import ERM, Batch, Objective
from gemtheory.recipe import Augmentation
from gemtheory.runs import Design
from gemtheory.seeds import seed_globals
from gemtheory.store.layout import Manifest
from gemtheory.study import Study
from gemtheory.tasks import Task, infer_task
from gemtheory.training.feed import Feed
from gemtheory.training.job import Job
from gemtheory.training.ranks import ALONE
from gemtheory.training.reader import Reader, shifted

PROBE_EXAMPLES = 5
PROBE_DRAWS = 4  # of a generator, to see every class
OVERLAP_CHECK_BYTES = 1 << 30


@dataclass(frozen=True, eq=False)
class Prepared:
    study: Study
    jobs: dict[str, Job]
    anatomy: Anatomy
    manifest: Manifest
    warnings: list[str]
    training: str  # how the networks train, in words


def prepare(study: Study, sampler: Sampler, device: torch.device, width: int | None = None, ranks: int = 1) -> Prepared:
    """Runs the user's code, so the caller guards the global generators."""
    draws = [sampler.draw(0, draw) for draw in range(PROBE_DRAWS if sampler.design.sampling == "fresh" else 1)]
    module, recording, others = inspection.build_recorded(study.model)
    if study.recipe.precision == "float64":
        module, others = module.double(), [other.double() for other in others]
    job = _job_for_probing(study, sampler, module, draws[0])
    raw, inputs = _probe_inputs(job, draws[0].train)
    anatomy = inspection.examine(module.to(CPU), recording, others, inputs)

    job = replace(
        job, task=_task(study, sampler, draws, anatomy, job.task.dtype), has_batch_norm=anatomy.has_batch_norm
    )
    if anatomy.has_batch_norm and ranks > job.recipe.micro_batches:  # BatchNorm sees each rank's part of a batch
        job = replace(job, recipe=replace(job.recipe, micro_batches=ranks))
    _check_recipe(job)
    targets = job.task.encode(draws[0].train.examples.targets[_probe_rows(draws[0].train)])
    definition = {
        "data": describe(sampler.identity()),
        "model": anatomy.digest,
        "loss": _checked_loss(job.task, targets),
        "recipe": describe(job.recipe),
        "root_seed": study.root_seed,
        "curve_epochs": list(job.curve_epochs),
        "test_shifts": [[name, _checked_shift(shift, raw)] for name, shift in study.test_shifts.items()],
        "probes": describe(job.probes),
        "keep_weights": study.keep_weights,
    }
    objectives = {
        name: _checked_objective(replace(job, objective=o), name, draws[0], raw, targets)
        for name, o in study.objectives.items()
    }

    width = width or stack_width(study, job, anatomy, device)
    obstacle = "it is spread over ranks" if ranks > 1 else "one network is large enough to keep the device busy"
    notices = []
    if ranks == 1 and width is not None:
        found = (
            inspection.why_not_stacked(replace(job, objective=o), anatomy, inputs) for o in _distinct_models(study)
        )
        obstacle = next(filter(None, found), "")
        notices += [f"The networks trained singly, as the model cannot be stacked: {obstacle}."] * bool(obstacle)
    execution = choose_execution(study, job, anatomy, device, None if obstacle else width)
    if obstacle and anatomy.convolutional:
        execution = replace(execution, channels_last=inspection.takes_channels_last(job, inputs))
    jobs = {
        name: replace(job, objective=objective, execution=execution, key=digest(definition, objectives[name]))
        for name, objective in study.objectives.items()
    }

    warnings = [*sampler.design.notices, *_warnings(anatomy, draws[0])]
    design = _design(study, job, anatomy, (*warnings, *notices))
    manifest = {"name": study.name, "draws": study.draws, "seeds": study.seeds, "orders": study.orders}
    manifest["objectives"] = {name: {"key": jobs[name].key, "definition": objectives[name]} for name in jobs}
    manifest |= {"definition": definition, "design": asdict(design)}
    training = (
        f"singly, as {obstacle}" if obstacle else f"stacked, {execution.width} wide{', compiled' * execution.compiled}"
    )
    return Prepared(study, jobs, anatomy, manifest, warnings, training)


def _distinct_models(study: Study) -> list[Objective]:
    return [ERM(), *(one for one in study.objectives.values() if type(one).adapt is not Objective.adapt)]


def _job_for_probing(study: Study, sampler: Sampler, module: nn.Module, draw: Draw) -> Job:
    """Enough of a job to read inputs; the task is not known until the model has run."""
    dtype = next(parameter.dtype for parameter in module.parameters() if parameter.requires_grad)
    if dtype not in (torch.float32, torch.float64):
        raise InputError(f"the model's weights are {dtype}; keep them in float32 and set recipe.precision='bfloat16'")
    if sampler.images is None and study.recipe.augmentation != Augmentation():
        raise InputError("the recipe's augmentation needs 8-bit images, such as gt.data.Arrays(…, images=True)")
    first = np.asarray(draw.train.examples.inputs[0])
    embeds = any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in module.modules())
    probes = None if study.probes is None else as_array(study.probes, "probes")
    if probes is not None and (probes.shape[1:] != first.shape or not len(probes)):
        raise InputError(f"each probe has shape {probes.shape[1:]}, but each input has {first.shape}")
    return Job(
        sampler, study.model, Task("mse", (), dtype), study.recipe, ERM(), study.root_seed,
        integer_inputs=embeds and first.dtype.kind in "iu", curve_epochs=study.measured_epochs,
        test_shifts=study.test_shifts, probes=probes, keep_weights=study.keep_weights,
    )  # fmt: skip


def _probe_rows(sample: Sample) -> np.ndarray:
    return np.resize(sample.rows[:PROBE_EXAMPLES], PROBE_EXAMPLES)


def _probe_inputs(job: Job, sample: Sample) -> tuple[Tensor, Tensor]:
    """A few inputs, raw and as the model gets them."""
    unlabelled = Sample(Examples(sample.examples.inputs, np.zeros(1)), _probe_rows(sample))
    reader = Reader(job, [unlabelled], CPU)
    (raw,) = reader.read(reader.rows, None, [slice(None)], measuring_transform(job.recipe.augmentation))
    return raw[0], reader.model_inputs(raw)[0]


def _task(study: Study, sampler: Sampler, draws: list[Draw], anatomy: Anatomy, dtype: torch.dtype) -> Task:
    shape = anatomy.output_shape
    if sampler.classes and study.loss in (None, "cross_entropy") and shape != (sampler.classes,):
        raise InputError(
            f"the data has {sampler.classes} classes, but the model's output has shape {shape}; set model.num_classes"
        )
    targets = [sample.examples.targets for draw in draws for sample in draw]
    return infer_task(
        np.concatenate([part.reshape(-1, *targets[0].shape[1:]) for part in targets]), shape, dtype, study.loss
    )


def _check_recipe(job: Job) -> None:
    recipe, augmentation = job.recipe, job.recipe.augmentation
    if recipe.label_smoothing and job.task.loss not in ("cross_entropy", "binary_cross_entropy"):
        raise InputError("recipe.label_smoothing needs a cross-entropy loss")
    if (augmentation.mixup or augmentation.cutmix) and (job.task.loss != "cross_entropy" or job.task.labels is None):
        raise InputError("mixup and cutmix need class labels and the cross-entropy loss")
    if job.has_batch_norm and recipe.batch_size == 1:
        raise InputError("a model with BatchNorm needs a batch_size of at least 2")


def _probe_outputs(task: Task) -> Tensor:
    """[2, B, …], between 0 and 1, which every loss takes."""
    shape = torch.Size((2, PROBE_EXAMPLES, *task.output_shape))
    return ((torch.arange(shape.numel()) * 37 % 89 + 1) / 91).to(task.dtype).reshape(shape)


def _checked_loss(task: Task, targets: Tensor) -> Any:
    if not callable(task.loss):
        return task.loss
    outputs, recording = _probe_outputs(task)[0], Recording()
    recording.ignore(outputs, targets)
    try:
        with recording:
            losses = task.loss(outputs, targets)
    except RuntimeError as error:
        shapes = f"outputs {tuple(outputs.shape)} and {targets.dtype} targets {tuple(targets.shape)}"
        raise InputError(f"the study's loss does not take {shapes}: {first_line(error)}") from error
    if not isinstance(losses, Tensor) or losses.shape[:1] != outputs.shape[:1]:
        raise InputError("the study's loss must give one value for each example; use reduction='none'")
    some = task.loss(outputs[:3], targets[:3])
    if some.shape != losses[:3].shape or not torch.allclose(some, losses[:3], rtol=1e-4, equal_nan=True):
        raise InputError(
            "each example's loss must depend on that example alone, and the study's loss mixes them; look for "
            f"broadcasting between outputs {tuple(outputs.shape)} and targets {tuple(targets.shape)}"
        )
    return [describe(task.loss), recording.digest]


def _checked_shift(shift: Any, raw: Tensor) -> Any:
    recording = Recording()
    recording.ignore(raw)
    with recording:
        result = shifted(shift, raw[None], np.zeros(1, np.uint64))
    if type(shift).__module__.startswith("gemtheory."):
        return describe(shift)
    return [describe(shift), recording.digest, f"{result.double().square().sum():.4e}"]


def _checked_objective(job: Job, name: str, draw: Draw, raw: Tensor, targets: Tensor) -> Any:
    """Its description, once it has shown that it gives each member's examples their own values."""
    objective, task = job.objective, job.task
    if objective.needs_classes and task.loss != "cross_entropy":
        raise InputError(f"objective {name!r} needs classes and the cross-entropy loss")
    description = describe(objective)
    if objective.shift is not None:
        description["shift"] = _checked_shift(objective.shift, raw)
    if type(objective).adapt is not Objective.adapt:
        job.new_module()
    if job.images:  # a first batch shows whether the augmentation can be done
        reader = Reader(job, [Sample(draw.train.examples, _probe_rows(draw.train))], CPU)
        next(Feed(job, np.zeros((1, 3), int), reader, ALONE).epoch(0))

    def values(outputs: Tensor, progress: float) -> Any:
        seed_globals(0)
        positions = torch.arange(PROBE_EXAMPLES).expand(2, -1)
        mean = partial(torch.mean, dim=1, keepdim=True)
        distorted, both = None if objective.shift is None else outputs.flip(1), targets.expand(2, *targets.shape)
        return objective(Batch(task, outputs, both, distorted, positions, torch.tensor(progress), 0.0, mean))

    outputs, recording = _probe_outputs(task), Recording()
    recording.ignore(outputs, targets)
    with recording:
        first, _ = values(outputs, 1.0), values(outputs, 0.0)
    if not isinstance(first, Tensor) or first.shape != (2, PROBE_EXAMPLES):
        raise InputError(f"objective {name!r} must give one value for each network and example, [R, B]")
    if not torch.allclose(values(torch.stack([outputs[0], outputs[1] ** 4]), 1.0)[0], first[0], equal_nan=True):
        raise InputError(f"objective {name!r} mixes the networks of a stack; average with batch.mean(…), not .mean()")
    return description | ({"calls": recording.digest} if is_users(type(objective)) or "function" in description else {})


def _warnings(anatomy: Anatomy, draw: Draw) -> Iterator[str]:
    if not anatomy.repeatable:
        yield (
            "The model's factory gives other weights for the same seed, so objectives are not paired and the study "
            "cannot resume. Draw from the global generators."
        )
    pools = [sample.examples for sample in draw]
    if all(isinstance(pool.inputs, np.ndarray) and pool.inputs.nbytes < OVERLAP_CHECK_BYTES for pool in pools):
        seen = set(_row_hashes(pools[0]))
        overlap = int(np.sum(np.fromiter((row in seen for row in _row_hashes(pools[1])), bool)[draw.test.rows]))
        if overlap:
            yield (
                f"The training and test sets overlap: {overlap:,} of the {len(draw.test.rows):,} test examples are "
                "also training examples. Unless examples repeat by nature, this understates Γ."
            )


def _row_hashes(examples: Examples) -> Iterator[int]:
    assert isinstance(examples.inputs, np.ndarray)
    labels = examples.targets.reshape(len(examples), -1).tolist()
    return (hash((row.tobytes(), *label)) for row, label in zip(examples.inputs, labels, strict=True))


def _design(study: Study, job: Job, anatomy: Anatomy, notices: tuple[str, ...]) -> Design:
    augmentation = job.recipe.augmentation
    plain = Augmentation(size=augmentation.size, resize=augmentation.resize, interpolation=augmentation.interpolation)
    sources = {
        "initialisation": anatomy.random_initialisation,
        "batch order": len(job.batch_edges) > 2,
        "augmentation": replace(augmentation, mean=None, std=None) != plain or job.sampler.symmetric,
        "dropout or other noise in the model": anatomy.random_forward,
    }
    return replace(
        job.sampler.design,
        batch_size=job.recipe.batch_size,
        random=[name for name, present in sources.items() if present],
        notices=notices,
        epochs=job.curve_epochs,
        shifts=list(study.test_shifts),
    )
