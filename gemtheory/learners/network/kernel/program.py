"""A function of tensors as machine code that takes many steps of each of several networks."""

import ctypes
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gemtheory.learners.network.kernel.assembly import Assembler
from gemtheory.learners.network.kernel.bands import in_bands
from gemtheory.learners.network.kernel.expressions import Array, along, grid, index, lookup
from gemtheory.learners.network.kernel.fusion import fuse
from gemtheory.learners.network.kernel.layout import CACHE_LINE, Buffer, Memory, Pass, Transposition
from gemtheory.learners.network.kernel.loops import write_step
from gemtheory.learners.network.kernel.machine import Machine, this_machine
from gemtheory.learners.network.kernel.tracing import Tracer
from gemtheory.learners.network.kernel.values import Value, copied, squeezed, whole

ANY_ROWS = 1 << 40  # a table's length is known only when the program runs, and `run` checks the rows against it


class Rows(NamedTuple):
    """Stands for `table[rows]`, which the kernel gathers itself."""

    table: Tensor
    rows: Tensor


Argument = Tensor | Rows
Function = Callable[[list[Tensor], list[Tensor]], Sequence[Tensor]]


class State:
    """The tensors that each network keeps from step to step. The first program that uses one chooses its layout."""

    def __init__(self, example: Sequence[Tensor], machine: Machine | None = None) -> None:
        self.example, self.machine = [tensor.detach() for tensor in example], machine or this_machine()
        self.arrays = [Array(squeezed(tensor.shape), tensor.dtype, "state") for tensor in example]
        self.fault = Array((), torch.bool, "state")  # whether an index was out of range
        self.buffers: dict[Array, Buffer] = {}
        floats = [tensor.dtype.itemsize for tensor in example if tensor.is_floating_point() and tensor.numel() > 1]
        self.lanes = self.machine.vector_bytes // max(floats, default=4)

    def allocate(self, networks: int) -> tuple[Tensor, list[Tensor]]:
        """Zeroed bytes [networks, size] for a program to run on, and a view [networks, …] of each tensor in them."""
        memory = _zeroed_bytes(networks, self.size)
        pairs = zip(self.arrays, self.example, strict=True)
        return memory, [self.buffers[array].view(memory).view(networks, *one.shape) for array, one in pairs]

    @property
    def size(self) -> int:
        return sum(buffer.room for buffer in self.buffers.values())


class Program:
    """`function(state, batch)` may change the state's tensors in place, and returns a list of outputs.

    It is traced once for each of the `examples` of a batch, which may differ in their sizes, and must do the same
    whatever the tensors hold. Raises `Unsupported` if it does something that a kernel cannot.
    """

    def __init__(self, function: Function, state: State, examples: Sequence[Sequence[Argument]]) -> None:
        self.state, self.memory = state, Memory(state.lanes, state.machine.registers, state.buffers)
        self._tables = {k: _row_form(one.table) for k, one in enumerate(examples[0]) if isinstance(one, Rows)}
        self._streams: list[list[Array]] = []  # for each kind of step, its batch and then its outputs
        self._work = [self._plan(function, example) for example in examples]
        for array in (*state.arrays, state.fault):
            self.memory.place_in_state(array)
        self._inputs = len(examples[0])
        self._consumed = np.array([[math.prod(array.shape) for array in streams] for streams in self._streams])
        self.source = self._source()

    def _plan(self, function: Function, example: Sequence[Argument]) -> list[Pass | Transposition]:
        tracer, streams, tables, batch = Tracer(), [], {}, []
        state = [tensor.clone(memory_format=torch.contiguous_format) for tensor in self.state.example]
        for tensor, array in zip(state, self.state.arrays, strict=True):
            tracer.bind(tensor, whole(array, tensor.shape))
        before = [tracer.value_of(tensor).expr for tensor in state]
        for number, argument in enumerate(example):
            given = argument.rows if isinstance(argument, Rows) else argument
            streams.append(Array(squeezed(given.shape), given.dtype, "stream"))
            value = whole(streams[-1], given.shape)
            if isinstance(argument, Rows):
                table = Array((ANY_ROWS, argument.table[0].numel()), argument.table.dtype, "table")
                tables[table] = f"%table{number}"
                given, value = argument.table[argument.rows], _gathered(table, value, argument.table.shape[1:])
            batch.append(given.clone(memory_format=torch.contiguous_format))
            tracer.bind(batch[-1], value if isinstance(argument, Rows) else copied(value))
        with tracer:
            outputs = function(state, batch)
        after = zip(self.state.arrays, map(tracer.value_of, state), before, strict=True)
        results = {array: value for array, value, old in after if value.expr is not old}
        for output in outputs:
            streams.append(Array(squeezed(output.shape), output.dtype, "stream"))
            results[streams[-1]] = tracer.value_of(output)
        if tracer.faults:
            counts = (fault.to(torch.int32).sum() > 0 for fault in tracer.faults)
            results[self.state.fault] = reduce(Value.__or__, counts, whole(self.state.fault, ()))
        self._streams.append(streams)
        return self.memory.arrange(in_bands(fuse(results)), tables | {array: f"%stream{k}" for k, array in enumerate(streams)})

    def _source(self) -> str:
        code, lanes = Assembler(self.state.machine.vector_bytes), self.state.lanes
        streams = range(len(self._streams[0]))
        tables = [f"ptr %table{number}" for number in self._tables]
        pointers = ["ptr noalias %state", "ptr noalias %scratch", *tables, *(f"ptr %stream{k}" for k in streams)]
        for kind, step in enumerate(self._work):
            write_step(code, f"step{kind}", pointers, step, lanes)

        parameters = ["ptr %states", "ptr %scratch", "ptr %networks", "i64 %count", "ptr %kinds", "i64 %steps", *tables]
        parameters += [part for k in streams for part in (f"ptr %start{k}", f"i64 %stride{k}")]
        with ExitStack() as blocks:
            blocks.enter_context(code.function("run", parameters))
            turn = blocks.enter_context(code.loop(0, "%count"))
            network = code.named(f"load i64, ptr {code.named(f'getelementptr i64, ptr %networks, i64 {turn}')}")
            state = code.named(f"getelementptr [{self.state.size} x i8], ptr %states, i64 {network}")
            cursors = [code.variable("ptr") for _ in streams]
            for k, cursor in enumerate(cursors):
                distance = code.named(f"mul i64 {network}, %stride{k}")
                code.do(f"store ptr {code.named(f'getelementptr i8, ptr %start{k}, i64 {distance}')}, ptr {cursor}")
            step = blocks.enter_context(code.loop(0, "%steps"))
            kind = code.named(f"load i8, ptr {code.named(f'getelementptr i8, ptr %kinds, i64 {step}')}")
            cases = " ".join(f"i8 {k}, label %kind{k}" for k in range(len(self._work)))
            code.do(f"switch i8 {kind}, label %done [{cases}]")
            for k, arrays in enumerate(self._streams):
                code.label(f"kind{k}")
                places = [code.named(f"load ptr, ptr {cursor}") for cursor in cursors]
                arguments = [f"ptr {state}", "ptr %scratch", *tables, *(f"ptr {place}" for place in places)]
                code.do(f"call void @step{k}({', '.join(arguments)})")
                for array, place, cursor in zip(arrays, places, cursors, strict=True):
                    size = math.prod(array.shape) * array.dtype.itemsize
                    code.do(f"store ptr {code.named(f'getelementptr i8, ptr {place}, i64 {size}')}, ptr {cursor}")
                code.do("br label %done")
            code.label("done")
        return code.source

    @cached_property
    def scratch(self) -> Tensor:
        """Bytes [1, size]. As all calls share them, one thread at a time may run a program."""
        scratch = _zeroed_bytes(1, self.memory.scratch_bytes)
        for buffer, preset in self.memory.presets.items():
            buffer.view(scratch)[:] = preset
        return scratch

    @cached_property
    def _engine(self) -> Any:
        return self.state.machine.loaded(self.state.machine.object_code(self.source))

    @cached_property
    def _entry(self) -> Any:
        count = 6 + len(self._tables) + 2 * len(self._streams[0])
        return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)(self._engine.get_function_address("run"))

    def run(
        self, memory: Tensor, kinds: Sequence[int], batches: Sequence[Argument], networks: Sequence[int] | None = None
    ) -> list[Tensor]:
        """Take steps, one network after another, and return each output as [networks, all its steps' elements].

        `memory` is from `State.allocate`, and `networks` are the rows of it that take part: by default all.
        `kinds` says for each step which of the examples its batch is like. Each of `batches` holds one argument for
        all steps, one after another, as [networks, …], or as [1, …] if they share it.

        Raises an IndexError where torch would for a label or an index that is out of range.
        """
        steps, taking = np.array(kinds, np.uint8), np.array(range(len(memory)) if networks is None else networks, np.int64)
        if memory.shape[1:] != (self.state.size,) or memory.dtype != torch.uint8 or not memory.is_contiguous():
            raise ValueError("the memory is not that of this program's state")
        if not memory.is_cpu or np.any(taking.view(np.uint64) >= len(memory)):
            raise ValueError("the memory does not hold these networks")
        lengths = (np.bincount(steps, minlength=len(self._work)) @ self._consumed).tolist()
        tables = [self._checked_table(number, batches[number]) for number in self._tables]
        streams = [(one.rows if isinstance(one, Rows) else one).contiguous() for one in batches]
        for array, length in list(zip(self._streams[0], lengths, strict=True))[self._inputs :]:
            streams.append(torch.zeros(len(memory), length, dtype=array.dtype))
        arguments = [memory.data_ptr(), self.scratch.data_ptr(), taking.ctypes.data, len(taking)]
        arguments += [steps.ctypes.data, len(steps), *(table.data_ptr() for table in tables)]
        for stream, array, length in zip(streams, self._streams[0], lengths, strict=True):
            if len(stream) not in (1, len(memory)) or stream.numel() != len(stream) * length:
                raise ValueError(f"an argument of shape {tuple(stream.shape)} does not hold {length} for each network")
            if stream.dtype != array.dtype or not stream.is_cpu:
                raise ValueError(f"an argument is {stream.dtype} on {stream.device}, not {array.dtype} on the CPU")
            arguments += [stream.data_ptr(), length * array.dtype.itemsize if len(stream) > 1 else 0]
        if len(steps) and len(taking):
            self._entry(*arguments)
        faults = memory.numpy()[:, self.state.buffers[self.state.fault].offset]
        if faults.any():
            faults[:] = 0
            raise IndexError("an index or a label is out of range")
        return streams[self._inputs :]

    def _checked_table(self, number: int, argument: Argument) -> Tensor:
        if not isinstance(argument, Rows) or _row_form(argument.table) != self._tables[number]:
            raise ValueError("a table's rows differ from the example's")
        if argument.rows.dtype != torch.int64 or argument.rows.numpy().view(np.uint64).max(initial=0) >= len(argument.table):
            raise IndexError("a row is outside its table")
        return argument.table.contiguous()


def _zeroed_bytes(rows: int, size: int) -> Tensor:
    """They start a cache line. They are NumPy's, as it asks for huge pages where there are many."""
    room = np.zeros(rows * size + CACHE_LINE, np.uint8)
    start = -room.ctypes.data % CACHE_LINE
    return torch.from_numpy(room[start : start + rows * size]).view(rows, size)


def _row_form(table: Tensor) -> tuple[Any, ...]:
    return table.shape[1:], table.dtype, table.device


def _gathered(table: Array, rows: Value, row_shape: Sequence[int]) -> Value:
    """Each row is copied whole, and then viewed in its own shape."""
    row = lookup(rows.at(along(0)), ANY_ROWS)
    flat = copied(Value((*rows.shape, table.shape[1]), table.load([row, along(1)])))
    example, *within = grid(1 + len(row_shape))
    column = index(*((axis, math.prod(row_shape[k + 1 :])) for k, axis in enumerate(within)))
    return Value((*rows.shape, *row_shape), flat.at(example, column))
