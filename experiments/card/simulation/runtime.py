"""The parts of torch that would ask the driver, answered by the simulated card."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from experiments.card.simulation.backward import engine_beside
from experiments.card.simulation.card import Card
from experiments.card.simulation.graphs import Graph
from experiments.card.simulation.tensors import CardTensor, Operations

SYNC_DEBUG_MODES = {"default": 0, "warn": 1, "error": 2}


@contextmanager
def simulated_card() -> Iterator[Card]:
    """Inside this block, this thread has one card. It needs a CUDA build of torch, such as PyPI's for Linux.

    torch's device guard is replaced for good, so a process that has used this cannot use a real card.
    """
    card = Card()
    torch._C._ensureCUDADeviceGuardSet()
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **_cuda_functions(card)))
        engine = engine_beside(torch.autograd._engine_run_backward)
        stack.enter_context(mock.patch.object(torch.autograd, "_engine_run_backward", engine))
        stack.enter_context(mock.patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor.clone()))
        stack.enter_context(mock.patch.object(torch._C, "_cuda_endAllocateToPool", lambda device, pool: None))
        for module in ("torch.optim.optimizer", "torch.utils._foreach_utils"):  # as for an ordinary tensor on a card
            supported = import_module(module)._foreach_supported_types
            supported.append(CardTensor)
            stack.callback(supported.remove, CardTensor)
        # With these, `torch.tensor(…, device="cuda")` makes a copy that can be seen, and a parameter that is moved
        # stays the same object. The simulation has no kernels for attention but the plain ones.
        stack.callback(torch._C._set_only_lift_cpu_tensors, torch._C._only_lift_cpu_tensors())
        torch._C._set_only_lift_cpu_tensors(True)
        stack.enter_context(mock.patch.object(torch.__future__, "_swap_module_params_on_conversion", True))
        stack.enter_context(torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH))
        stack.enter_context(Operations(card))
        yield card


class _Stream:
    """All work is done at once, so no stream has to wait for another."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        pass

    def wait_stream(self, other: "_Stream") -> None:
        pass


def _cuda_functions(card: Card) -> dict[str, Any]:
    @contextmanager
    def stream(chosen: _Stream) -> Iterator[None]:
        before, card.stream = card.stream, chosen
        try:
            yield
        finally:
            card.stream = before

    def set_sync_debug_mode(mode: int | str) -> None:
        card.sync_debug_mode = SYNC_DEBUG_MODES.get(mode, mode)

    return {
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "is_bf16_supported": lambda including_emulation=True: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "device": lambda device: nullcontext(),
        "get_device_name": lambda device=None: "simulated card",
        "get_device_properties": lambda device=None: SimpleNamespace(uuid="simulated"),
        "mem_get_info": lambda device=None: (card.free_bytes, card.free_bytes),
        "memory_reserved": lambda device=None: 0,
        "empty_cache": lambda: None,
        "synchronize": lambda device=None: card.wait("synchronize", noticed=False),
        "set_sync_debug_mode": set_sync_debug_mode,
        "get_sync_debug_mode": lambda: card.sync_debug_mode,
        "manual_seed": card.seed,
        "manual_seed_all": card.seed,
        "get_rng_state": lambda device=None: card.generator.get_state(),
        "set_rng_state": lambda state, device=None: card.generator.set_state(state),
        "Stream": _Stream,
        "stream": stream,
        "current_stream": _Stream,
        "CUDAGraph": partial(Graph, card),
        "graph_pool_handle": object,
        "is_current_stream_capturing": lambda: card.capturing is not None,
    }
