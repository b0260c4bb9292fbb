"""A step's forward and backward passes as a CUDA graph: one launch from the host in place of hundreds.

The optimiser stays outside. It takes a few launches, and so its learning rate and its state need no special form.
"""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from gemtheory.errors import first_line
from gemtheory.learners.network.python_state import host_generators

Results = Sequence[Tensor | None]
Passes = Callable[..., Results]
# A replay runs the same kernels on the same numbers. Only the order of their additions may differ.
TOLERANCE, SHARE_OF_WHOLE = 0.02, 1e-3
MAX_SHAPES = 3  # of batches, as each graph has memory of its own
_SPOILT: list[Any] = []  # torch's allocators may still point at a graph whose capture broke off


class NotReplayable(Exception):
    """A graph would not do what the passes do."""


@dataclass(frozen=True)
class _Captured:
    graph: Any
    arguments: list[Tensor]  # that the graph reads
    results: Results  # that it writes

    def replay(self, arguments: Sequence[Tensor]) -> Results:
        for static, given in zip(self.arguments, arguments, strict=True):
            static.copy_(given)
        self.graph.replay()
        return self.results


class Graphs:
    """Runs passes plainly the first time that it meets a shape of batch, and from then on as a graph.

    The passes may change `state` in place and draw from the card's generator, and must do the same for every batch
    of a shape. Their results hold until the next call.
    """

    def __init__(self, device: torch.device, state: Sequence[Tensor]) -> None:
        self.device, self.state, self.has_failed = device, [tensor.detach() for tensor in state], False
        self.first_batches: dict[Any, Any] = {}
        self.captured: dict[Any, _Captured] = {}
        # Destroying a graph frees cuBLAS's workspace on its stream, which later graphs share. So earlier ones go now.
        gc.collect()
        torch.cuda.empty_cache()

    def run(self, passes: Passes, *arguments: Any) -> Results:
        if self.has_failed:
            return passes(*arguments)
        tensors = _tensors(arguments)
        shapes = tuple((tensor.shape, tensor.dtype) for tensor in tensors)
        if shapes in self.first_batches:
            self._try_capture(passes, shapes, arguments)
        if shapes in self.captured:
            return self.captured[shapes].replay(tensors)
        if not self.has_failed and len(self.first_batches) + len(self.captured) < MAX_SHAPES:
            self.first_batches[shapes] = _cloned(arguments)
        return passes(*arguments)

    def _try_capture(self, passes: Passes, shapes: Any, arguments: Any) -> None:
        try:
            self.captured[shapes] = self._checked_capture(passes, self.first_batches.pop(shapes), arguments)
        except Exception as error:  # if it is a fault of the user's code, the plain passes meet it too
            warnings.warn(
                f"training goes on without a CUDA graph, and so more slowly: {first_line(error)}", stacklevel=1
            )
            self.has_failed = True
            self.captured.clear()
            self.first_batches.clear()

    def _checked_capture(self, passes: Passes, earlier: Any, arguments: Any) -> _Captured:
        """It is captured on one batch and checked on another, so that any value that was baked into it shows."""
        if _SPOILT:
            raise NotReplayable("an earlier capture in this process broke off")
        if torch.cuda.mem_get_info(self.device)[0] < torch.cuda.memory_reserved(self.device):
            raise NotReplayable("the card has no room for the graph's own memory")
        # This pass also warms up the capture's stream, and meets any wait for the host while that is still harmless.
        with self._undone(), _on_side_stream(self.device):
            generators = _generators_of_host()
            with _waits_forbidden():
                results = passes(*_cloned(arguments))
            if _generators_of_host() != generators:
                raise NotReplayable("a step draws random numbers on the CPU")
            expected, expected_state = _cloned((results, self.state))
        with self._undone(), _on_side_stream(self.device), _capturing(self.device) as graph, _waits_forbidden():
            captured = _Captured(graph, _tensors(earlier), passes(*earlier))
        with self._undone():
            if not (_agree(captured.replay(_tensors(arguments)), expected) and _agree(self.state, expected_state)):
                raise NotReplayable("its result is not the plain step's")
        return captured

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """Afterwards the state and the generators are as they were before."""
        before = _cloned(self.state)
        try:
            with torch.random.fork_rng([self.device]):
                yield
        finally:
            for tensor, values in zip(self.state, before, strict=True):
                tensor.copy_(values)


@contextmanager
def _capturing(device: torch.device) -> Iterator[Any]:
    """`torch.cuda.graph` stays on the capture's stream if that fails, and repairs nothing."""
    torch.cuda.synchronize(device)
    torch.cuda.empty_cache()
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    _SPOILT.append(graph)
    try:
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")  # a loader's thread goes on pinning memory
        yield graph
    finally:
        try:
            graph.capture_end()
        except RuntimeError:
            _repair(device, pool)
            raise
        _SPOILT.remove(graph)


def _repair(device: torch.device, pool: Any) -> None:
    """After a capture broke off, torch's allocator and generator may believe that it goes on."""
    with suppress(RuntimeError):  # later releases have ended it themselves
        torch._C._cuda_endAllocateToPool(_index(device), pool)
    trivial = torch.cuda.CUDAGraph()  # the end of any capture releases the generator
    trivial.capture_begin(capture_error_mode="thread_local")
    torch.zeros(1, device=device)
    trivial.capture_end()


@contextmanager
def _on_side_stream(device: torch.device) -> Iterator[None]:
    """The default stream cannot be captured."""
    usual, side = torch.cuda.current_stream(device), _side_stream(_index(device))
    side.wait_stream(usual)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        usual.wait_stream(side)


@cache
def _side_stream(index: int) -> Any:
    return torch.cuda.Stream(index)


def _index(device: torch.device) -> int:
    return torch.cuda.current_device() if device.index is None else device.index


@contextmanager
def _waits_forbidden() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "synchronizing" in str(error):
            raise NotReplayable("a step reads a tensor's value, or copies one from the CPU") from error
        raise
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _agree(found: Results, expected: Results) -> bool:
    """Tensor by tensor. One that is only rounding, as the gradient of a bias before BatchNorm is, cannot disagree."""
    if [value is None for value in found] != [value is None for value in expected]:
        return False
    ours, theirs = ([value.double().nan_to_num(0, 0, 0) for value in _tensors(side)] for side in (found, expected))
    errors = torch.stack([(one - other).norm() for one, other in zip(ours, theirs, strict=True)])
    sizes = torch.stack([value.norm() for value in theirs])
    return bool((errors <= TOLERANCE * sizes + SHARE_OF_WHOLE * sizes.mean()).all())


def _generators_of_host() -> Any:
    return host_generators(), torch.get_rng_state().numpy().tobytes()


def _tensors(values: Any) -> list[Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _cloned(values: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), values)
