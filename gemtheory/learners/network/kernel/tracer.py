"""Running a function of tensors once, to learn the formulas of its results.

This listens to torch's dispatcher, below autograd, so it sees backward passes too. It follows views and changes in
place by where a tensor lies in its storage, and so needs no rule for either.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from gemtheory.learners.network.kernel import layers, windows  # noqa: F401  (they add their rules)
from gemtheory.learners.network.kernel.expressions import Unsupported, along, index
from gemtheory.learners.network.kernel.operations import RULES, Effects
from gemtheory.learners.network.kernel.values import Value, known

# These take only the shape and type of their argument.
FACTORIES = {f"{kind}_like" for kind in ("empty", "zeros", "ones", "full")}
FACTORIES |= {f"new_{kind}" for kind in ("empty", "empty_strided", "zeros", "ones", "full")}
OTHER_VIEWS = {"_unsafe_view", "as_strided_", "detach_", "squeeze_", "t_", "transpose_", "unsqueeze_"}
RANDOM = torch.Tag.nondeterministic_seeded
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class Storage(NamedTuple):
    """What a storage holds, with its axes in the order of memory and none of size 1."""

    value: Value
    owner: Tensor  # keeps the storage alive, so that no other takes its identity


class Tracer(TorchDispatchMode):
    """While it is active, whatever is computed from the tensors given to `bind` gets a `Value`."""

    def __init__(self) -> None:
        super().__init__()
        self.storages: dict[int, Storage] = {}
        self.own: dict[int, Tensor] = {}  # what the function may change: its inputs, and what it made itself
        self.faults: list[Value] = []  # true where an index from the data is out of range

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its own compiler, which takes seconds

    def bind(self, tensor: Tensor, value: Value) -> None:
        """From now on `tensor`, which must fill its storage, holds `value`."""
        order = sorted((k for k, size in enumerate(tensor.shape) if size > 1), key=tensor.stride, reverse=True)
        sizes = tuple(tensor.shape[axis] for axis in order)
        dense = [tensor.stride(axis) for axis in order] == _strides(sizes)
        if not dense or tensor.nbytes != tensor.untyped_storage().nbytes():
            raise Unsupported("changing a part of a tensor in place")
        sizes_given = zip(value.shape[::-1], tensor.shape[::-1], strict=False)
        if value.ndim > tensor.ndim or any(given not in (1, size) for given, size in sizes_given):
            raise Unsupported(f"a result of shape {tuple(tensor.shape)} where {value.shape} was expected")
        position = (along(order.index(axis)) if axis in order else index() for axis in range(tensor.ndim))
        self.storages[_identity(tensor)] = Storage(Value(sizes, value.to(tensor.dtype).at(*position)), tensor)
        self.own[_identity(tensor)] = tensor

    def value_of(self, tensor: Tensor) -> Value:
        if _identity(tensor) not in self.storages:
            return known(tensor)
        value = self.storages[_identity(tensor)].value
        if tensor.dtype != value.dtype or not tensor.numel():
            raise Unsupported("an empty view, or a view as another type")
        return _view(value, tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE):
            with self:  # such as `reshape`, which may or may not be a view
                return func._op_dk(COMPOSITE, *args, **kwargs)
        if func.is_view or name in OTHER_VIEWS:
            result = func(*args, **kwargs)
            if name == "lift_fresh":  # how torch.tensor(…) arrives
                self.own[_identity(result)] = result
            return result
        if RANDOM in func.tags and "attention" not in name:
            raise Unsupported(f"random numbers from {func}")
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if func._schema.is_mutable and (not name.endswith("_") or not isinstance(args[0], Tensor)):
            raise Unsupported(f"the operation {func}")
        if func._schema.is_mutable and _identity(args[0]) not in self.own:
            raise Unsupported("changing a tensor that is neither a parameter nor a buffer")
        if name in FACTORIES or not any(_identity(tensor) in self.storages for tensor in tensors):
            result = func(*args, **kwargs)
            self.own |= {_identity(leaf): leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)}
            return result
        return self._followed(func, args, kwargs)

    def _followed(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = func.overloadpacket.__name__
        if torch.Tag.data_dependent_output in func.tags:
            raise Unsupported(f"reading a tensor's value in Python ({func})")
        rule = RULES.get(name) or RULES.get(name.removesuffix("_"))
        if rule is None:
            return self._decomposed(func, args, kwargs)
        operands, options = tree_map_only(Tensor, self.value_of, (args, kwargs))
        result = func(*args, **kwargs)
        if torch.Tag.pointwise in func.tags:
            operands = _promoted(operands, args, result)
        effects = Effects(self.faults, [])
        try:
            values = rule(effects, *operands, **options)
        except Unsupported as error:
            raise Unsupported(f"the operation {func} with {error}") from None
        for changed, value in effects.changes:
            tensor = args[next(k for k, operand in enumerate(operands) if operand is changed)]
            if _identity(tensor) not in self.own:
                raise Unsupported("changing a tensor that is neither a parameter nor a buffer")
            self.bind(tensor, value)
        self._bind_results(result, values)
        return result

    def _decomposed(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """torch states many of its operations in terms of simpler ones."""
        decomposition = torch._decomp.decomposition_table.get(func)
        if decomposition is None:
            raise Unsupported(f"the operation {func}")
        try:
            with self:
                parts = decomposition(*args, **kwargs)
        except Unsupported as error:
            raise Unsupported(f"the operation {func}") from error
        if parts is NotImplemented:
            raise Unsupported(f"the operation {func}")
        if func._schema.is_mutable:
            return parts
        result = func(*args, **kwargs)  # whose strides the caller may rely on
        self._bind_results(result, tree_map_only(Tensor, self.value_of, parts))
        return result

    def _bind_results(self, result: Any, values: Any) -> None:
        pairs = [(result, values)] if isinstance(result, Tensor) else zip(result, values, strict=True)
        for tensor, value in pairs:
            if tensor is not None and value is not None and tensor.numel():
                self.bind(tensor, value)


def _identity(tensor: Tensor) -> int:
    if tensor.layout != torch.strided:
        raise Unsupported("a sparse tensor")
    return tensor.untyped_storage()._cdata


def _promoted(operands: Sequence[Any], args: Sequence[Any], result: Any) -> list[Any]:
    """An elementwise operation computes in the type of its result, and a comparison in that of its operands."""
    dtype = tree_leaves(result)[0].dtype
    if dtype == torch.bool:
        if len(args) != 2:
            return list(operands)
        dtype = torch.result_type(*args)
    return [x.to(dtype) if isinstance(x, Value) and x.dtype != torch.bool else x for x in operands]


def _strides(sizes: Sequence[int]) -> list[int]:
    return [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]


def _view(stored: Value, tensor: Tensor) -> Value:
    """`tensor` as a view of what its storage holds."""
    moving = [axis for axis, size in enumerate(tensor.shape) if size > 1]
    position = []
    for axis, (size, stride) in enumerate(zip(stored.shape, _strides(stored.shape), strict=True)):
        start, steps = tensor.storage_offset() // stride % size, {k: tensor.stride(k) // stride % size for k in moving}
        if start + sum(step * (tensor.shape[k] - 1) for k, step in steps.items()) >= size:
            return _view(stored.merged(axis - 1), tensor)  # the view runs on from one row into the next
        position.append(index(*((along(k), step) for k, step in steps.items()), offset=int(start)))
    return Value(tuple(tensor.shape), stored.at(*position))
