"""Writing LLVM IR: loops, and single instructions on numbers or vectors."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch

from gemtheory.learners.network.kernel.expressions import Unsupported

FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "eq": "fcmp oeq", "ne": "fcmp une"}
FLOAT_INSTRUCTIONS |= {order: f"fcmp o{order}" for order in ("lt", "le", "gt", "ge")}
FLOAT_INTRINSICS = {"abs": "fabs", "multiply_add": "fmuladd"}
FLOAT_INTRINSICS |= {name: name for name in ("sqrt", "floor", "ceil", "copysign", "sin", "cos", "pow")}
BIT_INSTRUCTIONS = {"and": "and", "or": "or", "xor": "xor", "eq": "icmp eq", "ne": "icmp ne"}
WHOLE_INSTRUCTIONS = BIT_INSTRUCTIONS | {"add": "add", "sub": "sub", "mul": "mul", "shift_left": "shl"}
SIGNED_INSTRUCTIONS = WHOLE_INSTRUCTIONS | {"shift_right": "ashr", "rem": "srem"}
SIGNED_INSTRUCTIONS |= {order: f"icmp s{order}" for order in ("lt", "le", "gt", "ge")}
UNSIGNED_ORDER = {order: f"icmp u{order}" for order in ("lt", "le", "gt", "ge")}
INSTRUCTIONS = {
    torch.bool: BIT_INSTRUCTIONS | UNSIGNED_ORDER | {"add": "or", "mul": "and"},
    torch.uint8: WHOLE_INSTRUCTIONS | UNSIGNED_ORDER | {"shift_right": "lshr"},
    torch.float32: FLOAT_INSTRUCTIONS,
    torch.float64: FLOAT_INSTRUCTIONS,
}


class Register(NamedTuple):
    """A number, or a vector of them. As text it is its type and its name, as an instruction takes it."""

    name: str
    dtype: torch.dtype
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def type_name(dtype: torch.dtype, lanes: int = 1) -> str:
    element = {torch.bool: "i1", torch.float32: "float", torch.float64: "double"}.get(dtype, f"i{8 * dtype.itemsize}")
    return element if lanes == 1 else f"<{lanes} x {element}>"


def type_suffix(dtype: torch.dtype, lanes: int) -> str:
    """How an intrinsic's name spells a type."""
    element = f"{'f' if dtype.is_floating_point else 'i'}{8 * dtype.itemsize}"
    return element if lanes == 1 else f"v{lanes}{element}"


def literal(number: float, dtype: torch.dtype = torch.int64) -> Register:
    if not dtype.is_floating_point:
        return Register(str(int(number)), dtype)
    rounded = torch.tensor(number, dtype=torch.float64).to(dtype).item()
    return Register(f"0x{struct.pack('>d', rounded).hex()}", dtype)


def vector_of(numbers: Sequence[int], dtype: torch.dtype) -> Register:
    return Register(f"<{', '.join(f'{type_name(dtype)} {number}' for number in numbers)}>", dtype, len(numbers))


class Assembler:
    """The text of a module."""

    def __init__(self, vector_bytes: int) -> None:
        self._lines: list[str] = []
        self._declarations: dict[str, None] = {}
        self._numbers, self._block, self._entry = itertools.count(), "entry", 0
        bits = 8 * vector_bytes
        self._attributes = f'noinline nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'

    @property
    def source(self) -> str:
        return "\n".join([*self._lines, *self._declarations])

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def named(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def label(self, name: str) -> None:
        self._block = name
        self.do(f"{name}:")

    @contextmanager
    def function(self, name: str, parameters: Sequence[str]) -> Iterator[None]:
        self.do(f"define void @{name}({', '.join(parameters)}) {self._attributes} {{")
        self.label("entry")
        self._entry = len(self._lines) - 1
        yield
        self.do("ret void\n}")

    def moved(self, pointer: str, count: int | str, unit: str = "i8") -> str:
        """The pointer `count` units further on."""
        return self.named(f"getelementptr {unit}, ptr {pointer}, i64 {count}")

    def variable(self, type_: str, count: int = 1) -> str:
        """A pointer to room on the function's stack."""
        name = f"%v{next(self._numbers)}"
        self._lines[self._entry] += f"\n{name} = alloca [{count} x {type_}], align 64"
        return name

    @contextmanager
    def loop(self, start: int, stop: int | str, step: int = 1) -> Iterator[str]:
        """Yields the counter. The body runs at least once."""
        if isinstance(stop, int) and start + step >= stop:
            yield str(start)
            return
        number, before = next(self._numbers), self._block
        self.do(f"br label %loop{number}")
        self.label(f"loop{number}")
        self.do(f"%i{number} = phi i64 [{start}, %{before}], [%next{number}, %end{number}]")
        yield f"%i{number}"
        self.do(f"br label %end{number}\nend{number}:\n%next{number} = add nsw i64 %i{number}, {step}")
        branch = f"br i1 {self.named(f'icmp slt i64 %next{number}, {stop}')}, label %loop{number}, label %after{number}"
        if isinstance(stop, int):  # if LLVM took all loops to be equally long, it would spill a product's running sums
            branch += f', !prof !{{!"branch_weights", i32 {min((stop - start - 1) // step, 2**30)}, i32 1}}'
        self.do(branch)
        self.label(f"after{number}")

    def intrinsic(self, name: str, result: str, *arguments: object) -> str:
        types = ", ".join(str(argument).rpartition(" ")[0] for argument in arguments)
        self._declarations[f"declare {result} @llvm.{name}({types})"] = None
        call = f"call {result} @llvm.{name}({', '.join(map(str, arguments))})"
        if result == "void":
            self.do(call)
            return ""
        return self.named(call)

    def splat(self, x: Register, lanes: int) -> Register:
        if x.lanes == lanes:
            return x
        vector = type_name(x.dtype, lanes)
        first = self.named(f"insertelement {vector} poison, {x}, i32 0")
        everywhere = f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return Register(self.named(everywhere), x.dtype, lanes)

    def shuffle(self, first: Register, second: Register, picks: Sequence[int]) -> Register:
        """The lanes numbered `picks`, where those of `second` follow those of `first`."""
        if len(picks) == 1:
            return Register(self.named(f"extractelement {first}, i32 {picks[0]}"), first.dtype)
        name = self.named(f"shufflevector {first}, {second}, {vector_of(picks, torch.int32)}")
        return Register(name, first.dtype, len(picks))

    def operation(self, op: str, *operands: Register) -> Register:
        """An elementwise operation. If any operand is a vector, so is the result."""
        lanes, dtype = max(x.lanes for x in operands), operands[-1].dtype
        operands = tuple(self.splat(x, lanes) for x in operands)
        instruction = INSTRUCTIONS.get(dtype, SIGNED_INSTRUCTIONS).get(op)
        if instruction:
            name = self.named(f"{instruction} {operands[0]}, {operands[1].name}")
            return Register(name, torch.bool if "cmp" in instruction else dtype, lanes)
        if op == "where":
            return Register(self.named(f"select {', '.join(map(str, operands))}"), dtype, lanes)
        if op == "neg" and dtype.is_floating_point:
            return Register(self.named(f"fneg {operands[0]}"), dtype, lanes)
        if op == "neg":
            return self.operation("sub", literal(0, dtype), operands[0])
        if op in FLOAT_INTRINSICS and dtype.is_floating_point:
            name = f"{FLOAT_INTRINSICS[op]}.{type_suffix(dtype, lanes)}"
            return Register(self.intrinsic(name, type_name(dtype, lanes), *operands), dtype, lanes)
        raise Unsupported(f"the operation {op} on {dtype}")

    def cast(self, x: Register, dtype: torch.dtype) -> Register:
        result = type_name(dtype, x.lanes)
        if dtype == x.dtype:
            return x
        if dtype == torch.bool:
            return self.operation("ne", x, literal(0, x.dtype))
        if x.dtype.is_floating_point and not dtype.is_floating_point:
            # This form is defined for every input, as it must be if the result becomes an index.
            name = f"fptosi.sat.{type_suffix(torch.int64, x.lanes)}.{type_suffix(x.dtype, x.lanes)}"
            whole = self.intrinsic(name, type_name(torch.int64, x.lanes), x)
            return self.cast(Register(whole, torch.int64, x.lanes), dtype)
        if x.dtype.is_floating_point:
            how = "fpext" if dtype.itemsize > x.dtype.itemsize else "fptrunc"
        elif dtype.is_floating_point:
            how = "sitofp" if x.dtype.is_signed else "uitofp"
        elif result == x.type:
            how = "bitcast"
        elif dtype.itemsize < x.dtype.itemsize:
            how = "trunc"
        else:
            how = "sext" if x.dtype.is_signed else "zext"
        return Register(self.named(f"{how} {x} to {result}"), dtype, x.lanes)
