"""CUDA graphs: recording computes nothing, and a replay repeats the same kernels on the same memory."""

from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import _disable_current_modes

from experiments.card.simulation import kernels
from experiments.card.simulation.card import Card
from experiments.card.simulation.tensors import CardTensor, mapped, tensors_in


class Graph:
    """In the place of `torch.cuda.CUDAGraph`."""

    def __init__(self, card: Card) -> None:
        self.card, self.is_spoilt = card, False
        self.calls: list[tuple[Any, Any, dict[str, Any], Any]] = []
        self.own_memory: set[StorageWeakRef] = set()
        self.borrowed_memory: set[StorageWeakRef] = set()  # a real graph does not keep it alive

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        if self.card.stream is None:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        self.card.capturing, self.generator_state = self, self.card.generator.get_state()

    def capture_end(self) -> None:
        self.card.capturing = None
        self.card.generator.set_state(self.generator_state)
        if self.is_spoilt:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    def record(self, func: Any, arguments: Any, options: dict[str, Any], operands: list[Tensor]) -> Any:
        """Gives results of the right shapes that hold nothing of use, and leaves the arguments as they were."""
        on_card = [tensor for tensor in operands if isinstance(tensor, CardTensor)]
        self.borrowed_memory |= {_memory(tensor) for tensor in on_card} - self.own_memory
        # A number on the host is baked into the launch.
        numbers = {id(tensor) for tensor in operands if not isinstance(tensor, CardTensor) and not tensor.ndim}
        arguments = mapped(lambda tensor: tensor.clone() if id(tensor) in numbers else tensor, arguments)
        writes = func._schema.is_mutable or "batch_norm" in func.__name__
        before = [
            (tensor.numbers.untyped_storage(), tensor.numbers.untyped_storage().clone()) for tensor in on_card if writes
        ]
        results = kernels.compute(self.card, func, arguments, options)
        for storage, content in before:
            storage.copy_(content)
        if not func._schema.is_mutable:
            for result in tensors_in(results):
                result.fill_(torch.nan if result.is_floating_point() else 0)
        self.calls.append((func, arguments, options, results))
        return results

    def own(self, tensors: list[Tensor]) -> None:
        self.own_memory.update(map(_memory, tensors))

    def replay(self) -> None:
        if any(memory.expired() for memory in self.borrowed_memory):
            raise RuntimeError("CUDA error: an illegal memory access; the graph uses a tensor that has been freed")
        self.card.launches["graph"] += 1
        with _disable_current_modes(), torch.no_grad():
            for func, arguments, options, results in self.calls:
                fresh = kernels.compute(self.card, func, arguments, options)
                if not func._schema.is_mutable:
                    for result, values in zip(tensors_in(results), tensors_in(fresh), strict=True):
                        result.copy_(values)

    def reset(self) -> None:
        self.calls.clear()


def _memory(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())
