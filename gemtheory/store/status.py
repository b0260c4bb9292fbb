"""How far each study in a store has come."""

import math
from dataclasses import dataclass
from os import PathLike

from gemtheory.store.layout import Manifest, Store, folders_of
from gemtheory.store.loading import origins, runs_of
from gemtheory.store.versions import COUNTS, versions
from gemtheory.store.workspace import Workspace
from gemtheory.tables import Printable, Table, counted

STATES = ("finished", "running", "diverged", "failed", "missing")


@dataclass(frozen=True)
class Progress:
    study: str
    objective: str
    finished: int
    running: int
    diverged: int
    failed: int
    missing: int


@dataclass(frozen=True, repr=False)
class Status(Printable):
    """How far the studies in `store` have come: counts for each arm in `objectives`, and `notes` on failures."""

    store: str
    objectives: tuple[Progress, ...]
    notes: tuple[str, ...]

    def table(self) -> Table:
        rows = [[p.study, p.objective, *(f"{getattr(p, state):,}" for state in STATES)] for p in self.objectives]
        return Table(f"Runs in {self.store}", ["study", "objective", *STATES], rows, self.notes)


def status(store: str | PathLike[str]) -> Status:
    """Count the finished, running, diverged, failed and missing runs of each study in the folder `store`.

    Returns
    -------
    Status
    """
    opened, rows, notes = Store.existing(store), [], []
    for name in opened.names():
        *older, latest = versions(opened, name)
        if older:
            notes.append(f"{name} also has {counted(len(older), 'earlier version')}.")
        for objective in latest["objectives"]:
            progress, messages = _progress(opened, latest, objective)
            rows.append(progress)
            notes += [f"{name}, {objective} failed: {message}" for message in messages]
        notes += ["Made with " + ", ".join(f"{k} {v}" for k, v in one.items()) + "." for one in origins(opened, latest)]
    return Status(str(store), tuple(rows), tuple(dict.fromkeys(notes)))


def _progress(store: Store, manifest: Manifest, name: str) -> tuple[Progress, list[str]]:
    objective, shape = manifest["objectives"][name], [manifest[count] for count in COUNTS.values()]
    workspace = Workspace(store.runs_folder(objective["key"]))

    def wanted(member: tuple[int, ...]) -> bool:
        return all(index < size for index, size in zip(member, shape, strict=True))

    files = [file for folder in folders_of(objective) for file in store.results(folder["key"])[0]]
    done = {member for file in files for member in file.members if wanted(member)}
    diverged = (
        int(runs_of(store, manifest | {"objectives": {name: objective}}, hold=False).diverged.sum()) if done else 0
    )
    failed = {
        member: failure["message"].strip().splitlines()[-1]
        for failure in workspace.failures()
        for member in map(tuple, failure["members"])
        if wanted(member) and member not in done
    }
    left = math.prod(shape) - len(done) - len(failed)
    running = min(sum(size for size, _ in workspace.running().values()), left) if workspace.is_held else 0
    progress = Progress(manifest["name"], name, len(done) - diverged, running, diverged, len(failed), left - running)
    return progress, list(dict.fromkeys(failed.values()))
