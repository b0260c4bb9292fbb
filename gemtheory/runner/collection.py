"""Storing what workers report. Only the command that started a study writes its results."""

from collections.abc import Sequence

from gemtheory.errors import RunsFailed, StoreError
from gemtheory.files import cache_folder
from gemtheory.runner.progress import say
from gemtheory.runner.worker import Finished, Report
from gemtheory.store import archives
from gemtheory.store.layout import Store
from gemtheory.store.workspace import Workspace
from gemtheory.tables import counted


class Collector:
    def __init__(self, store: Store, workspaces: Sequence[Workspace]) -> None:
        self.store, self.workspaces = store, workspaces
        self.finished = self.failed = 0
        self.said: set[str] = set()
        self.first_failure = ""
        self.store_error: str | None = None

    def take(self, report: Report) -> None:
        key, workspace = report.assignment.key, Workspace(report.assignment.runs_folder)
        for message in report.messages:
            self._say_once(message, f"warning: {message}")
        for outcome in report.outcomes:
            try:
                if isinstance(outcome, Finished):
                    _write(self.store, key, outcome)
                    self.finished += len(outcome.members)
                    workspace.checkpoint_path(outcome.members).unlink(missing_ok=True)
                else:
                    self.failed += len(outcome.members)
                    self.first_failure = self.first_failure or outcome.message.strip().splitlines()[-1]
                    # The same line of code counts as the same failure, whatever numbers its message holds.
                    self._say_once(outcome.message.strip().rpartition("\n")[0] or outcome.message, outcome.message)
                    with self.store.writing():
                        workspace.record_failure(outcome.members, outcome.message)
            except StoreError as error:
                self._rescue(key, outcome, error)

    def _rescue(self, key: str, outcome: object, error: StoreError) -> None:
        """Stop the workers, and keep what they still bring somewhere else."""
        for workspace in self.workspaces:
            workspace.request_stop()
        self.store_error = self.store_error or f"{error}. The runs stored so far are intact."
        if isinstance(outcome, Finished):
            try:
                spare = Store(cache_folder() / "rescued")
                _write(spare, key, outcome)
            except (StoreError, OSError):
                return
            self.store_error = (
                f"{error}. The runs stored so far are intact, and later ones were kept; once there is room, add them "
                f"with: gemtheory merge {spare.root} --into {self.store.root}"
            )

    def _say_once(self, identity: str, message: str) -> None:
        if identity not in self.said:
            self.said.add(identity)
            say(message)

    def raise_problems(self, expected: int) -> None:
        if self.store_error:
            raise StoreError(self.store_error)
        if self.failed:
            raise RunsFailed(
                f"{counted(self.failed, 'run')} failed ({self.first_failure}); the other {self.finished:,} are stored, "
                "and running the study again retries only these"
            )
        if self.finished < expected:
            raise RunsFailed(
                f"a worker was told to stop with {counted(expected - self.finished, 'run')} to go; run the study again"
            )


def _write(store: Store, key: str, outcome: Finished) -> None:
    with store.writing():
        store.runs_folder(key).mkdir(parents=True, exist_ok=True)
        archives.write_result(store.result_path(key, outcome.members), outcome.columns, outcome.arrays, outcome.origin)
