"""A frozen backbone's features, computed once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from gemtheory import models
from gemtheory.data.examples import Examples
from gemtheory.data.sampling import Images
from gemtheory.data.transforms import PerImage, Standardise, measuring_transform
from gemtheory.digests import digest
from gemtheory.files import cache_folder, replacing
from gemtheory.recipe import Augmentation
from gemtheory.seeds import seed_globals


@torch.no_grad()
def frozen_features(splits: Sequence[Examples], backbone: Any, size: int, statistics: Images) -> list[Examples]:
    """The outputs, in evaluation mode, for whole images resized to `size`. They are cached by content."""
    seed_globals(0)
    network: nn.Module = backbone() if callable(backbone) else models.build(f"timm/{backbone}", 0, pretrained=True)
    network.eval()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    standardise, resize = Standardise(statistics, torch.float32, device), measuring_transform(Augmentation(size=size))
    # The weights and a rounded response stand for the backbone, whose code may have been edited.
    response = network(torch.rand(1, 3, size, size)).double().abs().sum()
    identity = digest(size, f"{response:.3e}", *(tensor.float().numpy() for tensor in network.state_dict().values()))
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    result = []
    for examples in splits:
        path = cache_folder() / f"features-{digest(identity, examples.digest)}.npy"
        if not path.exists():
            images, parts, step = PerImage(examples.inputs, resize), [], 256 if device.type == "cuda" else 8
            for start in tqdm(range(0, len(examples), step), "Backbone features", delay=2, mininterval=2):
                batch = torch.stack([images[row, 0] for row in range(start, min(start + step, len(examples)))])
                inputs = standardise(batch.to(device).expand(-1, 3, -1, -1)).contiguous(
                    memory_format=torch.channels_last
                )
                parts.append(network(inputs).flatten(1).cpu())
            with replacing(path) as file:
                np.save(file, torch.cat(parts).numpy())
        # The features' last bits depend on the hardware; their origin does not.
        result.append(Examples(np.load(path), examples.targets, origin=path.stem))
    return result
