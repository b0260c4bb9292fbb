"""The analyses that suit some runs, as tables and as JSON."""

from collections.abc import Mapping
from typing import Any

from gemtheory.analysis.audit import audit_proxy
from gemtheory.analysis.comparison import compare
from gemtheory.analysis.components import split_variance
from gemtheory.analysis.decomposition import decompose
from gemtheory.errors import unknown
from gemtheory.runs import UNNAMED, Runs
from gemtheory.tables import Table


def baseline_of(runs: Runs, name: str | None = None) -> str:
    """`name` in any letter case; by default ERM, or else the first objective."""
    matches = [objective for objective in runs.objectives if objective.casefold() == (name or "erm").casefold()]
    if name and not matches:
        raise unknown("baseline", name, runs.objectives)
    return name if name and name in matches else (matches or runs.objectives)[0]


def tables(
    runs: Runs,
    m: int | None = None,
    level: float = 0.95,
    baseline: str | None = None,
    full: bool = False,
    margin: Mapping[str, float] | None = None,
) -> list[Table]:
    """The decomposition of each objective, then the comparison. `full` adds the proxy audit and the variance split."""
    found, baseline = [], baseline_of(runs, baseline)
    for objective in runs.objectives:
        terms = decompose(runs[objective], m, level)
        found.append(terms.table())
        if full:
            found.append(audit_proxy(runs[objective], m, level).table())
        if (
            full
            and runs.design.draws_known
            and not terms.setting.conditional
            and len(set(runs[objective].columns["seed"].tolist())) > 1
        ):
            found.append(split_variance(runs[objective], m, level).table())
    return found + ([compare(runs, baseline, m, level, margin=margin).table()] if len(runs.objectives) > 1 else [])


def as_json(
    runs: Runs,
    m: int | None = None,
    level: float = 0.95,
    baseline: str | None = None,
    margin: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """One decomposition if the runs name no objective; otherwise one for each, with its contrasts to the baseline."""
    results = {objective: decompose(runs[objective], m, level).to_dict() for objective in runs.objectives}
    if runs.objectives == [UNNAMED]:
        return results[UNNAMED]
    baseline = baseline_of(runs, baseline)
    for contrast in compare(runs, baseline, m, level, margin=margin).to_dict()["contrasts"] if len(results) > 1 else ():
        comparison = results[contrast.pop("objective")].setdefault("comparison", {"baseline": baseline})
        comparison[contrast.pop("metric")] = contrast
    return results
