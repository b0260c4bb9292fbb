"""How glibc manages memory while networks train. Elsewhere nothing changes.

Left alone it hands each step's activations back to the system and faults them in again for the next, on more small
pages than the processor can keep addresses for.
"""

import ctypes
import mmap
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
USUAL_TRIM_THRESHOLD, USUAL_MMAP_MAX = 64 << 20, 65536  # where glibc's own adjustment ends up
LARGEST_MMAP_THRESHOLD, NEVER = 32 << 20, 2**31 - 1
HUGE_PAGE_BYTES = 1 << 30  # of addresses; only what is used takes memory
_holders: list[None] = []


@contextmanager
def held() -> Iterator[None]:
    """Keep freed memory, on huge pages, until the outermost of these ends."""
    hold()
    try:
        yield
    finally:
        _holders.pop()
        if not _holders and (libc := _glibc()):
            libc.mallopt(M_TRIM_THRESHOLD, USUAL_TRIM_THRESHOLD)


def hold() -> None:
    """The same for good, in a process that does nothing but train."""
    if not _holders and (libc := _glibc()):
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_MMAP_THRESHOLD)
        libc.mallopt(M_TRIM_THRESHOLD, NEVER)
        _ask_for_huge_pages(libc)
    _holders.append(None)


def _ask_for_huge_pages(libc: ctypes.CDLL) -> None:
    libc.malloc.restype = ctypes.c_void_p
    libc.mallopt(M_MMAP_MAX, 0)  # so that the block comes from the heap, and stays there when freed
    block = libc.malloc(ctypes.c_size_t(HUGE_PAGE_BYTES))
    libc.mallopt(M_MMAP_MAX, USUAL_MMAP_MAX)
    if block:
        start = ctypes.c_void_p(block - block % mmap.PAGESIZE)
        libc.madvise(start, ctypes.c_size_t(HUGE_PAGE_BYTES), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
