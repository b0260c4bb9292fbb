"""Traces as machine code that takes many steps of each of several networks."""

import ctypes
import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gemtheory.learners.network.kernel.assembly import Assembler
from gemtheory.learners.network.kernel.bands import in_bands
from gemtheory.learners.network.kernel.expressions import Array
from gemtheory.learners.network.kernel.fusion import fuse
from gemtheory.learners.network.kernel.layout import CACHE_LINE, Memory
from gemtheory.learners.network.kernel.loops import write_step
from gemtheory.learners.network.kernel.machine import Machine, loaded, this_machine
from gemtheory.learners.network.kernel.trace import Argument, Rows, State, Trace


class Program:
    """Each of `traces` is one kind of step, such as that on a full batch and that on a short one.

    It chooses how the state lies in memory, unless it is to work on that of the program given as `beside`.
    """

    def __init__(
        self, state: State, traces: Sequence[Trace], beside: "Program | None" = None, machine: Machine | None = None
    ) -> None:
        self.state, self.traces = state, traces
        self.machine: Machine = beside.machine if beside else machine or this_machine()
        sizes = [array.dtype.itemsize for array in state.arrays if array.dtype.is_floating_point]
        lanes = self.machine.vector_bytes // max(sizes, default=4)
        self.memory: Memory = Memory(lanes, self.machine.registers, beside.memory.state if beside else {})
        self._streams = [[*trace.inputs, *trace.outputs] for trace in traces]
        self._consumed = np.array([[math.prod(array.shape) for array in arrays] for arrays in self._streams])

        code, tables = Assembler(self.machine.vector_bytes), [f"ptr %table{number}" for number in traces[0].tables]
        for kind, (trace, streams) in enumerate(zip(traces, self._streams, strict=True)):
            names = {array: f"%table{number}" for number, array in trace.tables.items()}
            names |= {array: f"%stream{number}" for number, array in enumerate(streams)}
            pointers = ["ptr noalias %state", "ptr noalias %scratch", *(f"ptr {name}" for name in names.values())]
            write_step(code, f"step{kind}", pointers, self.memory.arrange(in_bands(fuse(trace.results)), names), lanes)
        for array in (*state.arrays, state.fault):
            self.memory.place_in_state(array)
        _write_run(code, self._streams, tables, self.memory.state_bytes)
        self.source = code.source

    def allocate(self, networks: int) -> Tensor:
        """Zeroed bytes [networks, size] for their state."""
        return _zeroed_bytes(networks, self.memory.state_bytes)

    def views(self, states: Tensor) -> list[Tensor]:
        """Each of the state's tensors, as a view [networks, …] of bytes from `allocate`."""
        pairs = zip(self.state.arrays, self.state.example, strict=True)
        return [self.memory.state[array].view(states).view(len(states), *one.shape) for array, one in pairs]

    def new_scratch(self) -> Tensor:
        """Bytes [1, size] for what a step computes on the way."""
        scratch = _zeroed_bytes(1, self.memory.scratch_bytes)
        for buffer, preset in self.memory.presets.items():
            buffer.view(scratch)[:] = preset
        return scratch

    @cached_property
    def _engine(self) -> Any:
        return loaded(self.machine, self.source)

    @cached_property
    def _run(self) -> Any:
        count = 6 + len(self.traces[0].tables) + 2 * len(self._streams[0])
        return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)(self._engine.get_function_address("run"))

    def run(
        self,
        states: Tensor,
        scratch: Tensor,
        kinds: ArrayLike,
        batches: Sequence[Argument],
        networks: ArrayLike | None = None,
    ) -> list[Tensor]:
        """Take steps, one network after another, and return each output as [networks, all its steps' elements].

        `states` is from `allocate`, and `networks` are the rows of it that take part: by default all. `kinds` has the
        number of each step's trace. Each of `batches` holds one argument of all the steps, one after another, as
        [networks, …], or as [1, …] if they share it.

        Raises an IndexError where torch would for a label or an index that is out of range.
        """
        steps = np.array(kinds, np.uint8).ravel()
        taking = np.arange(len(states)) if networks is None else np.array(networks, np.int64).ravel()
        if _form(states) != ((self.memory.state_bytes,), torch.uint8, "cpu") or not states.is_contiguous():
            raise ValueError("the states are not this program's")
        if scratch.shape != (1, self.memory.scratch_bytes) or scratch.dtype != torch.uint8:
            raise ValueError("the scratch space is not this program's")
        if _is_beyond(taking, len(states)) or steps.max(initial=0) >= len(self.traces):
            raise ValueError("there is no such network, or no such kind of step")
        lengths = (np.bincount(steps, minlength=len(self.traces)) @ self._consumed).tolist()
        tables = [self._checked_table(number, batches[number]) for number in self.traces[0].tables]
        inputs = [(one.rows if isinstance(one, Rows) else one).contiguous() for one in batches]
        sized = zip(self.traces[0].outputs, lengths[len(inputs) :], strict=True)
        outputs = [torch.zeros(len(states), length, dtype=array.dtype) for array, length in sized]
        arguments = [states.data_ptr(), scratch.data_ptr(), taking.ctypes.data, len(taking)]
        arguments += [steps.ctypes.data, len(steps), *(table.data_ptr() for table in tables)]
        for stream, array, length in zip(inputs + outputs, self._streams[0], lengths, strict=True):
            fits = len(stream) in (1, len(states)) and stream.numel() == len(stream) * length
            if not fits or stream.dtype != array.dtype or not stream.is_cpu:
                raise ValueError(f"an argument does not hold {length} numbers of type {array.dtype} for each network")
            arguments += [stream.data_ptr(), length * array.dtype.itemsize if len(stream) > 1 else 0]
        if len(steps) and len(taking):
            self._run(*arguments)
        faults = states.numpy()[:, self.memory.state[self.state.fault].offset]
        if faults.any():
            faults[:] = 0
            raise IndexError("an index or a label is out of range")
        return outputs

    def _checked_table(self, number: int, argument: Argument) -> Tensor:
        example = self.traces[0].batch[number]
        if (
            not isinstance(argument, Rows)
            or not isinstance(example, Rows)
            or _form(argument.table) != _form(example.table)
        ):
            raise ValueError("a table's rows differ from the example's")
        if argument.rows.dtype != torch.int64 or _is_beyond(argument.rows.numpy(), len(argument.table)):
            raise IndexError("a row is outside its table")
        return argument.table.contiguous()


def _write_run(code: Assembler, streams: Sequence[Sequence[Array]], tables: list[str], state_bytes: int) -> None:
    """The loops over networks and steps. Each stream has a cursor, which a step moves on by what it used."""
    numbers = range(len(streams[0]))
    parameters = ["ptr %states", "ptr %scratch", "ptr %networks", "i64 %count", "ptr %kinds", "i64 %steps", *tables]
    parameters += [part for k in numbers for part in (f"ptr %start{k}", f"i64 %stride{k}")]
    with ExitStack() as blocks:
        blocks.enter_context(code.function("run", parameters))
        turn = blocks.enter_context(code.loop(0, "%count"))
        network = code.named(f"load i64, ptr {code.moved('%networks', turn, 'i64')}")
        state = code.moved("%states", network, f"[{state_bytes} x i8]")
        cursors = [code.variable("ptr") for _ in numbers]
        for k, cursor in enumerate(cursors):
            distance = code.named(f"mul i64 {network}, %stride{k}")
            code.do(f"store ptr {code.moved(f'%start{k}', distance)}, ptr {cursor}")
        step = blocks.enter_context(code.loop(0, "%steps"))
        cases = " ".join(f"i8 {kind}, label %kind{kind}" for kind in range(len(streams)))
        this_kind = code.named(f"load i8, ptr {code.moved('%kinds', step)}")
        code.do(f"switch i8 {this_kind}, label %done [{cases}]")
        for kind, arrays in enumerate(streams):
            code.label(f"kind{kind}")
            places = [code.named(f"load ptr, ptr {cursor}") for cursor in cursors]
            arguments = [f"ptr {state}", "ptr %scratch", *tables, *(f"ptr {place}" for place in places)]
            code.do(f"call void @step{kind}({', '.join(arguments)})")
            for array, place, cursor in zip(arrays, places, cursors, strict=True):
                code.do(f"store ptr {code.moved(place, math.prod(array.shape) * array.dtype.itemsize)}, ptr {cursor}")
            code.do("br label %done")
        code.label("done")


def _zeroed_bytes(rows: int, size: int) -> Tensor:
    """They start a cache line. They are NumPy's, as it asks for huge pages where there are many."""
    room = np.zeros(rows * size + CACHE_LINE, np.uint8)
    start = -room.ctypes.data % CACHE_LINE
    return torch.from_numpy(room[start : start + rows * size]).view(rows, size)


def _form(rows: Tensor) -> tuple[Any, ...]:
    return rows.shape[1:], rows.dtype, rows.device.type


def _is_beyond(indices: np.ndarray, count: int) -> bool:
    """Read as unsigned, a negative index is beyond any count."""
    return bool(indices.size and indices.view(np.uint64).max() >= count)
