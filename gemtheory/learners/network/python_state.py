"""What a module or an objective holds besides parameters and buffers. No stack or checkpoint has room for it."""

import random
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import nn

from gemtheory.learners.network.population import state_of
from gemtheory.usercode.fingerprints import Unhashable, fingerprint, hooks_of, parts_of


def python_state(module: nn.Module | None, *others: Any, known: Mapping[int, str] | None = None) -> str:
    """A hash of all that `module` and `others` reach but the values of the module's parameters and buffers.

    What cannot be hashed equals nothing, not even itself.
    """
    try:
        return fingerprint([module, others], {**(known or {}), **_tensor_names(module)})
    except Unhashable:
        return uuid.uuid4().hex


def alike_but_for_weights(modules: Sequence[nn.Module]) -> bool:
    if len(modules) == 1:
        return True
    try:
        first, second = (parts_of(module, _tensor_names(module)) for module in modules[:2])
    except Unhashable:
        return False
    # The classes and constants that the networks have in common need not be read again for each.
    known = {address: str(address) for address in first.keys() & second.keys()}
    return len({python_state(module, known=known) for module in modules}) == 1


def host_generators() -> Any:
    """A value that changes when Python's or NumPy's global generator is used."""
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2:]


def _tensor_names(module: nn.Module | None) -> dict[int, str]:
    state = {} if module is None else state_of(module)
    return {
        id(value): f"{name} {value.shape} {value.dtype} {value.requires_grad} {len(hooks_of(value))}"
        for name, value in state.items()
    }
