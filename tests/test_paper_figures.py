import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import REPOSITORY

import gemtheory as gt
from gemtheory.rows import Rows


def test_the_replication_table_is_what_the_recorded_runs_give(tmp_path):
    command = [sys.executable, "-m", "paper_figures", "experiments/recorded", "--out", tmp_path / "drawn"]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    claims = (tmp_path / "drawn" / "claims.md").read_text(encoding="utf-8")
    assert "Table 3" in claims and claims in (REPOSITORY / "docs" / "replication.md").read_text(encoding="utf-8")


def test_length_and_symmetry_of_known_boundaries(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY)
    from paper_figures.spirals import shape_of_boundaries

    x, y = gt.data.grid(points=200).T
    scores = np.stack([0.5 - np.hypot(x, y), x + 0.41 * y])  # a circle, and a line through the centre
    outputs = Rows.holding(np.stack([0 * scores, scores], axis=2))
    shape = shape_of_boundaries(replace(gt.Runs.from_arrays([0, 0], [0, 0]), arrays={"probe_outputs": outputs}))
    assert shape["boundary length"] == pytest.approx([np.pi, 2], rel=0.04)
    assert shape["asymmetric area, %"] == pytest.approx([100, 0], abs=0.1)
