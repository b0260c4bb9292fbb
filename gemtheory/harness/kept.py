"""Using the final weights of a study that was run with `keep_weights`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import nn

from gemtheory.errors import InputError, unknown
from gemtheory.harness.devices import chosen_device, cores
from gemtheory.harness.preparation import Prepared, prepare
from gemtheory.rows import Rows
from gemtheory.runs import Runs
from gemtheory.seeds import Purpose, preserved_globals, seed_globals
from gemtheory.store.layout import Store
from gemtheory.store.loading import has_runs, runs_of
from gemtheory.study import Study
from gemtheory.training.loop import Training
from gemtheory.training.population import state_of
from gemtheory.training.processor import training_settings


def networks(study: Study, store: str | PathLike[str], objective: str) -> Iterator[nn.Module]:
    """The trained networks in evaluation mode, in the order of the runs."""
    if objective not in study.objectives:
        raise unknown("objective", objective, study.objectives)
    prepared, runs = _stored(study, store, torch.device("cpu"))
    job = prepared.jobs[objective]
    for members, weights in _stacks(runs[objective], 1):
        with preserved_globals():
            seed_globals(job.keys(members, Purpose.INITIALISATION)[0])
            module = job.new_module()
        for name, value in state_of(module).items():
            value.detach().copy_(torch.as_tensor(weights[name][0]))
        yield module.eval()


def rescore(study: Study, store: str | PathLike[str], shifts: Mapping[str, Any], device: str | None = None) -> Runs:
    """The study's runs, scored on new `shifts` without training. Read them with `Runs.under`."""
    chosen = chosen_device(device)
    if not shifts:
        raise InputError("rescore needs at least one shift")
    prepared, runs = _stored(study, store, chosen)
    parts, execution = [], next(iter(prepared.jobs.values())).execution
    with preserved_globals(), training_settings(cores() if execution.multithreaded else 1, execution.large_products):
        for objective in runs.objectives:
            job = replace(
                prepared.jobs[objective], test_shifts=dict(shifts), curve_epochs=(), probes=None, keep_weights=False
            )
            for members, weights in _stacks(runs[objective], job.execution.width):
                training = Training(job, members, chosen)
                for name, value in training.population.state.items():
                    value.detach().copy_(torch.from_numpy(weights[name]))
                parts.append(
                    {name: array for name, array in training.results()[1].items() if name.startswith("shift_")}
                )
    scored = {name: Rows.holding(np.concatenate([part[name] for part in parts])) for name in parts[0]}
    return replace(runs, arrays={**runs.arrays, **scored}, design=replace(runs.design, shifts=tuple(shifts)))


def _stored(study: Study, store: str | PathLike[str], device: torch.device) -> tuple[Prepared, Runs]:
    if not study.keep_weights:
        raise InputError(f"{study.name!r} does not keep its weights; run it with keep_weights=True")
    with preserved_globals(), training_settings(1):
        prepared, opened = prepare(study, study.data.open(), device), Store.existing(store)
    if not has_runs(opened, prepared.manifest):
        raise InputError(f"{opened.root} has no runs of {study.name!r} as it is now defined; run it first")
    return prepared, runs_of(opened, prepared.manifest)


def _stacks(runs: Runs, width: int) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """Members with their weights, reading each stored file once."""
    kept = {name.removeprefix("weights."): rows for name, rows in runs.arrays.items() if name.startswith("weights.")}
    members = np.stack([runs.columns[name] for name in ("draw", "seed", "order")], axis=1)
    files = next(iter(kept.values())).part_of_row
    for rows in np.split(np.arange(len(runs)), np.flatnonzero(np.diff(files)) + 1):
        weights = {name: np.asarray(array.take(rows)) for name, array in kept.items()}
        for start in range(0, len(rows), width):
            yield members[rows[start : start + width]], {name: w[start : start + width] for name, w in weights.items()}
