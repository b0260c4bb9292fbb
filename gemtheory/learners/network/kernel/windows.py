"""Rules for convolutions and pooling, which are reductions over a sliding window."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from gemtheory.learners.network.kernel.expressions import Expr, Shape, Unsupported, along, grid, index
from gemtheory.learners.network.kernel.operations import flip, rule
from gemtheory.learners.network.kernel.values import Value, computed, padded, placed, reduced


class Window(NamedTuple):
    """Each field has a number for each of the last axes of a tensor, over which the window slides."""

    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @classmethod
    def of(cls, rank: int, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1) -> "Window":
        """From torch's arguments, in which one number may stand for all."""
        lists = [[given] if isinstance(given, int) else given for given in (size, stride or size, padding, dilation)]
        return cls(*(tuple(given) * (rank // len(given)) for given in lists))

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation, strict=True)]

    def padded_shape(self, shape: Shape) -> Shape:
        return tuple(size + 2 * border for size, border in zip(shape, self._borders(len(shape)), strict=True))

    def pad(self, x: Value, fill: float = 0) -> Value:
        return padded(x, self._borders(x.ndim), self.padded_shape(x.shape), fill)

    def places(self, shape: Shape) -> Shape:
        """How many places the window takes along each axis."""
        sizes = self.padded_shape(shape)[-len(self.size) :]
        return tuple((n - span) // stride + 1 for n, span, stride in zip(sizes, self.spans, self.stride, strict=True))

    def under(self, places: Sequence[Expr], taps: Sequence[Expr]) -> list[Expr]:
        """The indices, in the padded tensor, of one tap of the window at one place."""
        axes = zip(places, self.stride, taps, self.dilation, strict=True)
        return [index((place, stride), (tap, dilation)) for place, stride, tap, dilation in axes]

    def spread(self, shape: Shape, source: Value, position: Sequence[Expr]) -> Value:
        """The reverse of reading under the window: `source` is added up at `position`, and the padding is cut off."""
        full = self.padded_shape(shape)
        overlaps = any(span > stride for span, stride in zip(self.spans, self.stride, strict=True))
        covers = not overlaps and math.prod(source.shape) == math.prod(full)
        total = placed(full, source, position, fill=None if covers else 0, adds=overlaps)
        inside = (index((along(axis), 1), offset=border) for axis, border in enumerate(self._borders(len(shape))))
        return Value(shape, total.at(*inside))

    def _borders(self, rank: int) -> list[int]:
        return [0] * (rank - len(self.padding)) + list(self.padding)


def _reduced_axes(count: int) -> list[Expr]:
    return [along(-1 - k) for k in range(count)]


def _channel(group: Expr, within: Expr, per_group: int) -> Expr:
    return index((group, per_group), (within, 1)) if per_group > 1 else group


def _joined(x: Value, axis: int) -> Value:
    """With the groups at `axis`, and the channels of each after it, as one axis."""
    if 1 not in x.shape[axis : axis + 2]:
        return x.merged(axis)
    shape, axes = (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]), grid(x.ndim - 1)
    return Value(shape, x.at(*axes[: axis + 1], *axes[axis:]))


def _convolved(x: Value, weight: Value, window: Window, groups: int) -> Value:
    outputs, inputs = weight.shape[0] // groups, weight.shape[1]
    example, group, output, *places = grid(x.ndim + 1)
    channel, *taps = _reduced_axes(x.ndim - 1)
    seen = window.pad(x).at(example, _channel(group, channel, inputs), *window.under(places, taps))
    term = seen * weight.at(_channel(group, output, outputs), channel, *taps)
    return _joined(reduced("sum", (x.shape[0], groups, outputs, *window.places(x.shape)), weight.shape[1:], term), 1)


@rule("convolution")
def convolution(x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    stride, padding, dilation, transposed, _, groups = settings
    if transposed:
        raise Unsupported("transposed=True")
    y = _convolved(x, weight, Window.of(x.ndim - 2, weight.shape[2:], stride, padding, dilation), groups)
    return y + bias.laid_along([1], y.ndim) if bias else y


@rule("convolution_backward")
def convolution_backward(gradient: Value, x: Value, weight: Value, bias_shape: Any, *settings: Any) -> Any:
    stride, padding, dilation, _, _, groups, _ = settings
    window = Window.of(x.ndim - 2, weight.shape[2:], stride, padding, dilation)
    of_x = _input_gradient(gradient, x.shape, weight, window, groups)

    outputs, inputs = weight.shape[0] // groups, weight.shape[1]
    group, output, channel, *taps = grid(x.ndim + 1)
    example, *places = _reduced_axes(x.ndim - 1)
    seen = window.pad(x).at(example, _channel(group, channel, inputs), *window.under(places, taps))
    term = seen * gradient.at(example, _channel(group, output, outputs), *places)
    of_weight = reduced("sum", (groups, outputs, *weight.shape[1:]), (x.shape[0], *gradient.shape[2:]), term)
    return of_x, _joined(of_weight, 0), gradient.sum([0, *range(2, x.ndim)])


def _input_gradient(gradient: Value, shape: Shape, weight: Value, window: Window, groups: int) -> Value:
    rank, outputs, inputs = len(window.size), weight.shape[0] // groups, weight.shape[1]
    borders = tuple(span - 1 - border for span, border in zip(window.spans, window.padding, strict=True))
    if set(window.stride) == {1} and min(borders) >= 0 and (groups == 1 or inputs == outputs == 1):
        # This is a convolution with the mirrored window, which keeps its sums in registers.
        mirrored = flip(weight, range(2, weight.ndim))
        swapped = mirrored.permute([1, 0, *range(2, weight.ndim)]) if groups == 1 else mirrored
        return _convolved(gradient, swapped, window._replace(padding=borders), groups)
    example, group, channel, *rest = grid(3 + 2 * rank)
    places, taps, output = rest[:rank], rest[rank:], _channel(group, along(-1), outputs)
    term = gradient.at(example, output, *places) * weight.at(output, channel, *taps)
    shares = reduced("sum", (shape[0], groups, inputs, *gradient.shape[2:], *window.size), [outputs], term)
    return window.spread(shape, shares, [example, _channel(group, channel, inputs), *window.under(places, taps)])


def _patches(x: Value, window: Window, fill: float = 0) -> Value:
    """[…, rows of places, columns of places, rows of taps, columns of taps]."""
    *leading, row, column, tap_row, tap_column = grid(x.ndim + 2)
    element = window.pad(x, fill).at(*leading, *window.under((row, column), (tap_row, tap_column)))
    return Value((*x.shape[:-2], *window.places(x.shape), *window.size), element)


def _unpatched(patches: Value, shape: Shape, window: Window) -> Value:
    *leading, row, column, tap_row, tap_column = grid(len(shape) + 2)
    full = patches.expand((*shape[:-2], *window.places(shape), *window.size))
    return window.spread(shape, full, [*leading, *window.under((row, column), (tap_row, tap_column))])


def _for_each_tap(pooled: Value) -> Value:
    return pooled.laid_along(range(pooled.ndim), pooled.ndim + 2)


def _pooling_window(size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False) -> Window:
    if ceil:
        raise Unsupported("ceil_mode")
    return Window.of(2, size, stride, padding, dilation)


def _sources(shape: Shape, window: Window) -> Value:
    """For each place and tap, the element's number in the unpadded map."""
    row, column = window.under(grid(4)[:2], grid(4)[2:])
    number = index((row, shape[-1]), (column, 1), offset=-window.padding[0] * shape[-1] - window.padding[1])
    return computed((*window.places(shape), *window.size), number.to(torch.int32))


@rule("max_pool2d_with_indices")
def max_pool(x: Value, *settings: Any) -> Any:
    window = _pooling_window(*settings)
    patches = _patches(x, window, -math.inf)
    best = patches.reduce("amax", [-2, -1])
    is_best = patches.eq(_for_each_tap(best)) | patches.is_nan()
    return best, is_best.where(_sources(x.shape, window), 2**31 - 1).reduce("amin", [-2, -1])


@rule("max_pool2d_with_indices_backward")
def max_pool_backward(gradient: Value, x: Value, *settings: Any) -> Value:
    window, chosen = _pooling_window(*settings[:-1]), _for_each_tap(settings[-1].to(torch.int32))
    return _unpatched(chosen.eq(_sources(x.shape, window)).where(_for_each_tap(gradient), 0), x.shape, window)


def _averaging(
    size: Any, stride: Any = (), padding: Any = 0, ceil: bool = False, counts_padding: bool = True, divisor: Any = None
) -> tuple[Window, float]:
    """The window, and the weight of each tap."""
    window = _pooling_window(size, stride, padding, 1, ceil)
    if any(window.padding) and not counts_padding:
        raise Unsupported("count_include_pad=False")
    return window, 1 / (divisor or math.prod(window.size))


@rule("avg_pool2d")
def average_pool(x: Value, *settings: Any) -> Value:
    window, weight = _averaging(*settings)
    return _patches(x, window).sum([-2, -1]) * weight


@rule("avg_pool2d_backward")
def average_pool_backward(gradient: Value, x: Value, *settings: Any) -> Value:
    window, weight = _averaging(*settings)
    return _unpatched(_for_each_tap(gradient * weight), x.shape, window)


def _even_size(x: Value, places: Sequence[int]) -> list[int]:
    """The size of an adaptive pooling's window."""
    if any(size % count for size, count in zip(x.shape[-2:], places, strict=True)):
        raise Unsupported("an output size that does not divide the map")
    return [size // count for size, count in zip(x.shape[-2:], places, strict=True)]


def _adaptive(pool: Any, x: Value, places: Sequence[int]) -> Any:
    return pool(x, _even_size(x, places))


rule("_adaptive_avg_pool2d")(partial(_adaptive, average_pool))
rule("adaptive_max_pool2d")(partial(_adaptive, max_pool))


@rule("_adaptive_avg_pool2d_backward")
def adaptive_average_pool_backward(gradient: Value, x: Value) -> Value:
    return average_pool_backward(gradient, x, _even_size(x, gradient.shape[-2:]))


@rule("adaptive_max_pool2d_backward")
def adaptive_max_pool_backward(gradient: Value, x: Value, chosen: Value) -> Value:
    return max_pool_backward(gradient, x, _even_size(x, gradient.shape[-2:]), chosen)
