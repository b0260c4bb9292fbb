"""Sources that make a fresh D and T for every draw."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from gemtheory.data.examples import Examples, Symmetry
from gemtheory.data.sampling import Draw, Sample, Sampler, Source
from gemtheory.errors import InputError
from gemtheory.runs import Design
from gemtheory.seeds import Purpose, derive, seed_globals, stream
from gemtheory.settings import Positive, Weight

Size = Annotated[int, Field(ge=2, le=10**8)]
Make = Callable[[int, int], Examples]  # from a size and a key


@dataclass(frozen=True, eq=False)
class Generator(Source):
    """`sample(n, rng)` or `sample(n)` returns n independent examples as (x, y).

    The global generators of NumPy, torch and `random` are seeded for each call. `test_sample` gives T another law.
    See `Arrays` for `symmetry`.
    """

    sample: Callable[..., Any]
    n_train: Size
    n_test: Size = 1000
    test_sample: Callable[..., Any] | None = None
    symmetry: Symmetry | None = None

    def open(self) -> Sampler:
        train, test = (partial(_call, f, _takes_rng(f)) for f in (self.sample, self.test_sample or self.sample))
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
        functions = {"sample": self.sample, "test_sample": self.test_sample, "symmetry": self.symmetry}
        return FreshSampler(train, test, self.n_train, self.n_test, self.symmetry, functions | {"examples": made})


@dataclass(frozen=True, eq=False)
class Spirals(Source):
    """Two arms of radius 1, each the other's reflection through the centre, with Gaussian `noise` on both axes.

    Points are spread about evenly along an arm, and each label is a fair coin. `symmetric` trains with the reflection.
    """

    n_train: Size = 800
    n_test: Size = 200
    noise: Weight = 0.05
    turns: Positive = 1.5
    symmetric: bool = False

    def open(self) -> Sampler:
        symmetry = _reflect if self.symmetric else None
        return FreshSampler(self._make, self._make, self.n_train, self.n_test, symmetry, {"spirals": self})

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
    """A square of probes [points², 2] about the origin, row by row, for drawing decision boundaries."""
    axis = np.linspace(-extent, extent, points, dtype=np.float32)
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)


class FreshSampler(Sampler):
    def __init__(self, train: Make, test: Make, n: int, m: int, symmetry: Symmetry | None, law: dict[str, Any]) -> None:
        self.make_train, self.make_test, self.symmetry, self.law = train, test, symmetry, law
        self.train_rows, self.test_rows, self.symmetric = np.arange(n), np.arange(m), symmetry is not None
        self.design = Design("fresh", False, n, m)

    def draw(self, root_seed: int, draw: int) -> Draw:
        train_key, test_key = (int(stream(root_seed, p, draw)) for p in (Purpose.TRAIN_DATA, Purpose.TEST_DATA))
        train = Sample(self.make_train(len(self.train_rows), train_key), self.train_rows)
        if self.symmetry:  # random flips make the law symmetric even if the user's is not
            flips = derive(train_key, train.rows) >> np.uint64(63)
            train = Sample(train.examples.with_mirrors(self.symmetry), 2 * train.rows + flips.astype(np.int64))
        return Draw(train, Sample(self.make_test(len(self.test_rows), test_key), self.test_rows))

    def identity(self) -> dict[str, Any]:
        return self.law | {"n_train": len(self.train_rows), "n_test": len(self.test_rows)}


def _takes_rng(function: Callable[..., Any]) -> bool | str:
    """The keyword that takes a generator, True if the second argument does, or False."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    if any(parameter.name == "rng" for parameter in parameters):
        return "rng"
    return any(p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)


def _call(function: Callable[..., Any], takes_rng: bool | str, n: int, key: int) -> Examples:
    seed_globals(key)
    rng = np.random.default_rng(key)
    made = function(n, rng=rng) if takes_rng == "rng" else function(n, rng) if takes_rng else function(n)
    if not isinstance(made, tuple | list) or len(made) != 2:
        raise InputError(f"the data function must return a pair (x, y), not {type(made).__name__}")
    examples = Examples.checked(made[0], made[1], "the data function's x", "its y")
    if len(examples) != n:
        raise InputError(f"the data function was asked for {n} examples and gave {len(examples)}")
    # The function may fill the same arrays again on its next call.
    return Examples(np.array(examples.inputs), np.array(examples.targets))


def _varies(examples: Examples) -> bool:
    inputs = np.asarray(examples.inputs)
    return bool((inputs != inputs[0]).any())


def _coarse(examples: Examples) -> list[Any]:
    """A summary that an edit to the law changes, but another processor's last bit of a sine does not."""
    summary: list[Any] = []
    for values in (np.asarray(examples.inputs), examples.targets):
        if values.dtype.kind in "US":
            summary.append(values)
        else:
            weights = 1 + derive(0, np.arange(values.size)) / 2.0**64
            summary += [values.shape, *(f"{weights @ v.ravel():.4e}" for v in (values.clip(min=0), values.clip(max=0)))]
    return summary


def _reflect(points: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return -points, 1 - labels
