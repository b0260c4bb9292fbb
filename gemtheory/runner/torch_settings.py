"""torch's process-wide settings while runs train. The caller gets its own back."""

import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch


@contextmanager
def torch_settings(threads: int, default_dtype: torch.dtype | None = None) -> Iterator[None]:
    before = torch.get_num_threads(), torch.get_default_dtype()
    try:
        torch.set_num_threads(threads)
        torch.set_default_dtype(default_dtype or before[1])
        with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")  # vmap then loops, which is still right
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.set_default_dtype(before[1])


@contextmanager
def fastest_libraries(device: torch.device, products_by_onednn: bool) -> Iterator[None]:
    """On a card, cuDNN times its algorithms. `products_by_onednn` is for worker processes of our own."""
    matmul, cudnn = torch.backends.mkldnn.matmul, torch.backends.cudnn  # type: ignore[attr-defined]
    before = matmul.fp32_precision, cudnn.benchmark
    try:
        if device.type == "cuda":
            cudnn.benchmark = True
        elif products_by_onednn:
            matmul.fp32_precision = "bf16" if _onednn_stays_exact() else before[0]
        yield
    finally:
        cudnn.benchmark = before[1]
        if matmul.fp32_precision != before[0]:
            matmul.fp32_precision = before[0]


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
