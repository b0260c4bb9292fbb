"""Sources that make a fresh D and T for every draw."""

import copy
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from gemtheory.data.examples import Examples, Symmetry, classes_in, group_numbers
from gemtheory.data.nested import leaves, map_leaves
from gemtheory.data.sampling import BuiltInSource, Draw, Sample, Sampler
from gemtheory.digests import rough_digest
from gemtheory.errors import InputError, first_line
from gemtheory.runs import Design
from gemtheory.seeds import Purpose, derive, seed_globals, stream
from gemtheory.settings import Positive, Weight
from gemtheory.usercode.descriptions import describe

Size = Annotated[int, Field(ge=2, le=10**8)]
Make = Callable[[int, int], Examples]  # from a size and a key
EXAMPLES_TO_FIND_CLASSES = 2000
MAX_TOP_UPS = 1000


@dataclass(frozen=True, eq=False)
class Generator(BuiltInSource):
    """Your own law of examples, from which each draw takes a fresh training set and test set.

    Parameters
    ----------
    sample
        `sample(n, rng)` or `sample(n)` returns n independent examples as (x, y). The global generators of NumPy, torch
        and `random` are seeded for each call.
    n_train, n_test
        The sizes of the two sets.
    test_sample
        Another law for the test set.
    symmetry
        As in `Arrays`.
    groups
        If true, `sample` returns (x, y, the group of each example), and only the groups need be independent.
    validation
        A count, or a share of `n_train`: a further fresh sample.
    label_noise
        The share of training and validation labels that are changed to another class.
    """

    sample: Callable[..., Any]
    n_train: Size
    n_test: Size = 1000
    test_sample: Callable[..., Any] | None = None
    symmetry: Symmetry | None = None
    groups: bool = field(default=False, kw_only=True)

    def open(self) -> Sampler:
        # Described before they are called, as a call may change what they hold.
        functions = describe({"sample": self.sample, "test_sample": self.test_sample, "symmetry": self.symmetry})
        laws = (self.sample, self.test_sample or self.sample)
        train, test = (partial(_call, law, _takes_rng(law), self.groups) for law in laws)
        made = []
        for make, size in ((train, self.n_train), (test, self.n_test)):
            first, again, second = (make(size, int(derive(0, label))) for label in (0, 0, 1))
            if first.digest != again.digest:
                raise InputError(
                    "the data function is not repeatable, so objectives could not be paired; draw from its rng "
                    "argument or the global generators, not from a generator of its own"
                )
            if first.digest == second.digest and _varies(first):
                raise InputError(
                    "the data function gives the same examples in every draw; it must not set its own seed"
                )
            made += [_coarse(first), _coarse(second)]
        return FreshSampler(self, train, test, self.symmetry, functions | {"examples": made})


@dataclass(frozen=True, eq=False)
class Spirals(BuiltInSource):
    """Two spiral arms of radius 1, each the other's reflection through the centre. Every draw has fresh points.

    Points are spread about evenly along an arm, and each label is a fair coin.

    Parameters
    ----------
    n_train, n_test, validation, label_noise
        As in `Generator`.
    noise
        The standard deviation of Gaussian noise on both axes.
    turns
        Of each arm about the centre.
    symmetric
        Train with the reflection as a symmetry; see `Arrays`.
    """

    n_train: Size = 800
    n_test: Size = 200
    noise: Weight = 0.05
    turns: Positive = 1.5
    symmetric: bool = False

    def open(self) -> Sampler:
        symmetry = _reflect if self.symmetric else None
        return FreshSampler(self, self._make, self._make, symmetry, {"spirals": self})

    def sample(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        labels, radius = rng.integers(2, size=n), np.sqrt(rng.random(n, np.float32))
        angle = 2 * math.pi * self.turns * radius
        points = self.noise * rng.standard_normal((n, 2), np.float32)
        radius *= (1 - 2 * labels).astype(np.float32)
        points[:, 0] += radius * np.cos(angle)
        points[:, 1] += radius * np.sin(angle)
        return points, labels

    def _make(self, n: int, key: int) -> Examples:
        return Examples(*self.sample(n, np.random.default_rng(key)))


def grid(extent: float = 1.25, points: int = 101) -> np.ndarray:
    """A square of inputs about the origin, as a study's `probes`, for drawing decision boundaries.

    Parameters
    ----------
    extent, points
        Each axis has `points` values from −`extent` to `extent`.

    Returns
    -------
    numpy.ndarray
        [points², 2], row by row.
    """
    axis = np.linspace(-extent, extent, points, dtype=np.float32)
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)


class FreshSampler(Sampler):
    def __init__(
        self, source: Generator | Spirals, train: Make, test: Make, symmetry: Symmetry | None, law: dict[str, Any]
    ) -> None:
        self.make_train, self.make_test, self.symmetry, self.law = train, test, symmetry, law
        self.train_rows, self.test_rows = np.arange(source.n_train), np.arange(source.n_test)
        self.symmetric, self.validation_size = symmetry is not None, source.validation_size(source.n_train)
        self.design = Design("fresh", False, source.n_train, source.n_test, notices=tuple(source.noise_notices()))
        if self.validation_size:
            self.law |= {"validation": self.validation_size}
        if source.label_noise:
            self.law |= {"label_noise": source.label_noise}
            classes = classes_in(train(max(source.n_train, EXAMPLES_TO_FIND_CLASSES), 0).targets, "label_noise")
            self.make_train = partial(_with_label_noise, train, source.label_noise, classes)
        if isinstance(source, Generator) and source.groups:
            in_train, in_test = (len(np.unique(np.asarray(sample.examples.groups))) for sample in self.draw(0, 0))
            self.design = replace(self.design, train_groups=in_train, test_groups=in_test)

    def draw(self, root_seed: int, draw: int) -> Draw:
        train_key, test_key = (int(stream(root_seed, p, draw)) for p in (Purpose.TRAIN_DATA, Purpose.TEST_DATA))
        train = Sample(self.make_train(len(self.train_rows), train_key), self.train_rows)
        if self.symmetry:  # random flips make the law symmetric even if the user's is not
            flips = derive(train_key, train.rows) >> np.uint64(63)
            train = Sample(train.examples.with_mirrors(self.symmetry), 2 * train.rows + flips.astype(np.int64))
        return Draw(train, Sample(self.make_test(len(self.test_rows), test_key), self.test_rows))

    def validation(self, root_seed: int, draw: int) -> Sample:
        key = int(stream(root_seed, Purpose.VALIDATION_DATA, draw))
        return Sample(self.make_train(self.validation_size, key), np.arange(self.validation_size))

    def without_label(self, ignored: int) -> Sampler:
        labelled = copy.copy(self)
        labelled.make_train = partial(_only_labelled, self.make_train, ignored)
        labelled.make_test = partial(_only_labelled, self.make_test, ignored)
        labelled.law = self.law | {"ignored": ignored}
        return labelled

    def identity(self) -> dict[str, Any]:
        return self.law | {"n_train": len(self.train_rows), "n_test": len(self.test_rows)}


def _with_label_noise(make: Make, share: float, classes: np.ndarray, n: int, key: int) -> Examples:
    return make(n, key).with_label_noise(share, classes, int(derive(key, Purpose.LABEL_NOISE)))


def _only_labelled(make: Make, ignored: int, n: int, key: int) -> Examples:
    """Further examples take the place of those that have no label but `ignored`."""
    parts: list[Examples] = []
    for attempt in range(MAX_TOP_UPS):
        made = make(n, int(derive(key, attempt)) if attempt else key)
        parts.append(made.take(np.flatnonzero(made.has_label_other_than(ignored))))
        if sum(map(len, parts)) >= n:
            return Examples.joined(parts).take(np.arange(n))
    raise InputError(f"the data function gives hardly any label other than {ignored}")


def _takes_rng(function: Callable[..., Any]) -> bool | str:
    """The keyword that takes a generator, True if the second argument does, or False."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    if any(parameter.name == "rng" for parameter in parameters):
        return "rng"
    return any(p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)


def _call(function: Callable[..., Any], takes_rng: bool | str, grouped: bool, n: int, key: int) -> Examples:
    seed_globals(key)
    try:
        if takes_rng == "rng":
            made = function(n, rng=np.random.default_rng(key))
        elif takes_rng:
            made = function(n, np.random.default_rng(key))
        else:
            made = function(n)
    except (TypeError, ValueError, LookupError) as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(
            f"the data function, called as sample({n}) or sample({n}, rng), failed with {cause}"
        ) from error
    if not isinstance(made, tuple | list) or len(made) != (3 if grouped else 2):
        got = f"{len(made)} values" if isinstance(made, tuple | list) else type(made).__name__
        raise InputError(f"the data function must return a pair (x, y), or (x, y, groups) if groups=True, not {got}")
    examples = Examples.checked(made[0], made[1], "the data function's x", "its y")
    if len(examples) != n:
        raise InputError(f"the data function was asked for {n} examples and gave {len(examples)}")
    # The function may fill the same arrays again on its next call.
    groups = group_numbers(made[2], "the data function's groups", n) if grouped else None
    return Examples(map_leaves(np.array, examples.inputs), np.array(examples.targets), groups=groups)


def _varies(examples: Examples) -> bool:
    return any((part != part[0]).any() for part in leaves(examples.inputs))


def _coarse(examples: Examples) -> list[Any]:
    """A summary that shows a change in a file that the law reads, but not another processor's last bit of a sine."""
    arrays = [*leaves(examples.inputs), examples.targets]
    return [values if values.dtype.kind in "US" else rough_digest(values) for values in arrays]


def _reflect(points: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return -points, 1 - labels
