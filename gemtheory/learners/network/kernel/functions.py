"""exp, log, tanh and erf from arithmetic that works on whole vectors, good to a few units in the last place.

The error of erf is not relative to its value, but to 1.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np
import torch

from gemtheory.learners.network.kernel.expressions import REDUCTIONS, Expr, constant, parts_of

LN2_HIGH = 0.693359375  # so few bits that its multiples are exact
LN2_LOW = -2.12194440054690582768e-4
ERF_LIMIT = 6  # beyond which it rounds to 1


def _is_double(x: Expr) -> bool:
    return x.dtype == torch.float64


def _format(x: Expr) -> tuple[torch.dtype, int, int]:
    """The integer type of the same size, the number of bits after the point, and the exponent's bias."""
    return (torch.int64, 52, 1023) if _is_double(x) else (torch.int32, 23, 127)


def _reinterpreted(x: Expr, dtype: torch.dtype) -> Expr:
    return Expr("bitcast", (x,), dtype)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The constant term comes first."""
    total = constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _split(x: Expr) -> tuple[Expr, Expr]:
    """An integer n and a small f with exp(x) = 2ⁿ (1 + f)."""
    integer, places, _ = _format(x)
    rounder = constant(1.5 * 2**places, x.dtype)  # adding it leaves the nearest integer in the low bits
    shifted = x * (1 / math.log(2)) + rounder
    nearest = shifted - rounder
    rest = nearest * -LN2_LOW + (nearest * -LN2_HIGH + x)
    series = _polynomial(rest, [1 / math.factorial(k) for k in range(2, 14 if _is_double(x) else 8)])
    return _reinterpreted(shifted, integer) - _reinterpreted(rounder, integer), series * (rest * rest) + rest


def _power_of_two(n: Expr, like: Expr) -> Expr:
    _, places, bias = _format(like)
    return _reinterpreted((n + bias).call("shift_left", places), like.dtype)


def exp(x: Expr) -> Expr:
    n, fraction = _split(x.clamp(-746, 710) if _is_double(x) else x.clamp(-104, 89))
    half = n.call("shift_right", 1)  # two factors, so that the result overflows and underflows as it should
    return (fraction + 1) * _power_of_two(half, x) * _power_of_two(n - half, x)


def _moderate_expm1(x: Expr) -> Expr:
    n, fraction = _split(x.clamp(-40, 40))
    scale = _power_of_two(n, x)
    return scale * fraction + (scale - 1)


def expm1(x: Expr) -> Expr:
    return (x > 40).where(exp(x), _moderate_expm1(x))


def tanh(x: Expr) -> Expr:
    grown = _moderate_expm1(x + x)
    return grown / (grown + 2)


def log(x: Expr) -> Expr:
    """log(2ⁿ m) = n log 2 + 2 artanh((m − 1)/(m + 1)), with m between √½ and √2."""
    integer, places, _ = _format(x)
    is_tiny = x < torch.finfo(x.dtype).tiny
    bits = _reinterpreted(is_tiny.where(x * 2.0**places, x), integer)
    n = (bits - _reinterpreted(constant(math.sqrt(0.5), x.dtype), integer)).call("shift_right", places)
    m = _reinterpreted(bits - n.call("shift_left", places), x.dtype)
    ratio = (m - 1) / (m + 1)
    series = _polynomial(ratio * ratio, [2 / k for k in range(1, 23 if _is_double(x) else 11, 2)])
    finite = is_tiny.where(n - places, n).to(x.dtype) * math.log(2) + ratio * series
    special = x.eq(0).where(-math.inf, (x < 0).where(math.nan, x))
    return ((x > 0) & (x < math.inf)).where(finite, special)


def log1p(x: Expr) -> Expr:
    """The second term makes up for the rounding of 1 + x."""
    sum_ = Expr("rounded", (x,), x.dtype) + 1
    return log(sum_) + ((sum_ > 0) & (sum_ < 4)).where((x - (sum_ - 1)) / sum_, 0)


@cache
def _erfc_coefficients(degree: int) -> list[float]:
    """Of exp(x²) erfc(x), which is nearly a straight line in (x − 2)/(x + 2)."""

    x = ERF_LIMIT * np.linspace(0, 1, 1000) ** 3
    fit = np.polynomial.Chebyshev.fit((x - 2) / (x + 2), [math.exp(one * one) * math.erfc(one) for one in x], degree)
    return [float(one.real) for one in fit.convert(kind=np.polynomial.Polynomial).coef]


def erf(x: Expr) -> Expr:
    size = (abs(x) > ERF_LIMIT).where(ERF_LIMIT, abs(x))
    n, fraction = _split(-size * size)
    scaled = _polynomial((size - 2) / (size + 2), _erfc_coefficients(20 if _is_double(x) else 9))
    return (1 - (fraction + 1) * _power_of_two(n, x) * scaled).call("copysign", x)


def maximum(x: Expr, y: Expr) -> Expr:
    return ((x > y) | x.is_nan()).where(x, y)


def minimum(x: Expr, y: Expr) -> Expr:
    return ((x < y) | x.is_nan()).where(x, y)


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    f.__name__: f for f in (exp, expm1, tanh, log, log1p, erf, maximum, minimum)
}
# Roughly, in additions. The last three are the C library's, one lane at a time.
COSTS = {"div": 8, "sqrt": 10, "exp": 20, "expm1": 25, "tanh": 25, "log": 30, "log1p": 45, "erf": 40, "maximum": 2}
COSTS |= {"sin": 300, "cos": 300, "pow": 500}
COSTS |= dict.fromkeys(["constant", "axis", "index", "load", "rounded", *REDUCTIONS], 0)


def operation_count(exprs: Iterable[Expr]) -> int:
    """Roughly how much arithmetic these take together, apart from any reductions in them."""
    return sum(COSTS.get(part.op, 1) for part in parts_of(exprs, stop_at=REDUCTIONS))
