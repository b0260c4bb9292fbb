"""What is measured besides the final losses. None of it changes training, so none of it tells runs apart."""

from dataclasses import dataclass, field
from typing import Any

from gemtheory.usercode.descriptions import describe


@dataclass(frozen=True, eq=False)
class Measures:
    curve_epochs: tuple[int, ...] = ()  # the last is the end of training
    shifts: tuple[Any, ...] = ()
    metrics: tuple[Any, ...] = ()
    probes: Any = None
    keep_weights: bool = False
    keep_outputs: bool = False
    description: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        # Described at once, as calling the user's functions may change what they hold.
        described = {
            "curve_epochs": list(self.curve_epochs),
            "shifts": describe(self.shifts),
            "metrics": describe(self.metrics),
            "probes": describe(self.probes),
            "keep_weights": self.keep_weights,
            "keep_outputs": self.keep_outputs,
        }
        object.__setattr__(self, "description", described)


def places_in(held: dict[str, Any], wanted: dict[str, Any]) -> dict[str, list[int]] | None:
    """Where stored runs, whose measures `held` describes, keep each wanted epoch, shift and metric; or None."""
    if any(wanted[name] and wanted[name] != held[name] for name in ("probes", "keep_weights", "keep_outputs")):
        return None
    if wanted["curve_epochs"] and wanted["curve_epochs"][-1:] != held["curve_epochs"][-1:]:
        return None
    places = {}
    for kind, name in (("curve", "curve_epochs"), ("shift", "shifts"), ("metric", "metrics")):
        if any(item not in held[name] for item in wanted[name]):
            return None
        places[kind] = [held[name].index(item) for item in wanted[name]]
    return places
