"""A stack of convolutional networks on a card: each member runs the module's own kernels, on a stream of its own.

Under vmap they would become grouped convolutions, which cuDNN is not tuned for. One small network leaves most of a
card idle, and a CUDA graph with a branch for each member lets the others use it.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from gemtheory.data.nested import leaves, map_leaves
from gemtheory.learners.network.stacked import Stacked
from gemtheory.seeds import Keys


class Abreast(Stacked):
    def __init__(self, module: nn.Module, state: dict[str, Tensor], device: torch.device, channels_last: bool) -> None:
        super().__init__(module, state, device)
        self.channels_last = channels_last

    def __call__(self, inputs: Any, keys: Keys | None = None) -> Tensor:
        # autograd runs each backward operation on the stream of its forward one.
        usual, streams = torch.cuda.current_stream(self.device), _streams(self.device, self.size)
        states = {name: value.unbind() for name, value in self.state.items()}
        is_shared, outputs = len(leaves(inputs)[0]) < self.size, []
        for index, stream in enumerate(streams):
            stream.wait_stream(usual)
            with torch.cuda.stream(stream):
                own = map_leaves(lambda part, row=0 if is_shared else index: self._own_copy(part[row]), inputs)
                state = {name: values[index] for name, values in states.items()}
                outputs.append(self.member(state, own, keys and keys.device[index], under_vmap=False))
        for stream in streams:
            usual.wait_stream(stream)
        return torch.stack(outputs)

    def _own_copy(self, inputs: Tensor) -> Tensor:
        """A model may change its inputs in place, and its stream must own the memory that its backward pass reads."""
        return inputs.clone(memory_format=torch.channels_last if self.channels_last else torch.preserve_format)


@cache
def _streams(device: torch.device, count: int) -> list[Any]:
    """torch hands out the streams of each priority in turn. These have another than the one that graphs begin on."""
    return [torch.cuda.Stream(device, priority=-1) for _ in range(count)]
