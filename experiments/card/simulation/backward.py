"""The backward pass, node by node. torch's engine asks the driver for its streams, so it cannot run here."""

import heapq
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge


def engine_beside(real_engine: Callable[..., Any]) -> Callable[..., Any]:
    """What stands for `torch.autograd._engine_run_backward`. Hooks on tensors are not called."""

    def run_backward(
        outputs: Any, gradients: Any, keep: bool, create: bool, inputs: Any, *rest: Any, **named: Any
    ) -> Any:
        if not any(tensor.is_cuda for tensor in (*outputs, *inputs)):
            return real_engine(outputs, gradients, keep, create, inputs, *rest, **named)
        with torch.set_grad_enabled(create):
            arrived = _propagate(outputs, gradients, named["accumulate_grad"])
        edges = map(get_gradient_edge, inputs)
        return tuple(arrived.get(edge.node, {}).get(edge.output_nr) for edge in edges)

    return run_backward


def _propagate(
    outputs: Sequence[Tensor], gradients: Sequence[Tensor], accumulate: bool
) -> dict[Any, dict[int, Tensor]]:
    """The gradient at each input of each node."""
    arrived: dict[Any, dict[int, Tensor]] = {}
    latest_first: list[tuple[int, int, Any]] = []  # a node is made after all that it leads to

    def send(gradient: Tensor, node: Any, slot: int) -> None:
        expected = node._input_metadata[slot]
        gradient = gradient.sum_to_size(expected.shape).to(expected.dtype)
        if node not in arrived:
            arrived[node] = {}
            is_leaf = hasattr(node, "variable")
            heapq.heappush(latest_first, (1 if is_leaf else -node._sequence_nr(), len(arrived), node))
        arrived[node][slot] = arrived[node][slot] + gradient if slot in arrived[node] else gradient

    for output, gradient in zip(outputs, gradients, strict=True):
        edge = get_gradient_edge(output)
        send(gradient, edge.node, edge.output_nr)
    while latest_first:
        node = heapq.heappop(latest_first)[2]
        given = [arrived[node].get(slot) for slot in range(len(node._input_metadata))]
        if hasattr(node, "variable") and not accumulate:
            continue
        results = node.apply(*given) if hasattr(node, "apply") else node(*given)
        results = results if isinstance(results, tuple) else (results,)
        for gradient, (following, slot) in zip(results, node.next_functions, strict=False):
            if gradient is not None and following is not None:
                send(gradient, following, slot)
    return arrived
