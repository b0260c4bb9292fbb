"""The processor's settings while networks train. The caller gets its own back."""

import ctypes
import mmap
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
HUGE_HEAP_BYTES = 1 << 30  # of addresses; only what is used takes memory


@contextmanager
def training_settings(threads: int, large_products: bool = True) -> Iterator[None]:
    matmul, cudnn = torch.backends.mkldnn.matmul, torch.backends.cudnn  # type: ignore[attr-defined]
    before = torch.get_num_threads(), matmul.fp32_precision, cudnn.benchmark, _flushes_denormals()
    try:
        torch.set_num_threads(threads)
        matmul.fp32_precision, cudnn.benchmark = "bf16" if large_products and _onednn_stays_exact() else "ieee", True
        torch.set_flush_denormal(True)  # a dead unit's moments decay into denormals, which some processors crawl on
        _keep_freed_memory(2**31 - 1)
        _ask_for_huge_pages()
        with torch.enable_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")  # vmap then loops, which is still right
            yield
    finally:
        torch.set_num_threads(before[0])
        matmul.fp32_precision, cudnn.benchmark = before[1:3]
        torch.set_flush_denormal(before[3])
        _keep_freed_memory(64 << 20)  # where glibc's own adjustment ends up


def _keep_freed_memory(limit: int) -> None:
    """glibc would hand each step's activations back to the system, and fault them in again for the next."""
    if libc := _glibc():
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, limit)


def _ask_for_huge_pages() -> None:
    """A step sweeps through more small pages than the processor can keep addresses for."""
    if libc := _glibc():
        libc.malloc.restype = ctypes.c_void_p
        libc.mallopt(M_MMAP_MAX, 0)  # so that the block comes from the heap, and stays there when freed
        block = libc.malloc(ctypes.c_size_t(HUGE_HEAP_BYTES))
        libc.mallopt(M_MMAP_MAX, 65536)
        if block:
            start = block - block % mmap.PAGESIZE
            libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(HUGE_HEAP_BYTES), mmap.MADV_HUGEPAGE)
            libc.free(ctypes.c_void_p(block))


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def _flushes_denormals() -> bool:
    return bool(torch.tensor(1e-30, dtype=torch.float32) * 1e-10 == 0)


@cache
def _onednn_stays_exact() -> bool:
    """Whether merely permitting bfloat16 sends products to oneDNN's float32 kernels, twice as fast as MKL's on AMD.

    oneDNN acts on that permission only with AMX units. As well as ruling those out, this checks the arithmetic.
    """
    if (
        platform.machine().lower() not in ("x86_64", "amd64")
        or getattr(torch.cpu, "_is_amx_tile_supported", lambda: True)()
    ):
        return False
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    matmul.fp32_precision = "bf16"
    needs_all_bits = torch.full((2, 256, 256), 1 + 2**-23, dtype=torch.float32)
    return torch.equal(needs_all_bits @ torch.eye(256, dtype=torch.float32).repeat(2, 1, 1), needs_all_bits)
