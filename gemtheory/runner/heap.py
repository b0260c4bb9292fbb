"""How glibc manages memory in a worker process of our own. The caller's allocator is never touched.

Left alone it hands each step's activations back to the system and faults them in again for the next, on more small
pages than the processor can keep addresses for.
"""

import ctypes
import mmap
import platform
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
USUAL_MMAP_MAX, LARGEST_MMAP_THRESHOLD, NEVER = 65536, 32 << 20, 2**31 - 1
HUGE_PAGE_BYTES = 1 << 30  # of addresses; only what is used takes memory


def keep_freed_memory() -> None:
    """Keep freed memory, on huge pages, for the rest of the process's life."""
    if libc := _glibc():
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_MMAP_THRESHOLD)
        libc.mallopt(M_TRIM_THRESHOLD, NEVER)
        _ask_for_huge_pages(libc)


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
