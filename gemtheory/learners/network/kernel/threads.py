"""Sharing a group's networks among threads. A kernel does not hold Python's lock, and no result depends on them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from torch import Tensor

from gemtheory.learners.network.denormals import flushing_denormals
from gemtheory.learners.network.kernel.program import Program

TURNS = 4  # of each thread, so that one that falls behind leaves its share to the others


class Threads:
    """Each has scratch space of its own for each program."""

    def __init__(self) -> None:
        self.count = 1
        self._scratches: dict[Program, list[Tensor]] = {}

    def share(self, program: Program, work: Callable[[slice, Tensor], None], networks: int, at_most: int) -> None:
        """Call `work(members, scratch)` on slices of all the networks, none longer than `at_most`."""
        scratches = self._scratches.setdefault(program, [])
        scratches += [program.new_scratch() for _ in range(min(self.count, networks) - len(scratches))]
        own, *others = scratches
        size = max(min(at_most, networks // (TURNS * len(scratches)) if others else networks), 1)
        starts = iter(range(0, networks, size))

        def take_turns(scratch: Tensor) -> None:
            with flushing_denormals():
                for start in starts:
                    work(slice(start, start + size), scratch)

        with ThreadPoolExecutor(max(len(others), 1)) as pool:
            helpers = [pool.submit(take_turns, scratch) for scratch in others]
            take_turns(own)
        for helper in helpers:
            helper.result()
