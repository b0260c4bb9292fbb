"""One study at several settings."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from gemtheory.errors import InputError
from gemtheory.sharing import sharing
from gemtheory.study.changes import changed
from gemtheory.study.study import Study

MAX_POINTS = 10_000
LONGEST_LABEL = 60


class Sweep:
    """A study at several settings, each of which is a point. `gt.run` gives a dict of their runs by label.

    Parameters
    ----------
    study
        What the points have in common.
    grid
        Lists of values by dotted path, such as "data.n_train", "recipe.lr" or "objectives.gem.lam". Every combination
        is a point. "model.width" passes `width` to the model's factory, or sets it in an estimator, and
        "objectives.gem.lr" changes the recipe of one arm.
    points
        Named combinations of such settings. Each is combined with the whole grid.

    Examples
    --------
    >>> study = gt.Study("spirals", gt.data.Spirals(), gt.models.factory("mlp"))
    >>> list(gt.Sweep(study, {"model.width": [8, 32]}).studies)
    ['model.width=8', 'model.width=32']
    """

    def __init__(
        self,
        study: Study,
        grid: Mapping[str, Sequence[Any]] | None = None,
        *,
        points: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        grid, points = grid or {}, points or {}
        for path, values in grid.items():
            if isinstance(values, str | Mapping) or not hasattr(values, "__len__") or not len(values):
                raise InputError(f"the sweep over {path} needs a list of values, not {values!r}")
        if not (grid or points) or math.prod(map(len, grid.values())) * max(len(points), 1) > MAX_POINTS:
            raise InputError(f"a sweep needs a grid or points, with at most {MAX_POINTS:,} combinations")
        axes = [list(points.items())] if points else []
        for path, values in grid.items():
            axes.append([(f"{path}={label}", {path: v}) for label, v in zip(labels_of(values), values, strict=True)])
        self.name, self.base = study.name, study
        self.paths = sorted({*grid, *(path for changes in points.values() for path in changes)})
        self.studies: dict[str, Study] = {}
        with sharing():
            for combination in itertools.product(*axes):
                label = ", ".join(name for name, _ in combination)
                changes = {path: value for _, some in combination for path, value in some.items()}
                self.studies[label] = changed(study, changes | {"name": f"{study.name}/{label}"})


def labels_of(values: Sequence[Any]) -> list[str]:
    """A text for each value that is the same in every process. Those that read alike are numbered."""
    labels = []
    for value in values:
        text = str(value)
        if hasattr(value, "__name__") or " at 0x" in text or len(text) > LONGEST_LABEL or not text.isprintable():
            named = value.func if isinstance(value, partial) else value
            text = getattr(named, "__name__", type(named).__name__)
        labels.append(text)
    totals, seen = Counter(labels), Counter[str]()
    for index, text in enumerate(labels):
        if totals[text] > 1:
            seen[text] += 1
            labels[index] = f"{text} #{seen[text]}"
    return labels
