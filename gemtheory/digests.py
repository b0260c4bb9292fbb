"""Content hashes."""

import hashlib
import json
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """128 bits of SHA-256 over arrays, bytes and JSON values."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(f"{part.dtype.str}{part.shape}".encode())
            hasher.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            hasher.update(part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()[:32]


def rough_digest(values: np.ndarray) -> str:
    """A hash of five digits of two sums, for random numbers whose last bits depend on the processor."""
    flat = values.reshape(-1).astype(float)
    weights = 1 + np.arange(flat.size) * 0.6180339887 % 1  # uneven, so that the order of the values counts
    return digest(values.shape, [f"{np.sum(weights * side):.4e}" for side in (flat.clip(min=0), flat.clip(max=0))])
