"""Whether a module is a release of some library, or code that the user may have edited."""

import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path
from traceback import FrameSummary
from types import ModuleType

import cloudpickle

from gemtheory.digests import digest

PACKAGE = __name__.partition(".")[0]
INSTALLATION_FOLDERS = ("site-packages", "dist-packages")


def release_of(module_name: str) -> str | None:
    """The name and version of the library that holds a module, or None if the module is the user's own.

    A package that is installed as editable has no record beside its files, and so is the user's own.
    """
    top = module_name.partition(".")[0]
    if top == PACKAGE:
        return PACKAGE
    location = _location(top)
    if top in sys.stdlib_module_names and (location is None or _in_standard_library(location)):
        return "python"
    if location is None or top == "__main__":
        return None
    try:
        installed_at = location.stat().st_mtime_ns, location.parent.stat().st_mtime_ns
    except OSError:
        return None
    return _release_in(location.parent, top, installed_at)


def is_users(module_name: str | None) -> bool:
    return release_of(module_name or "__main__") is None


def users_frames(frames: Sequence[FrameSummary]) -> list[FrameSummary]:
    """The frames of a traceback that lie in neither this package nor a folder of installed ones."""
    here = Path(__file__).parents[1]
    paths = [Path(frame.filename) for frame in frames]
    return [
        frame
        for frame, path in zip(frames, paths, strict=True)
        if not (path.is_relative_to(here) or set(INSTALLATION_FOLDERS) & set(path.parts) or _in_standard_library(path))
    ]


@contextmanager
def sent_by_value() -> Iterator[None]:
    """Inside this block cloudpickle copies the code of the user's modules, where it would only name them."""
    registered = cloudpickle.list_registry_pickle_by_value()
    tops = [(name, module) for name, module in list(sys.modules.items()) if "." not in name and name not in registered]
    own = [module for name, module in tops if type(module) is ModuleType and module.__name__ == name and is_users(name)]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _location(top: str) -> Path | None:
    """The folder of a top-level package, or the file of a top-level module. Nothing is imported."""
    if top in sys.modules:
        attributes = getattr(sys.modules[top], "__dict__", {})
        folders, file = attributes.get("__path__"), attributes.get("__file__")
    else:
        spec = find_spec(top) if top.isidentifier() else None
        if spec is None:
            return None
        folders, file = spec.submodule_search_locations, spec.origin if spec.has_location else None
    found = next(iter(folders or ()), file)
    return Path(found) if found else None


@cache
def _in_standard_library(location: Path) -> bool:
    library = Path(sysconfig.get_path("stdlib")).resolve()
    return location.resolve().is_relative_to(library) or location.parent.name in ("lib-dynload", "DLLs")


@cache
def _release_in(folder: Path, top: str, installed_at: tuple[int, int]) -> str | None:
    """`installed_at` holds the times at which the package and its folder last changed, so that upgrades are seen."""
    owners = _owners(folder, installed_at[1]).get(top, [])
    return ", ".join(sorted(map(_named, owners))) or None


@cache
def _owners(folder: Path, changed_at: int) -> dict[str, list[Distribution]]:
    """The distributions that installed each top-level name in a folder."""
    owners: dict[str, list[Distribution]] = {}
    for distribution in distributions(path=[str(folder)]):
        listing = distribution.read_text("RECORD")
        if listing is None and folder.name in INSTALLATION_FOLDERS:  # as Linux distributions install them
            listing = distribution.read_text("top_level.txt")
        for first_part in {line.partition("/")[0] for line in (listing or "").splitlines()}:
            if not first_part.endswith("-info"):
                owners.setdefault(first_part.partition(".")[0], []).append(distribution)
    return owners


def _named(distribution: Distribution) -> str:
    metadata = distribution.metadata
    name = f"{metadata['Name']} {metadata['Version'].partition('+')[0]}"  # the rest names a build, as in 2.11+cpu
    from_conda = (distribution.read_text("INSTALLER") or "").strip() == "conda"
    if distribution.read_text("direct_url.json") is None or from_conda:
        return name
    # Installed from a folder or a repository, its code can change while its version does not.
    files = [line for line in (distribution.read_text("RECORD") or "").splitlines() if "sha256=" in line]
    return f"{name} {digest(sorted(line for line in files if '-info/' not in line and line[:2] != '..'))}"
