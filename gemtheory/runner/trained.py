"""Using what a study trained: its models, the examples that they saw, and their scores under new shifts."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import torch

from gemtheory.data.sample_dataset import SampleDataset
from gemtheory.errors import InputError, unknown
from gemtheory.learners.problem import CPU
from gemtheory.measuring.measurer import Measurer
from gemtheory.measuring.measures import Measures
from gemtheory.rows import Rows
from gemtheory.runner.devices import chosen_device, cores
from gemtheory.runner.identity import is_reusable
from gemtheory.runner.image_guard import guard_images
from gemtheory.runner.job import Job
from gemtheory.runner.measurement import measuring
from gemtheory.runner.preparation import Prepared, prepare
from gemtheory.runner.reuse import StoredRuns
from gemtheory.runner.torch_settings import torch_settings
from gemtheory.runs import Runs
from gemtheory.seeds import preserved_globals
from gemtheory.store.layout import Store
from gemtheory.store.loading import has_runs, runs_of
from gemtheory.study.study import Study


class DrawExamples(NamedTuple):
    """Each sample is a torch Dataset, with `inputs`, `targets`, `labels` and `rows` for the whole of it.

    Attributes
    ----------
    train, test
        The draw's D and T.
    validation
        None if the source has no validation sample.
    """

    train: SampleDataset
    test: SampleDataset
    validation: SampleDataset | None


def examples(study: Study, draw: int = 0, objective: str | None = None) -> DrawExamples:
    """One draw's samples, as the model of `objective` (by default the first) gets them when it is measured.

    `network(gt.examples(study, draw).test.inputs)` gives the outputs behind that draw's stored test losses.
    """
    if not isinstance(draw, int | np.integer) or draw < 0:
        raise InputError(f"draw must be a whole number from 0, not {draw!r}")
    job = _job(prepare(study, CPU), objective)
    with preserved_globals():
        runs = job.group(np.array([[draw, 0, 0]]), CPU)
        validation = SampleDataset(runs.validation) if runs.validation else None
    return DrawExamples(SampleDataset(runs.train), SampleDataset(runs.test), validation)


def networks(study: Study, store: str | PathLike[str], objective: str, *, bare: bool = False) -> Iterator[Any]:
    """The trained models of one arm of a study with `keep_weights`, in evaluation mode and in the order of the runs.

    Give them the inputs of `gt.examples`. A network that was trained on images also takes 8-bit images, or those
    divided by 255, and standardises them itself; with `bare` it does not. An estimator is fitted again.

    Parameters
    ----------
    study, store
        The study, and the folder that it was run into.
    objective
        The arm's name.
    """
    prepared, runs = _stored(study, store, CPU)
    job = _job(prepared, objective)
    return (_model(job, *one, bare) for one in _groups(runs[objective], 1, job))


def rescore(study: Study, store: str | PathLike[str], shifts: Mapping[str, Any], device: str | None = None) -> Runs:
    """The runs of a study with `keep_weights`, scored on new `shifts`. Read them with `Runs.under`.

    Parameters
    ----------
    study, store
        The study, and the folder that it was run into.
    shifts
        Functions of a batch of inputs, such as `gt.data.JPEG(10)`, by name.
    device
        As for `gt.run`.
    """
    chosen = chosen_device(device)
    if not shifts:
        raise InputError("rescore needs at least one shift")
    prepared, runs = _stored(study, store, chosen)
    measures, parts = Measures(shifts=tuple(shifts.values())), []
    for objective in runs.objectives:
        job = prepared.jobs[objective]
        needs = job.learner.needs
        with preserved_globals(), torch_settings(cores() if needs.multithreaded else 1), measuring(chosen):
            for members, weights in _groups(runs[objective], needs.group if needs.together else 1, job):
                group = job.group(members, chosen)
                fit = job.learner.start(group)
                fit.load(weights)
                measurer = Measurer(fit, job.learner.task, group, measures)
                parts.append(measurer.under_shifts(measurer.scoring.score(group.train)))
    scored = {name: Rows.holding(np.concatenate([part[name] for part in parts])) for name in parts[0]}
    return replace(runs, arrays={**runs.arrays, **scored}, design=replace(runs.design, shifts=tuple(shifts)))


def _job(prepared: Prepared, objective: str | None) -> Job:
    if objective is not None and objective not in prepared.jobs:
        raise unknown("objective", objective, prepared.jobs)
    return prepared.jobs[objective or next(iter(prepared.jobs))]


def _model(job: Job, members: np.ndarray, weights: dict[str, np.ndarray], bare: bool) -> Any:
    with preserved_globals(), torch_settings(torch.get_num_threads()):
        model = job.learner.start(job.group(members, CPU)).load(weights)
    form = job.learner.input_format
    if isinstance(model, torch.nn.Module) and form.images and not bare:
        guard_images(model, form.images, job.learner.task.dtype)
    return model


def _stored(study: Study, store: str | PathLike[str], device: torch.device) -> tuple[Prepared, Runs]:
    if not study.keep_weights:
        raise InputError(f"{study.name!r} does not keep its weights; run it with keep_weights=True")
    opened = Store.existing(store)
    prepared = StoredRuns(opened).noted_in(prepare(study, device))
    manifest = prepared.manifest
    if not is_reusable(manifest):  # its keys are new each time, so the last runs under its name are meant
        manifest = [
            manifest,
            *(old for old in opened.manifests(study.name) if _definitions(old) == _definitions(manifest)),
        ][-1]
    if not has_runs(opened, manifest):
        raise InputError(f"{opened.root} has no runs of {study.name!r} as it is now defined; run it first")
    return prepared, runs_of(opened, manifest)


def _definitions(manifest: dict[str, Any]) -> Any:
    return manifest["definition"], {name: arm["definition"] for name, arm in manifest["objectives"].items()}


def _groups(runs: Runs, width: int, job: Job) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """Members with their weights, reading each stored file once."""
    kept = {name.removeprefix("weights."): rows for name, rows in runs.arrays.items() if name.startswith("weights.")}
    if not kept and job.learner.needs.weight_bytes:
        raise InputError(f"the weights of {runs.name!r} were taken out of this store; run it in another")
    members = np.stack([runs.columns[name] for name in ("draw", "seed", "order")], axis=1)
    files = next(iter(kept.values())).part_of_row if kept else np.zeros(len(runs))
    for rows in np.split(np.arange(len(runs)), np.flatnonzero(np.diff(files)) + 1):
        weights = {name: np.asarray(array.take(rows)) for name, array in kept.items()}
        for start in range(0, len(rows), width):
            yield members[rows[start : start + width]], {name: w[start : start + width] for name, w in weights.items()}
