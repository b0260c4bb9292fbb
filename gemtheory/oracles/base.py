"""What the oracles share: the sampling design, and the step from fitted parameters to `Runs`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from gemtheory.errors import InputError
from gemtheory.rows import Rows
from gemtheory.runs import TRAIN_LOSSES_KEPT, Design, Runs, mean_and_spread


@dataclass(frozen=True)
class Exact:
    """True values, under the names that `decompose` gives their estimates.

    Attributes
    ----------
    test_variance, train_variance, squared_bias, var_train_loss
        A, B, C and V.
    proxy
        The mean square of the test loss.
    train_loss, test_loss
        The expected losses.
    """

    test_variance: float
    train_variance: float
    squared_bias: float
    var_train_loss: float
    proxy: float
    train_loss: float
    test_loss: float

    @property
    def squared_gap(self) -> float:
        return self.train_variance + self.squared_bias

    @property
    def gamma(self) -> float:
        return self.test_variance + self.squared_gap

    @property
    def proxy_error(self) -> float:
        return self.proxy - self.gamma

    @property
    def slack(self) -> float:
        return self.var_train_loss - self.train_variance

    @property
    def gap(self) -> float:
        return self.test_loss - self.train_loss


@dataclass(frozen=True, kw_only=True, eq=False)
class Simulation(ABC):
    """A learner with training sets of `n` examples, judged on test sets of `m`."""

    n: int
    m: int

    def __post_init__(self) -> None:
        if self.n < 2 or self.m < 1:
            raise InputError(f"an oracle needs n ≥ 2 and m ≥ 1, not n = {self.n} and m = {self.m}")

    @abstractmethod
    def sample(self, rng: np.random.Generator, sets: int, size: int, test: bool) -> np.ndarray:
        """Examples [sets, size, …]."""

    @abstractmethod
    def fit(self, rng: np.random.Generator, train: np.ndarray, orders: int) -> np.ndarray:
        """θ̂ for each training set. Each `orders` rows in turn share a seed."""

    @abstractmethod
    def losses_of(self, fitted: np.ndarray, examples: np.ndarray) -> np.ndarray:
        """Losses [R, size], for examples [R or 1, size, …]."""

    @abstractmethod
    def repeats(self, rng: np.random.Generator, train: np.ndarray, fitted: np.ndarray) -> dict[str, np.ndarray]:
        """The columns that tell B from C, such as `hypothesis`, or `twin_train_loss` from another D with the same θ̂."""

    def predictions(self, fitted: np.ndarray, test: np.ndarray) -> dict[str, np.ndarray]:
        """The arrays that `bias_variance` needs, on one test set [size, …], if the oracle makes predictions."""
        return {}

    def run(
        self,
        draws: int,
        *,
        seeds: int = 1,
        orders: int = 1,
        test_size: int | None = None,
        shared_test: bool = False,
        root_seed: int | np.random.SeedSequence = 0,
    ) -> Runs:
        """Fit learners to sampled data. Oracles of one kind get the same data from the same seed.

        Parameters
        ----------
        draws, seeds, orders
            Each of `draws` training sets is fitted `seeds` × `orders` times.
        test_size
            How many test examples score each run; by default `m`.
        shared_test
            Whether all draws are scored on the same examples.
        root_seed
            The source of all randomness.

        Returns
        -------
        Runs
            Ready for any analysis.
        """
        size, each = test_size or max(self.m, 2), seeds * orders
        if min(draws, seeds, orders, size - 1) < 1:
            raise InputError("draws, seeds and orders must be at least 1, and test_size at least 2")
        rng = np.random.default_rng(root_seed)
        train = self.sample(rng, draws, self.n, test=False).repeat(each, axis=0)
        test = self.sample(rng, 1 if shared_test else draws, size, test=True)
        fitted = self.fit(rng, train, orders)
        train_losses = self.losses_of(fitted, train)
        test_losses = self.losses_of(fitted, test if shared_test or each == 1 else test.repeat(each, axis=0))

        draw, seed, order = np.indices((draws, seeds, orders)).reshape(3, -1)
        columns = {"objective": np.full(len(draw), type(self).__name__), "draw": draw, "seed": seed, "order": order}
        columns["train_loss"], columns["train_loss_spread"] = mean_and_spread(train_losses).T
        columns["test_loss"], columns["test_loss_spread"] = mean_and_spread(test_losses).T
        arrays = {"test_losses": test_losses, "train_losses": train_losses[:, :TRAIN_LOSSES_KEPT]}
        arrays["features"] = fitted.reshape(len(draw), -1).astype(float)
        if shared_test:
            arrays |= self.predictions(fitted, test[0])
        return Runs(
            columns | self.repeats(rng, train, fitted),
            {name: Rows.holding(array) for name, array in arrays.items()},
            Design("fresh", shared_test, self.n, size),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Oracle(Simulation):
    """A learner whose Γ and terms are known."""

    @abstractmethod
    def exact(self) -> Exact:
        """The true Γ and its terms, for test sets of `m` examples."""
