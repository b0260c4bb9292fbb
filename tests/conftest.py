import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "Agg")
# Several test processes share the cores. A study takes one unless its test asks for more, and no idle thread spins.
os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    """No test reads or writes the user's cache, or the working directory."""
    monkeypatch.setenv("GEMTHEORY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, Path(__file__).parents[:2])))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def trained(monkeypatch):
    """Each (draw, seed, order) that this process is given to train."""
    from gemtheory.runner import worker

    members, start = [], worker._Worker.__init__

    def spy(self, assignment, *arguments):
        members.extend(map(tuple, assignment.members.tolist()))
        start(self, assignment, *arguments)

    monkeypatch.setattr(worker._Worker, "__init__", spy)
    return members


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command line in this process, and gives its exit status, output and errors."""
    from gemtheory.cli import main

    def call(*arguments):
        monkeypatch.setattr("sys.argv", ["gemtheory", *map(str, arguments)])
        monkeypatch.setattr("warnings.formatwarning", __import__("warnings").formatwarning)
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call
