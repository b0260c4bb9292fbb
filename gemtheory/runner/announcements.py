"""What `run` says about a study before it trains: what changed, and what is left to do."""

from collections import Counter

from gemtheory.runner.identity import MEASURE_NAMES
from gemtheory.runner.preparation import Prepared
from gemtheory.runner.progress import say
from gemtheory.store.layout import Manifest, Store
from gemtheory.store.versions import versions
from gemtheory.tables import counted
from gemtheory.usercode.descriptions import differences


def announce(prepared: Prepared, store: Store, missing: Counter[str], verbose: bool) -> None:
    """`missing` holds the number of runs to train under each key."""
    name = prepared.study.name
    if store.manifests(name) and (message := _what_changed(versions(store, name)[-1], prepared.manifest, missing)):
        say(f"{name}: {message}")
    if verbose:
        total = counted(prepared.study.runs_per_objective * len(prepared.jobs), "run")
        ways: dict[str, list[str]] = {}
        for arm, job in prepared.jobs.items():
            if missing[job.key]:
                ways.setdefault(job.learner.needs.how, []).append(arm)
        how = "; ".join(way if len(ways) == 1 else f"{', '.join(arms)}: {way}" for way, arms in ways.items())
        say(f"{name}: {total}, {missing.total():,} to train" + (f" ({how})" if how else ""))


def _what_changed(old: Manifest, new: Manifest, missing: Counter[str]) -> str | None:
    common = [name for name in new["objectives"] if name in old["objectives"]]
    if any("training" not in old["objectives"][name] for name in common):
        redone = [
            name for name in common if missing[new["objectives"][name]["key"]] and not new["objectives"][name]["also"]
        ]
        if not redone:
            return None
        return (
            f"the stored runs of {', '.join(redone)} are trained again. Either the study has changed, or it uses your "
            "own code, which the keys of the release that stored them did not cover in full. The earlier runs are kept."
        )
    # What is only measured is worth a word if it is why runs are trained again.
    compared = [part for part in new["definition"] if missing.total() or part not in MEASURE_NAMES]
    before, after = ({part: one["definition"].get(part) for part in compared} for one in (old, new))
    changes = list(differences(before, after))
    for name in common:
        before, after = (one["objectives"][name]["definition"] for one in (old, new))
        changes += differences(before, after, f"objectives.{name}")
    return f"changed since it was last run: {', '.join(changes)}. The earlier runs are kept." if changes else None
