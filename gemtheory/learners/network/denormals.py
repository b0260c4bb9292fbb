"""A dead unit's moments decay into denormal numbers, which some processors crawl on."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """They count as zero on this thread, and for good on any thread that starts in this block."""
    flushed_before = bool(torch.tensor(1e-30, dtype=torch.float32) * 1e-10 == 0)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(flushed_before)
