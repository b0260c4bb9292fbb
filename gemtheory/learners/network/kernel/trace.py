"""A function of a network's state and a batch, as formulas for the new state and the outputs."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gemtheory.learners.network.call_log import UNDISPATCHED, address
from gemtheory.learners.network.kernel.expressions import Array, Unsupported, along, grid, index, lookup
from gemtheory.learners.network.kernel.tracer import Tracer
from gemtheory.learners.network.kernel.values import Value, copied, squeezed, whole

ANY_ROWS = 1 << 40  # a table's length is known only when a program runs, which checks the rows against it


@dataclass(frozen=True, eq=False)
class Rows:
    """Stands for `table[rows]`, which the kernel gathers itself."""

    table: Tensor
    rows: Tensor


Argument = Tensor | Rows
Function = Callable[[list[Tensor], list[Tensor]], Sequence[Tensor]]


class State:
    """The tensors that a network keeps from step to step. A function may reach them by any path, as a module does."""

    def __init__(self, example: Sequence[Tensor]) -> None:
        self.example = [tensor.detach() for tensor in example]
        self.arrays = [Array(squeezed(tensor.shape), tensor.dtype, "state") for tensor in example]
        self.fault = Array((), torch.bool, "state")  # whether an index was out of range
        if len(set(map(address, example))) < len(example):
            raise Unsupported("parameters or buffers that share memory")

    @contextmanager
    def borrowed(self) -> Iterator[list[Tensor]]:
        """The tensors, which get their values back afterwards."""
        before = [tensor.clone() for tensor in self.example]
        try:
            yield self.example
        finally:
            for tensor, values in zip(self.example, before, strict=True):
                tensor.copy_(values)


class Trace:
    """`function(state, batch)` may change the state's tensors in place, and returns a list of outputs.

    It is called once, on the examples, and must do the same whatever the tensors hold. Raises `Unsupported`
    if it does something that a kernel cannot.
    """

    def __init__(self, function: Function, state: State, batch: Sequence[Argument]) -> None:
        self.function, self.batch = function, batch
        self.inputs = [_stream(one.rows if isinstance(one, Rows) else one) for one in batch]
        self.tables: dict[int, Array] = {}
        tracer, tensors, given = Tracer(), state.example, copies_of(batch)
        for tensor, array in zip(tensors, state.arrays, strict=True):
            tracer.bind(tensor, whole(array, tensor.shape))
        for number, (argument, stream) in enumerate(zip(batch, self.inputs, strict=True)):
            if isinstance(argument, Rows):
                self.tables[number] = Array((ANY_ROWS, argument.table[0].numel()), argument.table.dtype, "table")
                value = _gathered(self.tables[number], whole(stream, argument.rows.shape), argument.table.shape[1:])
            else:
                value = copied(whole(stream, argument.shape))
            tracer.bind(given[number], value)
        before = [tracer.value_of(tensor).expr for tensor in tensors]
        with state.borrowed(), _NothingUnseen(), tracer:
            outputs = function(tensors, given)
        after = zip(state.arrays, map(tracer.value_of, tensors), before, strict=True)
        self.results = {array: value for array, value, old in after if value.expr is not old}
        self.outputs = [_stream(output) for output in outputs]
        self.results |= zip(self.outputs, map(tracer.value_of, outputs), strict=True)
        if tracer.faults:
            found = (fault.to(torch.int32).reduce("amax") > 0 for fault in tracer.faults)
            self.results[state.fault] = reduce(Value.__or__, found, whole(state.fault, ()))


def copies_of(arguments: Sequence[Argument]) -> list[Tensor]:
    """The tensors that they stand for, each in a storage of its own."""
    tensors = (one.table[one.rows] if isinstance(one, Rows) else one for one in arguments)
    return [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]


class _NothingUnseen(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in UNDISPATCHED:
            raise Unsupported(f"a tensor's `{func.__name__}`")
        if func is torch.autograd.grad and _has_python_backward(*args[0]):
            raise Unsupported("a custom autograd.Function")
        return func(*args, **(kwargs or {}))


def _has_python_backward(*results: Tensor) -> bool:
    waiting, seen = [result.grad_fn for result in results], set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            return True
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return False


def _stream(example: Tensor) -> Array:
    return Array(squeezed(example.shape), example.dtype, "stream")


def _gathered(table: Array, rows: Value, row_shape: Sequence[int]) -> Value:
    """Each row is copied whole, and then viewed in its own shape."""
    flat = copied(Value((*rows.shape, table.shape[1]), table.load([lookup(rows.at(along(0)), ANY_ROWS), along(1)])))
    example, *within = grid(1 + len(row_shape))
    column = index(*((axis, math.prod(row_shape[k + 1 :])) for k, axis in enumerate(within)))
    return Value((*rows.shape, *row_shape), flat.at(example, column))
