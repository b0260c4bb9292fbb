"""Measure why a network's test loss differs from its training loss, with honest error bars.

Names load on first use, so `GEMLoss` needs only torch, and analysis needs no torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_SUBPACKAGES = ("data", "models", "oracles", "plots")
_NAMES = {
    "analysis.audit": ("audit_frame", "audit_proxy"),
    "analysis.bias_and_variance": ("bias_variance",),
    "analysis.classes": ("gap_by_class",),
    "analysis.comparison": ("compare",),
    "analysis.components": ("split_variance",),
    "analysis.decomposition": ("Decomposition", "decompose"),
    "analysis.estimates": ("Bracket", "Estimate"),
    "analysis.planning": ("plan",),
    "analysis.proposition": ("check_proposition",),
    "analysis.summary": ("difference", "estimate", "estimate_frame"),
    "analysis.theorem": ("check_conditional", "check_theorem"),
    "errors": ("GemTheoryError", "InputError", "RunsFailed", "StoreError"),
    "learners.own_loop": ("Run",),
    "runner.cost": ("cost",),
    "runner.run": ("run",),
    "runner.trained": ("examples", "networks", "rescore"),
    "losses": ("GEMLoss", "gem_penalty"),
    "study.objectives": (
        "DOM",
        "ERM",
        "GEM",
        "Batch",
        "CleanPlusShifted",
        "ConfidencePenalty",
        "Dropout",
        "HeldOutGEM",
        "LabelSmoothing",
        "Objective",
        "StabilityTraining",
        "StepMatchedERM",
    ),
    "readers": ("read_runs",),
    "study.method": ("Method",),
    "study.recipe": ("Recipe",),
    "runs": ("Runs",),
    "store.loading": ("load", "load_sweep"),
    "store.merging": ("merge",),
    "store.status": ("status",),
    "study.study": ("Study",),
    "study.files": ("read_study",),
    "study.sweeps": ("Sweep",),
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}
__all__ = [*_SUBPACKAGES, *_MODULE_OF]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
