"""A frozen backbone's features, computed once."""

import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from gemtheory.data.backbones import Backbone, load_backbone
from gemtheory.data.examples import Examples
from gemtheory.digests import digest
from gemtheory.errors import InputError, first_line
from gemtheory.files import cache_folder, replacing
from gemtheory.seeds import seed_globals
from gemtheory.usercode.descriptions import UNHASHABLE, describe

CPU = torch.device("cpu")
_DEVICE = ContextVar("device", default=CPU)


@contextmanager
def features_on(device: torch.device) -> Iterator[None]:
    """A source that is opened in this block runs its backbone on `device`. Any other does so on the CPU."""
    token = _DEVICE.set(device)
    try:
        yield
    finally:
        _DEVICE.reset(token)


@torch.no_grad()
def frozen_features(splits: Sequence[Examples], name_or_factory: Any, size: int | None) -> list[Examples]:
    """The outputs, in evaluation mode, for images prepared as the backbone expects. They are cached by content."""
    code = None if isinstance(name_or_factory, str) else describe(name_or_factory)
    seed_globals(0)
    backbone = load_backbone(name_or_factory, size)
    identity, device = _identity(backbone, code), _DEVICE.get()

    result = []
    for examples in splits:
        path = cache_folder() / f"features-{digest(identity, examples.digest)}.npy"
        if not path.exists():
            features = _features(backbone, examples, device)
            with replacing(path) as file:
                np.save(file, features)
        # The features' last bits depend on the hardware; their origin does not.
        result.append(Examples(np.load(path), examples.targets, origin=path.stem))
    return result


def _identity(backbone: Backbone, code: Any) -> str:
    """The preprocessing, the weights, a rounded response, and the description of a factory's `code`."""
    probe = backbone.prepared(_image(np.random.default_rng(0).integers(0, 256, (3, 48, 48), np.uint8)))[None]
    try:
        response = backbone.network(probe).double().abs().sum()
    except (AssertionError, RuntimeError, AttributeError) as error:
        raise InputError(
            f"the backbone must turn images of shape {tuple(probe.shape)} into one tensor, but: {first_line(error)}; "
            "check backbone_size"
        ) from error
    weights = (tensor.float().numpy() for tensor in backbone.network.state_dict().values())
    identity = digest(repr(backbone.transform), f"{response:.3e}", *weights)
    if code is None:
        return identity
    return uuid.uuid4().hex if UNHASHABLE in json.dumps(code) else digest(identity, code)


def _features(backbone: Backbone, examples: Examples, device: torch.device) -> np.ndarray:
    backbone.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    parts, step = [], 256 if device.type == "cuda" else 8
    for start in tqdm(range(0, len(examples), step), "Backbone features", delay=2, mininterval=2):
        rows = range(start, min(start + step, len(examples)))
        batch = torch.stack([backbone.prepared(_image(examples.inputs[row])) for row in rows])
        parts.append(backbone.network(batch.to(device, memory_format=torch.channels_last)).flatten(1).cpu())
    return torch.cat(parts).numpy()


def _image(item: Any) -> Image.Image:
    """From a PIL image, or from 8-bit pixels [C, H, W]."""
    if isinstance(item, Image.Image):
        return item
    return Image.fromarray(item[0] if len(item) == 1 else item.transpose(1, 2, 0))
