import io
from contextlib import redirect_stdout

import numpy as np
import pytest

import gemtheory as gt
from gemtheory.tables import Table


def printed(result, encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    with redirect_stdout(stream):
        print(result)
    assert stream.errors == "strict"
    return stream.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_results_print_on_a_narrow_stream(encoding):
    oracle = gt.oracles.EXAMPLES["F2"].run(draws=40, test_size=60)
    rng = np.random.default_rng(0)
    runs = gt.Runs.from_arrays(rng.random(12), rng.random(12), objective=["erm", "λ=1"] * 6, draw=np.arange(12) // 2)
    assert "Decomposition of Gamma" in printed(gt.decompose(oracle, m=3), encoding)
    assert "lambda=1" in printed(runs, encoding) and "gap (test - train)" in printed(gt.compare(runs), encoding)
    for result in (
        gt.check_theorem(oracle, m=3),
        gt.check_proposition(oracle, m=3),
        gt.audit_proxy(oracle),
        gt.plan(oracle),
    ):
        text = printed(result, encoding)
        assert len(text) > 50 and "\\u" not in text


def test_columns_stay_aligned_and_other_scripts_are_escaped():
    table = Table("Ω(D,θ̂)", ["Γ", "b"], [["β²", "1"], ["法", "2"]])
    lines = ["Omega(D,theta_hat)", "Gamma   b", "------  -", "beta²   1", "\\u6cd5  2"]
    assert printed(table, "cp1252").splitlines() == lines
    assert printed(table, "utf-8").startswith("Ω(D,θ̂)\nΓ ")


def test_a_file_opened_without_an_encoding_is_allowed_for(monkeypatch):
    monkeypatch.setattr("locale.getpreferredencoding", lambda set_locale: "cp1252")
    assert str(Table("Γ", [], [])) == "Gamma"
