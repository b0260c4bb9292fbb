"""From a store to `Runs`."""

import json
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gemtheory.digests import digest
from gemtheory.errors import InputError, StoreError, unknown
from gemtheory.rows import Rows
from gemtheory.runs import Design, Runs
from gemtheory.store.archives import ResultFile, read_array
from gemtheory.store.layout import Manifest, Store, folders_of
from gemtheory.store.versions import COUNTS, belongs_to, versions
from gemtheory.tables import counted

Places = dict[str, list[int]]  # for "curve", "shift" and "metric", the wanted indices of a file's arrays
NAMES_SHOWN = 20
HELD_BYTES = 32 << 20  # smaller results are read whole, and so outlive a temporary store


def load(store: str | PathLike[str], name: str | None = None, version: int = -1) -> Runs:
    """Read every stored run of a study. This needs neither the study's code nor torch.

    Parameters
    ----------
    store
        The folder that `gt.run` wrote to.
    name
        The study's. It may be left out if the store holds only one.
    version
        Which of its definitions, from 0 for the oldest. By default the latest.

    Returns
    -------
    Runs
    """
    opened = Store.existing(store)
    if name is None:
        names = opened.names()
        if len(names) != 1:
            raise InputError(f"{opened.root} holds {len(names)} studies; name one of {names}")
        name = names[0]
    history = versions(opened, name)
    if not -len(history) <= version < len(history):
        raise InputError(f"{name!r} has {counted(len(history), 'version')}, numbered from 0; there is no {version}")
    return runs_of(opened, history[version])


def load_sweep(store: str | PathLike[str], name: str) -> dict[str, Runs]:
    """Read the points of the sweep `name` in the folder `store`, as it was last defined.

    Returns
    -------
    dict
        `Runs` by each point's label. A warning names points of earlier definitions, which are left out.
    """
    studies = load_all(Store.existing(store), name)
    return {point.removeprefix(f"{name}/"): runs for point, runs in studies.items()}


def load_all(store: Store, name: str | None = None) -> dict[str, Runs]:
    """The latest version of each study; with a `name`, only that study or that sweep's points.

    A warning names each one that is left out.
    """
    names = store.names()
    chosen = [one for one in names if name in (None, one) or one.startswith(f"{name}/")]
    if name is not None and not chosen:
        raise unknown("study", name, {*names, *(one.partition("/")[0] for one in names)})
    sweeps = {sweep["name"]: sweep for sweep in store.all_manifests("sweeps")}
    loaded, outdated, empty = {}, [], []
    for one in chosen:
        history = versions(store, one)
        sweep = sweeps.get(history[-1].get("sweep", {}).get("name", one.partition("/")[0]))
        if sweep is not None and name != one != sweep["name"]:
            history = [manifest for manifest in history if belongs_to(manifest, sweep)]
        if not history:
            outdated.append(one)
        elif has_runs(store, history[-1]):
            loaded[one] = runs_of(store, history[-1])
        else:
            empty.append(one)
    _warn_of(outdated, "run under an earlier definition of their sweep; gt.load and --study read one by its name")
    _warn_of(empty, "with no finished runs as last defined; gt.load(store, name, version=0) reads an earlier version")
    return loaded


def _warn_of(left_out: list[str], reason: str) -> None:
    if left_out:
        more = f" and {len(left_out) - NAMES_SHOWN:,} more" if len(left_out) > NAMES_SHOWN else ""
        warnings.warn(f"Left out {', '.join(map(repr, left_out[:NAMES_SHOWN]))}{more}: {reason}", stacklevel=4)


def has_runs(store: Store, manifest: Manifest) -> bool:
    return any(store.has_results(one["key"]) for arm in manifest["objectives"].values() for one in folders_of(arm))


def runs_of(store: Store, manifest: Manifest, hold: bool = True) -> Runs:
    """The stored runs that a manifest asks for, in the order objective, draw, seed."""
    design, parts, size, bundled = _design(manifest), {}, 0, set()
    for name, arm in manifest["objectives"].items():
        files = []
        for folder in folders_of(arm):
            intact, damaged = store.results(folder["key"])
            for path in damaged:
                warnings.warn(
                    f"{path} is damaged and was left out; running the study again redoes its runs", stacklevel=3
                )
            files += [(file, folder.get("places", {})) for file in intact]
        if files:
            parts[name] = _joined(files, manifest, design, arm.get("design", {}))
            size += sum(file.path.stat().st_size for file, _ in files)
            bundled |= {"test_squares" in file.array_names for file, _ in files}
    if len(bundled) > 1:
        raise StoreError(
            f"in {store.root}, some runs of {manifest['name']!r} hold a loss for each test example and others only "
            "bundles, as recorded results do. In a clone, `python -m experiments.record STORE` records both alike"
        )
    if not any(map(len, parts.values())):
        raise StoreError(f"{store.root} has no finished runs of {manifest['name']!r} yet")
    missing = len(manifest["objectives"]) * math.prod(manifest[count] for count in COUNTS.values())
    missing -= sum(map(len, parts.values()))
    if missing:
        parts = {
            name: _noting(runs, f"The store lacks {missing:,} of this study's runs.") for name, runs in parts.items()
        }
    settings = {name: _settings(manifest["objectives"][name], manifest["definition"]) for name in parts}
    runs = replace(Runs.concatenate(parts), name=manifest["name"], settings=settings)
    return runs.in_memory() if hold and size < HELD_BYTES else runs


def origins(store: Store, manifest: Manifest) -> list[dict[str, Any]]:
    """The distinct versions and hardware that made a study's runs."""
    keys = [folder["key"] for arm in manifest["objectives"].values() for folder in folders_of(arm)]
    files = [file for key in keys for file in store.results(key)[0]]
    return [json.loads(text) for text in dict.fromkeys(str(read_array(file.path, "origin")) for file in files)]


def _design(manifest: Manifest) -> Design:
    loss, data, root_seed = (manifest["definition"][name] for name in ("loss", "data", "root_seed"))
    stated = _frozen(manifest["design"])
    stated |= {"loss": loss if isinstance(loss, str) else digest(loss), "data": digest(data), "root_seed": root_seed}
    if stated["shared_test"] and "test" in data:
        stated["test_set"] = digest(data["test"], data.get("n_test"))
    return Design(**stated)


def _settings(arm: dict[str, Any], common: dict[str, Any]) -> dict[str, Any]:
    """Where a manifest does not name an arm's settings, its definition gives those that are not hashes or defaults."""
    if "settings" in arm:
        return dict(arm["settings"])
    return {name: common[name] for name in ("data", "model", "recipe")} | {"objective": arm["definition"]}


def _frozen(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}


def _noting(runs: Runs, *notices: str) -> Runs:
    return replace(runs, design=replace(runs.design, notices=(*runs.design.notices, *notices)))


def _joined(files: list[tuple[ResultFile, Places]], manifest: Manifest, design: Design, own: dict[str, Any]) -> Runs:
    """One arm's runs, with the columns and arrays that all of its files hold."""
    tables = [file.table for file, _ in files]
    names = [name for name in tables[0].dtype.names or () if all(name in (one.dtype.names or ()) for one in tables)]
    columns = {name: np.concatenate([table[name] for table in tables]) for name in names}
    sizes, readers = list(map(len, tables)), [_readers(file, places, manifest) for file, places in files]
    part_of_row, row_in_part = np.repeat(np.arange(len(files)), sizes), np.concatenate([np.arange(n) for n in sizes])
    if any("curve_measured" in one for one in readers):  # it is stored only where some point is missing
        for one, size in zip(readers, sizes, strict=True):
            one.setdefault("curve_measured", partial(np.ones, (size, len(design.epochs)), bool))
    arrays = {
        name: Rows([one[name] for one in readers], part_of_row, row_in_part)
        for name in readers[0]
        if all(name in one for one in readers)
    }
    shape = [manifest[count] for count in COUNTS.values()]
    wanted = np.flatnonzero(np.all([columns[name] < size for name, size in zip(COUNTS, shape, strict=True)], axis=0))
    # Several folders, or stores that were merged by hand, can hold a run twice; it counts once.
    first = np.unique(np.ravel_multi_index([columns[name][wanted] for name in COUNTS], shape), return_index=True)[1]
    settings: dict[str, Any] = _frozen(own) | {"notices": design.notices}
    return _noting(Runs(columns, arrays, replace(design, **settings)), *own.get("notices", ())).select(wanted[first])


def _readers(file: ResultFile, places: Places, manifest: Manifest) -> dict[str, Callable[[], np.ndarray]]:
    """A file's arrays as the manifest asks for them. The file may hold more epochs, shifts or metrics, or probes."""
    readers: dict[str, Callable[[], np.ndarray]] = {}
    for name in file.array_names:
        chosen = places.get(name.partition("_")[0])
        if chosen:
            readers[name] = partial(_read_places, file.path, name, chosen)
        elif chosen is None and (name != "probe_outputs" or manifest["definition"]["probes"]):
            readers[name] = partial(read_array, file.path, name)
    return readers


def _read_places(path: Path, name: str, places: list[int]) -> np.ndarray:
    return read_array(path, name)[:, places]
