"""From a store to `Runs`."""

import json
import warnings
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from gemtheory.digests import digest
from gemtheory.errors import InputError, StoreError, unknown
from gemtheory.rows import Rows
from gemtheory.runs import Design, Runs
from gemtheory.store.archives import ResultFile, read_array
from gemtheory.store.layout import Manifest, Store
from gemtheory.tables import counted

COUNTS = {"draw": "draws", "seed": "seeds", "order": "orders"}
HELD_BYTES = 32 << 20  # smaller results are read whole, and so outlive a temporary store


def load(store: str | PathLike[str], name: str | None = None, version: int = -1) -> Runs:
    """Every stored run of a study. `version` indexes its definitions, oldest first; `name` may be left out if alone."""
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
    """The runs at each stored point of a sweep, by the point's label."""
    studies = load_all(Store.existing(store), name)
    return {point.removeprefix(f"{name}/"): runs for point, runs in studies.items()}


def load_all(store: Store, name: str | None = None) -> dict[str, Runs]:
    """The latest version of each study that has runs; with a `name`, only that study or that sweep's points."""
    names = store.names()
    chosen = [one for one in names if name in (None, one) or one.startswith(f"{name}/")]
    if name is not None and not chosen:
        raise unknown("study", name, {*names, *(one.partition("/")[0] for one in names)})
    latest = {one: versions(store, one)[-1] for one in chosen}
    return {one: runs_of(store, manifest) for one, manifest in latest.items() if has_runs(store, manifest)}


def versions(store: Store, name: str) -> list[Manifest]:
    """A study's definitions. More draws or objectives add to a version; any other change starts a new one."""
    history: list[Manifest] = []
    for manifest in store.manifests(name):
        earlier = next((old for old in reversed(history) if old["definition"] == manifest["definition"]), None)
        if earlier:
            keys = {objective["key"] for objective in manifest["objectives"].values()}
            kept = {
                n: o for n, o in earlier["objectives"].items() if o["key"] not in keys or n in manifest["objectives"]
            }
            manifest = manifest | {count: max(manifest[count], earlier[count]) for count in COUNTS.values()}
            manifest["objectives"] = kept | manifest["objectives"]
            if {o["key"] for o in earlier["objectives"].values()} <= {
                o["key"] for o in manifest["objectives"].values()
            }:
                history.remove(earlier)
        history.append(manifest)
    if not history:
        names = store.names()
        if any(other.startswith(f"{name}/") for other in names):
            raise InputError(f"{name!r} is a sweep; read it with load_sweep, or name one of its points")
        raise unknown("study", name, names)
    return history


def has_runs(store: Store, manifest: Manifest) -> bool:
    return any(any(store.runs_folder(o["key"]).glob("[0-9]*.npz")) for o in manifest["objectives"].values())


def runs_of(store: Store, manifest: Manifest, hold: bool = True) -> Runs:
    """The stored runs that a manifest asks for, in the order objective, draw, seed."""
    design = _design(manifest)
    parts, size, grouped = {}, 0, set()
    for name, objective in manifest["objectives"].items():
        intact, damaged = store.results(objective["key"])
        for path in damaged:
            warnings.warn(f"{path} is damaged and was left out; running the study again redoes its runs", stacklevel=3)
        if intact:
            parts[name] = _joined(intact, manifest, design)
            size += sum(file.path.stat().st_size for file in intact)
            grouped |= {"test_squares" in file.array_names for file in intact}
    if len(grouped) > 1:
        raise StoreError(
            f"in {store.root}, some runs of {manifest['name']!r} hold a loss for each test example and others only "
            "groups, as recorded results do. In a clone, `python -m experiments.record STORE` records both alike"
        )
    if not any(map(len, parts.values())):
        raise StoreError(f"{store.root} has no finished runs of {manifest['name']!r} yet")
    runs = Runs.concatenate(parts)
    runs = runs.in_memory() if hold and size < HELD_BYTES else runs
    missing = len(manifest["objectives"]) * int(np.prod([manifest[count] for count in COUNTS.values()])) - len(runs)
    notices = [f"The store lacks {missing:,} of this study's runs."] * bool(missing)
    return replace(runs, design=replace(design, notices=(*design.notices, *notices)), name=manifest["name"])


def _design(manifest: Manifest) -> Design:
    stated: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in manifest["design"].items()}
    loss, data, root_seed = (manifest["definition"][name] for name in ("loss", "data", "root_seed"))
    stated |= {"loss": loss if isinstance(loss, str) else digest(loss), "data": digest(data), "root_seed": root_seed}
    if stated["shared_test"] and "test" in data:
        stated["test_set"] = digest(data["test"], data.get("n_test"))
    return Design(**stated)


def origins(store: Store, manifest: Manifest) -> list[dict[str, Any]]:
    """The distinct versions and hardware that made a study's runs."""
    files = [file for objective in manifest["objectives"].values() for file in store.results(objective["key"])[0]]
    return [json.loads(text) for text in dict.fromkeys(str(read_array(file.path, "origin")) for file in files)]


def _joined(files: list[ResultFile], manifest: Manifest, design: Design) -> Runs:
    table, sizes = np.concatenate([file.table for file in files]), [len(file.table) for file in files]
    part_of_row, row_in_part = np.repeat(np.arange(len(files)), sizes), np.concatenate([np.arange(n) for n in sizes])
    arrays = {
        name: Rows([partial(read_array, file.path, name) for file in files], part_of_row, row_in_part)
        for name in files[0].array_names
    }
    shape = [manifest[count] for count in COUNTS.values()]
    wanted = np.flatnonzero(np.all([table[name] < size for name, size in zip(COUNTS, shape, strict=True)], axis=0))
    # Stores that were merged by hand can hold a run twice; it counts once.
    first = np.unique(np.ravel_multi_index([table[name][wanted] for name in COUNTS], shape), return_index=True)[1]
    return Runs({name: table[name] for name in table.dtype.names or ()}, arrays, design).select(wanted[first])
