"""Learners that really fit sampled data, and whose Γ and terms are known exactly, or closely bounded."""

from gemtheory.oracles.base import Exact, Oracle
from gemtheory.oracles.finite import Bank, Finite
from gemtheory.oracles.fresh_networks import FreshNetworks
from gemtheory.oracles.gaussian import GaussianMean
from gemtheory.oracles.least_squares import LeastSquares
from gemtheory.oracles.pool_networks import PoolNetworks
from gemtheory.oracles.small_network import SmallNetwork

_OUTCOMES = (0.5, 0.3, 0.2)
_LOSSES = ((0, 1, 2), (1, 0, 3), (2, 2, 0))

# Proposition 1 is an equality in G1, O1 and O2, and strict in the others.
EXAMPLES: dict[str, Oracle] = {
    "G1": GaussianMean(n=20, m=20),
    "G2": GaussianMean(n=10, m=50, sigma=2, mu=1, shrinkage=0.5, shift=0.5),
    "O1": LeastSquares(n=30, m=50, p=5),
    "O2": LeastSquares(n=40, m=20, p=20, sigma=0.5),
    "F1": Finite(n=4, m=3, probabilities=_OUTCOMES, losses=_LOSSES),
    "F2": Finite(n=4, m=3, probabilities=_OUTCOMES, losses=_LOSSES, inverse_temperature=2),
}

__all__ = [
    "EXAMPLES",
    "Bank",
    "Exact",
    "Finite",
    "FreshNetworks",
    "GaussianMean",
    "LeastSquares",
    "Oracle",
    "PoolNetworks",
    "SmallNetwork",
]
