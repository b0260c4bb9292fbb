"""Everything that is checked and decided before the first run trains."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gemtheory.data.examples import Examples, as_inputs
from gemtheory.data.features import features_on
from gemtheory.data.loading import shifted
from gemtheory.data.nested import example_shapes, leaves
from gemtheory.data.sampling import Sampler, Source
from gemtheory.errors import InputError, first_line
from gemtheory.learners.kinds import learner_for
from gemtheory.learners.problem import CPU, Problem, seen_targets, trial_draws, trial_inputs, trial_targets
from gemtheory.learners.protocol import Learner
from gemtheory.measuring.measurer import keeps_outputs
from gemtheory.measuring.measures import Measures
from gemtheory.measuring.metrics import check_metric
from gemtheory.measuring.task_inference import MODEL_ERRORS
from gemtheory.runner.devices import cores
from gemtheory.runner.identity import job_for, manifest_of
from gemtheory.runner.job import Job
from gemtheory.runner.precision import without_tf32
from gemtheory.runner.torch_settings import torch_settings
from gemtheory.seeds import preserved_globals
from gemtheory.sharing import shared, sharing
from gemtheory.store.layout import Manifest
from gemtheory.study.study import Study
from gemtheory.usercode.descriptions import describe

OVERLAP_CHECK_BYTES = 1 << 30
CROSS_ENTROPIES = {"cross_entropy", "binary_cross_entropy"}


@dataclass(frozen=True, eq=False)
class Prepared:
    study: Study
    problem: Problem
    jobs: dict[str, Job]  # by the arms' names
    manifest: Manifest
    warnings: list[str]


def prepare(
    study: Study, device: torch.device, width: int | None = None, ranks: int = 1, sampler: Sampler | None = None
) -> Prepared:
    """Check a study against its data, or against `sampler` in the data's place. The caller's state is left alone."""
    with sharing(), preserved_globals(), torch_settings(1):
        # The user's code is described before any of it runs, as running may change what it holds.
        for arm in study.arms.values():
            describe([study.loss, arm.model, arm.method.objective, arm.method.fit, arm.recipe])
        shifts, metrics = tuple(study.test_shifts.values()), tuple(study.metrics.values())
        measures = Measures((), shifts, metrics, _probes(study.probes), study.keep_weights)

        sampler = sampler or _opened(study.data, device)
        loss = sampler.loss if study.loss is None else study.loss
        problem = Problem(sampler, loss, study.class_axis, study.runs_per_objective, device, width, ranks)
        learners = _learners(study, problem)
        ignored = next(iter(learners.values())).task.ignored
        if ignored is not None and _has_unlabelled(sampler, ignored):
            problem = replace(problem, sampler=_without_label(sampler, ignored))
            learners = _learners(study, problem)
        _check_losses_alike(learners)

        jobs = {}
        for name, learner in learners.items():
            _check_measures(study, measures, learner, problem.sampler)
            own = replace(
                measures,
                curve_epochs=_own_epochs(study.measured_epochs, learner.epochs),
                keep_outputs=study.keep_outputs
                or keeps_outputs(measures, learner.task, problem.sampler.design.test_size or 0),
            )
            jobs[name] = job_for(problem.sampler, study.root_seed, learner, own)
        of_data = [*problem.sampler.design.notices, *_overlap(problem.sampler)]
        warnings = [*of_data, *(message for learner in learners.values() for message in learner.warnings)]
        return Prepared(study, problem, jobs, manifest_of(study, jobs, of_data), warnings)


@shared
def _opened(source: Source, device: torch.device) -> Sampler:
    """A backbone's features are worth every core. Other data may be drawn here, and must not depend on their number."""
    if not getattr(source, "backbone", None):
        return source.open()
    here = device if torch.cuda.is_available() else CPU  # a cluster may have cards that this machine lacks
    with torch_settings(cores()), features_on(here), without_tf32(here):
        return source.open()


@shared
def _without_label(sampler: Sampler, ignored: int) -> Sampler:
    return sampler.without_label(ignored)


@shared
def _probes(given: Any) -> Any:
    return None if given is None else as_inputs(given, "probes")


def _learners(study: Study, problem: Problem) -> dict[str, Learner]:
    learners = {}
    for name, arm in study.arms.items():
        try:
            learners[name] = learner_for(arm, problem)
        except InputError as error:
            if len(study.arms) == 1:
                raise
            raise InputError(f"{name!r}: {error}") from error.__cause__
    return learners


def _has_unlabelled(sampler: Sampler, ignored: int) -> bool:
    """A generator that pads may, in a draw not yet seen, give an example that is all padding."""
    if sampler.design.sampling == "fresh":
        return bool((seen_targets(sampler) == ignored).any())
    return not all(sample.examples.has_label_other_than(ignored).all() for sample in trial_draws(sampler)[0])


def _check_losses_alike(learners: dict[str, Learner]) -> None:
    named = {name: learner.task.loss for name, learner in learners.items() if isinstance(learner.task.loss, str)}
    if len(set(named.values())) > 1 and set(named.values()) != CROSS_ENTROPIES:
        found = ", ".join(f"{name!r} by {loss}" for name, loss in named.items())
        raise InputError(f"the arms would be scored by different losses ({found}); set the study's loss")


def _check_measures(study: Study, measures: Measures, learner: Learner, sampler: Sampler) -> None:
    if not (measures.metrics or measures.shifts or measures.probes is not None):
        return
    for name, metric in study.metrics.items():
        check_metric(name, metric, learner.task, learner.task.encode(trial_targets(sampler)))
    raw, inputs = trial_inputs(sampler, learner.input_format)
    for name, shift in study.test_shifts.items():
        try:
            shifted(shift, raw, np.zeros(1, np.uint64))
        except InputError:
            raise
        except MODEL_ERRORS as error:
            raise InputError(f"the shift {name!r} does not take a batch of inputs: {first_line(error)}") from error
    probes = measures.probes
    if probes is not None and (example_shapes(probes) != example_shapes(inputs) or not len(leaves(probes)[0])):
        raise InputError(f"each probe has shape {example_shapes(probes)}, but each input has {example_shapes(inputs)}")


def _own_epochs(measured: tuple[int, ...], last: int | None) -> tuple[int, ...]:
    """An arm that trains for fewer epochs than another ends its curve earlier."""
    return measured if last is None else tuple(dict.fromkeys(min(epoch, last) for epoch in measured))


@shared
def _overlap(sampler: Sampler) -> list[str]:
    train, test = trial_draws(sampler)[0]
    pools = [train.examples, test.examples]
    if all(pool.in_memory and sum(part.nbytes for part in leaves(pool.inputs)) < OVERLAP_CHECK_BYTES for pool in pools):
        # A table's two samples may be rows of one array.
        seen = _row_hashes(train.examples)[train.rows if train.examples is test.examples else slice(None)]
        if overlap := int(np.isin(_row_hashes(test.examples)[test.rows], seen).sum()):
            return [
                f"The training and test sets overlap: {overlap:,} of the {len(test.rows):,} test examples are also "
                "training examples. Unless examples repeat by nature, this understates Γ."
            ]
    return []


@shared
def _row_hashes(examples: Examples) -> np.ndarray:
    labels = examples.targets.reshape(len(examples), -1).tolist()
    rows = zip(labels, *leaves(examples.inputs), strict=True)
    return np.fromiter((hash((*label, *(part.tobytes() for part in parts))) for label, *parts in rows), np.int64)
