"""The definitions under which a study, or a sweep, has been run."""

from gemtheory.errors import InputError, unknown
from gemtheory.store.layout import Manifest, Store

COUNTS = {"draw": "draws", "seed": "seeds", "order": "orders"}


def versions(store: Store, name: str) -> list[Manifest]:
    """A study's definitions, oldest first. More draws or arms add to a version; any other change starts a new one."""
    history: list[Manifest] = []
    for manifest in store.manifests(name):
        earlier = next((old for old in reversed(history) if old["definition"] == manifest["definition"]), None)
        if earlier:
            manifest = _added_to(earlier, manifest)
            if _keys(earlier) <= _keys(manifest):
                history.remove(earlier)
        history.append(manifest)
    if not history:
        names = store.names()
        if any(other.startswith(f"{name}/") for other in names):
            raise InputError(f"{name!r} is a sweep; read it with load_sweep, or name one of its points")
        raise unknown("study", name, names)
    return history


def belongs_to(manifest: Manifest, sweep: Manifest) -> bool:
    """Whether a point was run as part of a sweep with this definition."""
    own = manifest.get("sweep")
    if own is None or own["common"] != sweep["common"]:
        return False
    return all(sweep["arms"].get(name, arm) == arm for name, arm in own["arms"].items())


def _added_to(earlier: Manifest, later: Manifest) -> Manifest:
    """An arm that has only been renamed is not kept under its old name too."""
    keys, arms = _keys(later), later["objectives"]
    kept = {name: arm for name, arm in earlier["objectives"].items() if arm["key"] not in keys or name in arms}
    counts = {count: max(later[count], earlier[count]) for count in COUNTS.values()}
    return later | counts | {"objectives": kept | arms}


def _keys(manifest: Manifest) -> set[str]:
    return {arm["key"] for arm in manifest["objectives"].values()}
