"""The state of the simulated card, and what it has been asked to do."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch

DEVICE, HOST = torch.device("cuda", 0), torch.device("cpu")


@dataclass
class Card:
    free_bytes: int = 8 << 30
    generator: torch.Generator = field(default_factory=torch.Generator)
    sync_debug_mode: int = 0  # as in torch.cuda.set_sync_debug_mode: at 2 a wait is an error
    stream: Any = None  # None is the default stream
    capturing: Any = None  # the graph that is being recorded
    launches: Counter[str] = field(default_factory=Counter)  # by the host; a graph's replay is one
    waits: int = 0
    uploads: list[int] = field(default_factory=list)  # the bytes of each

    def wait(self, reason: str, noticed: bool = True) -> None:
        """The host waits for the card. torch's debug mode does not notice every kind of wait."""
        if noticed and self.sync_debug_mode == 2:
            raise RuntimeError(f"called a synchronizing CUDA operation ({reason})")
        if self.capturing is not None:
            self.capturing.is_spoilt = True
            raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({reason})")
        self.waits += 1

    def seed(self, seed: int) -> None:
        if self.capturing is not None:
            raise RuntimeError("Cannot call CUDAGeneratorImpl::set_current_seed during CUDA graph capture")
        self.generator.manual_seed((int(seed) + 1) % 2**64)  # a card's numbers are not the CPU's
