"""Random streams. Each is a pure function of (root seed, draw, seed, order, purpose), so none has state to save."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike


class Purpose(IntEnum):
    """Stored results depend on these numbers."""

    TRAIN_DATA = 1
    TEST_DATA = 2
    INITIALISATION = 3
    BATCH_ORDER = 4
    AUGMENTATION = 5
    MODEL_NOISE = 6
    SYMMETRY = 7
    SHIFT = 8
    MIXING = 9
    VALIDATION_DATA = 10
    LABEL_NOISE = 11
    TUNING = 12


class Keys(NamedTuple):
    """One random key for each run, on the host and on the device."""

    host: np.ndarray
    device: torch.Tensor


def derive(keys: ArrayLike, *labels: ArrayLike) -> np.ndarray:
    """Child keys of 64 bits, by SplitMix64's output function. Arguments broadcast."""
    mixed = np.asarray(keys, np.uint64)
    with np.errstate(over="ignore"):
        for label in labels:
            mixed = mixed + (np.asarray(label, np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(30)
            mixed *= np.uint64(0xBF58476D1CE4E5B9)
            mixed ^= mixed >> np.uint64(27)
            mixed *= np.uint64(0x94D049BB133111EB)
            mixed ^= mixed >> np.uint64(31)
    return mixed


def stream(root_seed: int, purpose: Purpose, *labels: ArrayLike) -> np.ndarray:
    return derive(0, root_seed, int(purpose), *labels)


def permutations(keys: np.ndarray, n: int) -> np.ndarray:
    """One uniform permutation of range(n) for each key, [R, n]."""
    positions, mask = np.arange(n, dtype=np.uint64), np.uint64((1 << n.bit_length()) - 1)
    # With each position in its rank's low bits, a plain sort does the work of the far slower argsort.
    ranks = derive(keys[:, None], positions)
    ranks &= ~mask
    ranks |= positions
    ranks.sort(axis=1)
    ranks &= mask
    return ranks.view(np.int64)


def seed_globals(key: int | np.ndarray | np.integer) -> None:
    """Seed the generators that users' code draws from without being handed one."""
    key = int(key)
    random.seed(key)
    np.random.seed(key >> 32)  # not torch's half of the key: the two share an algorithm and would give equal numbers
    torch.default_generator.manual_seed(key)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(key)


@contextmanager
def preserved_globals() -> Iterator[None]:
    """Leave the caller's generators as they were."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
