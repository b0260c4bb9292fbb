"""Joining stores that were made apart."""

import shutil
import warnings
from collections.abc import Iterable
from os import PathLike

import numpy as np

from gemtheory.files import replacing
from gemtheory.store import archives
from gemtheory.store.layout import Store
from gemtheory.store.workspace import Workspace


def merge(sources: Iterable[str | PathLike[str]] | str | PathLike[str], into: str | PathLike[str]) -> int:
    """Copy every run that one store lacks from others, which stay as they are.

    Parameters
    ----------
    sources
        A store's folder, or several.
    into
        The folder to add to. It is made if need be.

    Returns
    -------
    int
        The number of runs added.
    """
    opened = [Store.existing(source) for source in ([sources] if isinstance(sources, str | PathLike) else sources)]
    target, added = Store(into), 0
    with target.writing():
        for source in opened:
            added += sum(
                _merge_runs(source, target, f.name) for f in sorted(source.root.glob("runs/" + "[0-9a-f]" * 32))
            )
            for path in (path for kind in ("studies", "sweeps") for path in source.root.glob(f"{kind}/*/[0-9]*.json")):
                copy = target.root / path.relative_to(source.root)
                copy.parent.mkdir(parents=True, exist_ok=True)
                with path.open("rb") as original, replacing(copy) as file:
                    shutil.copyfileobj(original, file)
    return added


def _merge_runs(source: Store, target: Store, key: str) -> int:
    intact, damaged = source.results(key)
    for path in damaged:
        warnings.warn(f"{path} is damaged and was not merged", stacklevel=4)
    with Workspace(target.runs_folder(key)).held(lambda: warnings.warn("waiting for a running study", stacklevel=1)):
        present = {member for file in target.results(key)[0] for member in file.members}
        before = len(present)
        for file in intact:
            new = np.array([member not in present for member in file.members])
            if new.any():
                with archives.reading(file.path) as archive:
                    arrays = {name: archive[name] if name == "origin" else archive[name][new] for name in archive.files}
                archives.write(target.result_path(key, np.array(file.members)[new]), arrays)
                present.update(file.members)
    return len(present) - before
