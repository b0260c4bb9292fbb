"""One study at several settings."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

from gemtheory.errors import InputError, unknown
from gemtheory.settings import check_keywords
from gemtheory.study import Study

MAX_POINTS = 10_000


class Sweep:
    """`study` at every combination of `grid`'s values and, if given, of the named `points`.

    Keys are dotted paths such as "data.n_train", "recipe.lr" or "objectives.gem.lam". "model.width" passes `width` to
    the model's factory.
    """

    def __init__(
        self,
        study: Study,
        grid: Mapping[str, Sequence[Any]] | None = None,
        *,
        points: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        axes = [list(points.items())] if points else []
        for path, values in (grid or {}).items():
            if isinstance(values, str | Mapping) or not hasattr(values, "__len__") or not len(values):
                raise InputError(f"the sweep over {path} needs a list of values, not {values!r}")
            axes.append([(f"{path}={value}", {path: value}) for value in values])
        count = math.prod(map(len, axes))
        if not axes or count > MAX_POINTS:
            raise InputError(f"a sweep needs a grid or points, with at most {MAX_POINTS:,} combinations")
        self.name = study.name
        self.studies: dict[str, Study] = {}
        for combination in itertools.product(*axes):
            label = ", ".join(name for name, _ in combination)
            changes = {path: value for _, some in combination for path, value in some.items()}
            self.studies[label] = changed(study, changes | {"name": f"{study.name}/{label}"})


def changed(target: Any, changes: Mapping[str, Any], where: str = "") -> Any:
    """A copy of `target` with the values at dotted paths replaced, all at once, as they may depend on each other."""
    direct = {path: value for path, value in changes.items() if "." not in path}
    nested: dict[str, dict[str, Any]] = {}
    for path, value in changes.items():
        if path not in direct:
            head, rest = path.split(".", 1)
            nested.setdefault(head, {})[rest] = value
    if where == "model." and not nested:
        check_keywords(target, direct, "the model's factory")
        return partial(target, **direct)
    if is_dataclass(target):
        current = {item.name: getattr(target, item.name) for item in fields(target)}
    else:
        current = dict(target) if isinstance(target, Mapping) else {}
    for name in (*direct, *nested):
        if name not in current:
            raise unknown("setting", where + name, [where + known for known in current])
    direct |= {name: changed(current[name], inner, f"{where}{name}.") for name, inner in nested.items()}
    return current | direct if isinstance(target, Mapping) else replace(target, **direct)
