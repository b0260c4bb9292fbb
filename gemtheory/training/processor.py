"""The processor's settings while networks train. The caller gets its own back."""

import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from gemtheory.training import heap


@contextmanager
def training_settings(threads: int, large_products: bool = True) -> Iterator[None]:
    matmul, cudnn = torch.backends.mkldnn.matmul, torch.backends.cudnn  # type: ignore[attr-defined]
    before = torch.get_num_threads(), matmul.fp32_precision, cudnn.benchmark, _flushes_denormals()
    try:
        torch.set_num_threads(threads)
        matmul.fp32_precision, cudnn.benchmark = "bf16" if large_products and _onednn_stays_exact() else "ieee", True
        torch.set_flush_denormal(True)  # a dead unit's moments decay into denormals, which some processors crawl on
        with heap.held(), torch.enable_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")  # vmap then loops, which is still right
            yield
    finally:
        torch.set_num_threads(before[0])
        matmul.fp32_precision, cudnn.benchmark = before[1:3]
        torch.set_flush_denormal(before[3])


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
