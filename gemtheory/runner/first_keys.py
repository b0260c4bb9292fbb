"""The migration of the keys that version 0.1 wrote.

Those identified a model by the torch calls that it made. That is sound for a model of torch's own layers and ours,
so such a model's old key is worked out here and its runs are used. Any other model's are trained again.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gemtheory.data.nested import is_nested
from gemtheory.data.pools import PoolSampler
from gemtheory.data.sampling import Sampler
from gemtheory.digests import digest
from gemtheory.learners.network.call_log import LOOKUPS, address
from gemtheory.learners.network.learner import NetworkLearner
from gemtheory.learners.network.model import Network
from gemtheory.learners.network.population import state_of
from gemtheory.learners.network.python_state import host_generators
from gemtheory.learners.problem import seen_targets, trial_inputs
from gemtheory.runner.job import Job
from gemtheory.runner.torch_settings import torch_settings
from gemtheory.seeds import preserved_globals, seed_globals
from gemtheory.sharing import shared
from gemtheory.usercode.descriptions import describe
from gemtheory.usercode.ownership import is_users

SAMPLED_BUILDS, SAMPLED_BYTES = 16, 2 << 20
READS_A_VALUE = {"item", "__bool__", "__int__", "__float__", "__index__", "tolist", "numpy"}


class FirstKeys:
    def __init__(self) -> None:
        # By all that determined a run but its model; then by the model; then each folder with what it holds.
        self.folders: dict[str, dict[str, dict[str, Any]]] = {}

    def add(self, definition: dict[str, Any], arm: dict[str, Any]) -> None:
        held = {name: definition[name] for name in ("curve_epochs", "probes", "keep_weights")}
        held |= {"shifts": [shift for _, shift in definition["test_shifts"]], "metrics": [], "keep_outputs": False}
        rest = digest([definition[name] for name in ("data", "loss", "recipe", "root_seed")], arm["definition"])
        self.folders.setdefault(rest, {}).setdefault(definition["model"], {})[arm["key"]] = held

    def folders_of(self, job: Job) -> dict[str, Any]:
        learner, sampler = job.learner, job.sampler
        if not self.folders or not isinstance(learner, NetworkLearner) or not learner.setup.execution.only_tensors:
            return {}
        task, new = learner.task, learner.definition
        if task.class_axis == -1 or (task.ignored is not None and (seen_targets(sampler) == task.ignored).any()):
            return {}  # both were misread
        found: dict[str, Any] = {}
        for data in _data_descriptions(sampler):
            by_model = self.folders.get(digest([data, new["loss"], new["recipe"], job.root_seed], new["objective"]))
            if by_model:
                with preserved_globals(), torch_settings(1):
                    found |= by_model.get(_model_digest(learner.setup.network, sampler) or "", {})
        return found


@shared
def _data_descriptions(sampler: Sampler) -> list[Any]:
    """Labels were hashed in their own integer type."""
    described = describe(sampler.identity())
    if not isinstance(sampler, PoolSampler):
        return [described]
    sides = {"train": sampler.train, "test": sampler.test}
    return [described, described | {name: side.digest_with(side.targets) for name, side in sides.items()}]


@shared
def _model_digest(network: Network, sampler: Sampler) -> str | None:
    """None for a model whose calls do not tell all that it does."""
    factory, inputs = network.new_module.factory, trial_inputs(sampler, network.input_format)[1]
    if network.new_module.lazy_inputs is not None or is_nested(inputs):
        return None
    seed_globals(0)
    generators = host_generators()
    with _Recording() as recording:
        module = factory()
    decides_at_random = host_generators() != generators or READS_A_VALUE & {name for name, _ in recording.calls}
    if (decides_at_random and not _is_ours(factory)) or not _is_plain(module):
        return None
    for seed in range(1, min(SAMPLED_BUILDS, SAMPLED_BYTES // max(recording.allocated_bytes, 1))):
        seed_globals(seed)
        with _Recording() as another:
            kinds = [type(part).__name__ for part in factory().modules()]
        recording.calls.append([digest(another.calls), kinds])
    if network.new_module.float64:
        module.double()
    sizes = [[f"{v.detach().double().square().sum():.4e}", v.requires_grad] for v in state_of(module).values()]
    recording.origins[address(inputs)] = len(recording.origins), inputs
    with torch.no_grad(), recording:
        module.eval()(inputs)
        module.train()(inputs)
    return digest(recording.calls) + digest([], [], sizes)


def _is_ours(factory: Any) -> bool:
    return not is_users(getattr(factory, "func", factory).__module__)


def _is_plain(module: nn.Module) -> bool:
    """Made of libraries' layers that hold no function of the user's, and with no part frozen in evaluation mode."""
    parts = list(module.modules())
    held = [value for part in parts for value in vars(part).values() if callable(value)]
    has_frozen_part = module.training and not all(part.training for part in parts)
    return not has_frozen_part and not any(is_users(getattr(one, "__module__", "builtins")) for one in parts + held)


class _Recording(TorchFunctionMode):
    """Tensors are named by the call that made them. One made elsewhere, such as a loaded weight, is named by value."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Any] = []
        self.allocated_bytes = 0
        self.origins: dict[int, tuple[Any, Tensor]] = {}  # holding a tensor keeps its address from being reused

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", type(func).__name__), kwargs or {}
        if name in LOOKUPS:
            return func(*args, **kwargs)
        self.calls.append([name, self._described(args[:1] if name == "__deepcopy__" else [args, kwargs])])
        result = func(*args, **kwargs)
        for tensor in result if isinstance(result, tuple | list) else [result]:
            # set_ adopts a storage that was filled out of sight.
            if isinstance(tensor, Tensor) and name != "set_" and address(tensor) not in self.origins:
                self.origins[address(tensor)] = len(self.origins), tensor
                self.allocated_bytes += tensor.numel() * tensor.element_size()
        return result

    def _described(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            if address(value) not in self.origins:
                dense = value.detach().to_dense().cpu().contiguous().reshape(-1)
                self.origins[address(value)] = digest(dense.view(torch.uint8).numpy()), value
            return [self.origins[address(value)][0], list(value.shape), str(value.dtype)]
        if isinstance(value, list | tuple):
            return [self._described(item) for item in value]
        if isinstance(value, dict):
            return [[str(key), self._described(item)] for key, item in value.items()]
        if isinstance(value, np.ndarray):
            return digest(value)
        if isinstance(value, float | np.floating):
            return f"{value:.12g}"
        if isinstance(value, int | str | slice | torch.dtype | np.integer | None):
            return str(value)
        return value.__name__ if inspect.isroutine(value) else type(value).__name__
