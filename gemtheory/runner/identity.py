"""The keys under which runs are stored, and the manifest that says which runs a study is made of."""

import json
import uuid
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from gemtheory.data.sampling import Sampler
from gemtheory.digests import digest
from gemtheory.learners.protocol import Learner
from gemtheory.measuring.measures import Measures
from gemtheory.runner.job import Job
from gemtheory.runner.wording import named_settings
from gemtheory.runs.probe_grid import grid_of
from gemtheory.sharing import shared
from gemtheory.store.layout import Manifest
from gemtheory.study.study import Study
from gemtheory.study.sweeps import Sweep
from gemtheory.usercode.descriptions import UNHASHABLE, describe

MEASURE_NAMES = ("curve_epochs", "test_shifts", "metrics", "probes", "keep_weights", "keep_outputs")


def job_for(sampler: Sampler, root_seed: int, learner: Learner, measures: Measures) -> Job:
    """Names, counts, hardware and what is only measured stay out of the training key."""
    training = {"data": _data_description(sampler), "root_seed": root_seed, **learner.definition}
    if learner.changed_by_measuring:
        training["curve_epochs"] = measures.curve_epochs[:-1]
    training_key = _key(training)
    return Job(sampler, root_seed, learner, measures, training_key, _key([training_key, measures.description]))


def is_reusable(description: Any) -> bool:
    return UNHASHABLE not in json.dumps(description)


def manifest_of(study: Study, jobs: Mapping[str, Job], notices: Sequence[str]) -> Manifest:
    """Its `definition` holds what the arms have in common, and each arm's what is that arm's own."""
    first = next(iter(jobs.values()))
    on_studys_model = [job for name, job in jobs.items() if study.arms[name].method.model is None]
    losses = [job.learner.definition["loss"] for job in jobs.values()]
    measured = first.measures.description
    definition = {
        "data": _data_description(first.sampler),
        "model": on_studys_model[0].learner.definition["model"] if on_studys_model else None,
        "loss": "cross_entropy" if "cross_entropy" in losses else losses[0],
        "recipe": describe(study.recipe),
        "root_seed": study.root_seed,
        "curve_epochs": list(study.measured_epochs),
        "test_shifts": [list(pair) for pair in zip(study.test_shifts, measured["shifts"], strict=True)],
        "metrics": [list(pair) for pair in zip(study.metrics, measured["metrics"], strict=True)],
        "probes": measured["probes"],
        "keep_weights": study.keep_weights,
        "keep_outputs": study.keep_outputs,
    }
    design = replace(
        first.sampler.design,
        notices=notices,
        epochs=study.measured_epochs,
        shifts=list(study.test_shifts),
        metrics=list(study.metrics),
        probe_grid=grid_of(first.measures.probes),
    )
    arms = {name: _arm_entry(job, definition, study.measured_epochs) for name, job in jobs.items()}
    arms = {name: arm | {"settings": named_settings(study, study.arms[name])} for name, arm in arms.items()}
    counts = {"draws": study.draws, "seeds": study.seeds, "orders": study.orders}
    return {"name": study.name, **counts, "objectives": arms, "definition": definition, "design": asdict(design)}


def sweep_definition(sweep: Sweep) -> dict[str, Any]:
    """What a sweep's points must have in common to belong together. More points or arms leave it the same sweep."""
    study = sweep.base
    with warnings.catch_warnings(action="ignore"):  # each point says what cannot be hashed
        common = describe([study.data, study.model, study.recipe, study.loss, study.root_seed])
        methods = {name: describe(vars(arm.method)) for name, arm in study.arms.items()}
    arms = {name: digest(method) for name, method in methods.items()}
    return {"name": sweep.name, "common": digest(sweep.paths, common), "arms": arms}


def _arm_entry(job: Job, common: dict[str, Any], study_epochs: Sequence[int]) -> dict[str, Any]:
    learner, epochs = job.learner, job.measures.curve_epochs
    own = {name: value for name, value in learner.definition.items() if value != common.get(name)}
    objective = own.pop("objective", {})
    labels: Any = job.sampler.class_names
    task = learner.task
    if labels is None and task.has_accuracy and not task.has_positions:
        labels = list(range(task.class_count)) if task.labels is None else task.labels.tolist()
    return {
        "key": job.key,
        "definition": (objective if isinstance(objective, dict) else {"code": objective}) | own,
        "training": job.training_key,
        "holds": job.measures.description,
        "places": {"curve": [epochs.index(min(epoch, epochs[-1])) for epoch in study_epochs]},
        "design": {
            "batch_size": learner.batch_size,
            "random": list(learner.random),
            "notices": [*learner.warnings, *learner.notices],
            "classes": [str(label) for label in labels or ()],
        },
    }


def _key(description: Any) -> str:
    return digest(description) if is_reusable(description) else uuid.uuid4().hex


@shared
def _data_description(sampler: Sampler) -> Any:
    return describe(sampler.identity())
