"""Rules for the usual activations, normalisations and losses.

torch has decompositions of these too, but they import sympy, and give formulas that take more passes over memory.
"""

import math
from collections.abc import Sequence
from typing import Any

from gemtheory.learners.network.kernel.expressions import constant
from gemtheory.learners.network.kernel.operations import Effects, Rule, rule
from gemtheory.learners.network.kernel.values import Value, positions

MEAN, SUM = 1, 2  # torch's codes for a loss's reduction
GELU_SCALE, GELU_CUBE = math.sqrt(2 / math.pi), 0.044715


def sigmoid(x: Value) -> Value:
    return 1 / (1 + (-x).call("exp"))


def softplus(x: Value) -> Value:
    return x.call("maximum", 0) + (-abs(x)).call("exp").call("log1p")


ACTIVATIONS: dict[str, Rule] = {
    "relu": lambda x: (x < 0).where(0, x),
    "threshold_backward": lambda gradient, x, threshold: (x <= threshold).where(0, gradient),
    "leaky_relu": lambda x, slope=0.01: (x > 0).where(x, x * slope),
    "leaky_relu_backward": lambda gradient, x, slope, _: (x > 0).where(gradient, gradient * slope),
    "hardtanh": lambda x, low=-1, high=1: x.clamp(low, high),
    "hardtanh_backward": lambda gradient, x, low, high: ((x <= low) | (x >= high)).where(0, gradient),
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "sigmoid": sigmoid,
    "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": lambda gradient, x: gradient * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
    "softplus": lambda x, beta=1, threshold=20: (x * beta > threshold).where(x, softplus(x * beta) / beta),
    "softplus_backward": lambda gradient, x, beta, limit: gradient * (x * beta > limit).where(1, sigmoid(x * beta)),
    "mish": lambda x: x * softplus(x).call("tanh"),
    "log_sigmoid_forward": lambda x: (-softplus(-x), None),
    "log_sigmoid_backward": lambda gradient, x, _: gradient * sigmoid(-x),
}
for _name, _formula in ACTIVATIONS.items():
    rule(_name)(_formula)


@rule("elu")
def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return (x > 0).where(x * scale, (x * input_scale).call("expm1") * (alpha * scale))


rule("celu")(lambda x, alpha=1: elu(x, alpha, 1, 1 / alpha))


@rule("elu_backward")
def elu_backward(gradient: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value) -> Value:
    below = x + alpha * scale if is_result else (x * input_scale).call("exp") * (alpha * scale)
    return gradient * (x <= 0).where(below * input_scale, scale)


def _gelu_gate(x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        return 0.5 * (GELU_SCALE * (x + GELU_CUBE * x * x * x)).call("tanh") + 0.5
    return 0.5 * (x * math.sqrt(0.5)).call("erf") + 0.5


rule("gelu")(lambda x, approximate="none": x * _gelu_gate(x, approximate))


@rule("gelu_backward")
def gelu_backward(gradient: Value, x: Value, approximate: str = "none") -> Value:
    gate = _gelu_gate(x, approximate)
    if approximate == "tanh":
        slope = 2 * GELU_SCALE * gate * (1 - gate) * (1 + 3 * GELU_CUBE * x * x)
    else:
        slope = (-0.5 * x * x).call("exp") * (GELU_SCALE / 2)
    return gradient * (gate + x * slope)


@rule("_log_softmax")
def log_softmax(x: Value, dim: int, half_to_float: bool) -> Value:
    shifted = x - x.reduce("amax", [dim], keepdim=True)
    return shifted - shifted.call("exp").sum([dim], keepdim=True).call("log")


@rule("_softmax")
def softmax(x: Value, dim: int, half_to_float: bool) -> Value:
    powers = (x - x.reduce("amax", [dim], keepdim=True)).call("exp")
    return powers * (1 / powers.sum([dim], keepdim=True))


@rule("_log_softmax_backward_data")
def log_softmax_backward(gradient: Value, y: Value, dim: int, dtype: Any) -> Value:
    return gradient - y.call("exp") * gradient.sum([dim], keepdim=True)


@rule("_softmax_backward_data")
def softmax_backward(gradient: Value, y: Value, dim: int, dtype: Any) -> Value:
    return y * (gradient - (gradient * y).sum([dim], keepdim=True))


@rule("native_layer_norm")
def layer_norm(x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, eps: float) -> Any:
    axes = range(-len(shape), 0)
    mean = x.mean(axes, keepdim=True)
    scale = 1 / (((x - mean) * (x - mean)).mean(axes, keepdim=True) + eps).call("sqrt")
    y = (x - mean) * scale * (weight or 1)
    return y + bias if bias else y, mean, scale


@rule("native_layer_norm_backward")
def layer_norm_backward(
    gradient: Value, x: Value, shape: Sequence[int], mean: Value, scale: Value, weight: Value | None, *_: Any
) -> Any:
    inner, outer = range(-len(shape), 0), range(x.ndim - len(shape))
    standard, inward = (x - mean) * scale, gradient * (weight or 1)
    of_x = (
        inward - inward.mean(inner, keepdim=True) - standard * (inward * standard).mean(inner, keepdim=True)
    ) * scale
    if not outer:
        return of_x, gradient * standard, gradient
    return of_x, (gradient * standard).sum(outer), gradient.sum(outer)


@rule("native_batch_norm", effects=True)
def batch_norm(
    effects: Effects,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value,
    running_variance: Value,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    mean, variance = running_mean, running_variance
    if training:
        axes, count = [0, *range(2, x.ndim)], math.prod(x.shape) / x.shape[1]
        mean = x.mean(axes)
        centred = x - mean.laid_along([1], x.ndim)
        variance = (centred * centred).mean(axes)
        for running, new in (running_mean, mean), (running_variance, variance * (count / (count - 1))):
            if running is not None:
                effects.changes.append((running, running * (1 - momentum) + new * momentum))
    scale = 1 / (variance + eps).call("sqrt")
    y = (x - mean.laid_along([1], x.ndim)) * (scale * (weight or 1)).laid_along([1], x.ndim)
    return y + bias.laid_along([1], x.ndim) if bias else y, mean, scale


@rule("native_batch_norm_backward")
def batch_norm_backward(
    gradient: Value,
    x: Value,
    weight: Value | None,
    running_mean: Value,
    running_variance: Value,
    mean: Value,
    scale: Value,
    training: bool,
    eps: float,
    wanted: Any,
) -> Any:
    if not training:
        mean, scale = running_mean, 1 / (running_variance + eps).call("sqrt")
    axes, share = [0, *range(2, x.ndim)], x.shape[1] / math.prod(x.shape)
    centred = x - mean.laid_along([1], x.ndim)
    of_bias, moment = gradient.sum(axes), (gradient * centred).sum(axes)
    if training:
        slope = (moment * scale * scale * share).laid_along([1], x.ndim)
        gradient = gradient - (of_bias * share).laid_along([1], x.ndim) - centred * slope
    return gradient * (scale * (weight or 1)).laid_along([1], x.ndim), moment * scale, of_bias


def _reduced_loss(losses: Value, reduction: int) -> Value:
    return losses.mean() if reduction == MEAN else losses.sum() if reduction == SUM else losses


def _label_weights(x: Value, labels: Value, weight: Value | None, ignored: int) -> tuple[Value, Value, int]:
    """Where the labels point to in `x`, the weight of each class, and the classes' axis."""
    axis = min(x.ndim - 1, 1)
    labels = labels.laid_along([k for k in range(x.ndim) if k != axis], x.ndim)
    chosen = positions(x.shape, axis).eq(labels)
    if ignored >= 0:
        chosen = chosen & labels.call("ne", ignored)
    return chosen, weight.laid_along([axis], x.ndim) if weight else Value((), constant(1, x.dtype)), axis


@rule("nll_loss_forward", "nll_loss2d_forward", effects=True)
def nll_loss(effects: Effects, x: Value, labels: Value, weight: Value | None, reduction: int, ignored: int) -> Any:
    chosen, weights, axis = _label_weights(x, labels, weight, ignored)
    effects.require_below(labels.eq(ignored).where(0, labels), x.shape[axis])
    losses, count = -chosen.where(x * weights, 0).sum([axis]), chosen.where(weights, 0).sum()
    return losses.sum() / count if reduction == MEAN else _reduced_loss(losses, reduction), count


@rule("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(
    gradient: Value, x: Value, labels: Value, weight: Value | None, reduction: int, ignored: int, count: Value
) -> Value:
    chosen, weights, axis = _label_weights(x, labels, weight, ignored)
    if gradient.ndim:
        gradient = gradient.laid_along([k for k in range(x.ndim) if k != axis], x.ndim)
    return chosen.where(-(gradient / count if reduction == MEAN else gradient) * weights, 0)


@rule("binary_cross_entropy_with_logits")
def binary_cross_entropy(
    x: Value, targets: Value, weight: Value | None = None, positive: Value | None = None, reduction: int = MEAN
) -> Value:
    losses = (1 - targets) * x + softplus(-x) * ((positive - 1) * targets + 1 if positive else 1)
    return _reduced_loss(losses * (weight or 1), reduction)
