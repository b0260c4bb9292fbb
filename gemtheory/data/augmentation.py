"""The settings that say how images are resized, standardised and augmented."""

from dataclasses import dataclass
from typing import Literal

from gemtheory.errors import InputError
from gemtheory.settings import Count, Index, Positive, Settings, Share, Weight


@dataclass(frozen=True, kw_only=True)
class Augmentation(Settings):
    """What happens to images. `crop` and the settings after it act in training only."""

    size: Count | None = None  # the side that the network sees; None keeps the images' own
    resize: Count | None = None  # the shorter side before the centre crop of a measurement; by default `size`
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    mean: tuple[float, ...] | None = None  # by default, the data set's
    std: tuple[Positive, ...] | None = None
    crop: Literal["none", "padded", "resized"] = "none"
    padding: Index = 4
    train_size: Count | None = None  # of a resized crop; by default `size`
    flip: bool = False
    policy: str | None = None  # "trivial" for TrivialAugmentWide, or one of timm's "rand-…" policies
    erase: Share = 0.0
    erase_with: Literal["zeros", "noise"] = "zeros"
    mixup: Weight = 0.0
    cutmix: Weight = 0.0
    repeats: Count = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size is None and (self.crop == "resized" or self.resize or self.train_size):
            raise InputError("a resized crop, resize and train_size each need the augmentation's size")
        if self.policy and self.policy != "trivial" and not self.policy.startswith("rand"):
            raise InputError(f"policy must be 'trivial' or one of timm's 'rand-…' policies, not {self.policy!r}")
