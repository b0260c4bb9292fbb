"""`run`: train what a store lacks of a study, and return all of its runs."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from os import PathLike
from typing import Any, TypedDict, Unpack, overload

import torch

from gemtheory.errors import InputError
from gemtheory.ranks import launched_ranks
from gemtheory.runner.cluster import dask_client
from gemtheory.runner.command import Command
from gemtheory.runner.devices import chosen_device
from gemtheory.runner.identity import sweep_definition
from gemtheory.runner.preparation import prepare
from gemtheory.runner.reuse import StoredRuns
from gemtheory.runs import Runs
from gemtheory.sharing import sharing
from gemtheory.store.layout import Store
from gemtheory.store.loading import has_runs, runs_of
from gemtheory.study.study import Study
from gemtheory.study.sweeps import Sweep


class Options(TypedDict, total=False):
    device: str | torch.device | None
    scheduler: str | None
    part: tuple[int, int]
    checkpoint_seconds: float
    width: int | None
    progress: bool


@overload
def run(study: Study, store: str | PathLike[str] = ..., jobs: int | None = ..., **options: Unpack[Options]) -> Runs: ...
@overload
def run(
    study: Sweep, store: str | PathLike[str] = ..., jobs: int | None = ..., **options: Unpack[Options]
) -> dict[str, Runs]: ...
def run(  # type: ignore[misc]
    study: Study | Sweep,
    store: str | PathLike[str] = "results",
    jobs: int | None = None,
    *,
    device: str | torch.device | None = None,
    scheduler: str | None = None,
    part: tuple[int, int] = (1, 1),
    checkpoint_seconds: float = 60,
    width: int | None = None,
    progress: bool = True,
) -> Any:
    """Train the runs of a study that `store` lacks. If it is interrupted, calling it again goes on from there.

    Parameters
    ----------
    study
        A `gt.Study` or a `gt.Sweep`.
    store
        A folder, which is made if need be.
    jobs
        The number of local workers: by default one for each card or core, if the study is long enough to gain.
    device
        "cpu", "cuda" or "cuda:N". By default CUDA, if there is a card.
    scheduler
        The address of a Dask scheduler, in place of local workers. An active client is used if `jobs` is not given.
    part
        (i, k) trains the i-th of k shares, for stores that will be merged.
    checkpoint_seconds
        The time between a long run's checkpoints.
    width
        The number of networks in a stack, in place of the number that fits the device.
    progress
        Whether to show a progress bar.

    Returns
    -------
    Runs or dict
        All of the study's runs; for a sweep, those of each point by its label.
    """
    if not isinstance(study, Study | Sweep):
        raise InputError(f"run takes a Study or a Sweep, not {type(study).__name__}; read a file with gt.read_study")
    are_whole = all(isinstance(number, Integral | None) for number in (jobs, width, *part))
    if not are_whole or jobs == 0 or not 1 <= part[0] <= part[1] or (width is not None and width < 1):
        raise InputError("jobs and width must be at least 1, and part must be (i, k) with i from 1 to k")
    opened = Store(store)
    points: Mapping[str, Study] = study.studies if isinstance(study, Sweep) else {"": study}
    with dask_client(scheduler, use_active=jobs in (None, -1)) as client:
        chosen = chosen_device(device, remote=client is not None)
        ranks = launched_ranks(chosen.type)
        with sharing():
            sweep = sweep_definition(study) if isinstance(study, Sweep) else None
            studies = [prepare(point, chosen, width, ranks.size) for point in points.values()]
            studies = list(map(StoredRuns(opened).noted_in, studies))
            if sweep is not None:
                studies = [replace(one, manifest=one.manifest | {"sweep": sweep}) for one in studies]
            command = Command(studies, opened, chosen, jobs, client, ranks, checkpoint_seconds, progress)
        if ranks.rank == 0:
            command.lead(part)
        else:
            command.follow()
        # The others wait until the first rank has stored everything, and read what it stored.
        manifests = ranks.from_first([prepared.manifest for prepared in studies])
    results = {
        label: runs_of(opened, manifest)
        for label, manifest in zip(points, manifests, strict=True)
        if part == (1, 1) or has_runs(opened, manifest)
    }
    return results if isinstance(study, Sweep) else results.get("")
