"""The CPU's kernels in the place of the card's."""

from typing import Any

import torch
from torch import Tensor

from experiments.card.simulation.card import Card

aten = torch.ops.aten


def compute(card: Card, func: Any, arguments: Any, options: dict[str, Any]) -> Any:
    """`func` of tensors on the CPU."""
    name = func.overloadpacket.__name__
    if name.startswith(("_fused_sgd", "_fused_adam")):
        _check_fused(arguments, options)
    kernel = ONLY_ON_CARDS.get(name, func)
    if torch.Tag.nondeterministic_seeded not in func.tags:
        return kernel(*arguments, **options)
    hosts = torch.get_rng_state()
    torch.set_rng_state(card.generator.get_state())
    try:
        return kernel(*arguments, **options)
    finally:
        card.generator.set_state(torch.get_rng_state())
        torch.set_rng_state(hosts)


def _check_fused(arguments: Any, options: dict[str, Any]) -> None:
    """CUDA's fused optimisers are stricter than the CPU's."""
    if isinstance(options["lr"], Tensor) and options["lr"].dtype != torch.float32:
        raise RuntimeError(f"expected scalar type Float but found {options['lr'].dtype}")
    lists = [tensors for tensors in arguments[:4] if isinstance(tensors, list) and tensors]
    for group in zip(*lists, strict=True):
        if len(set(map(_layout, group))) > 1 or group[0].dtype != lists[0][0].dtype:
            raise RuntimeError("params, grads and their moments must have same dtype, device, and layout")


def _layout(tensor: Tensor) -> Any:
    strides = [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
    return tensor.dtype, tensor.shape, tuple(strides)


def _batch_norm(*arguments: Any) -> tuple[Tensor, ...]:
    reserve = torch.empty(0, dtype=torch.uint8)
    return (*aten.native_batch_norm(*arguments), reserve)


def _batch_norm_backward(inputs: Tensor, gradient: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *statistics, eps, _reserve = rest
    return aten.native_batch_norm_backward(gradient, inputs, *statistics, True, eps, [True, True, True])


def _softmax(func: Any) -> Any:
    """Under autocast a card widens half precision inside the kernel."""
    return lambda values, axis, widen: func(values.float() if widen else values, axis, False)


ONLY_ON_CARDS = {
    "cudnn_batch_norm": _batch_norm,
    "cudnn_batch_norm_backward": _batch_norm_backward,
    "_softmax": _softmax(aten._softmax),
    "_log_softmax": _softmax(aten._log_softmax),
}
