"""What a network sees of an image file."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from image_files import write_folders
from PIL import Image
from torch import nn
from torchvision import models, transforms

import gemtheory as gt

SHADES = np.arange(24, dtype=np.uint8).reshape(4, 6) * 11


def opened(image, suffix, **options):
    """The first channel of `image`, after it was saved into a data set."""
    for name in ("train/a/0", "train/b/0", "val/a/0", "val/b/0"):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        image.save(Path("data", name + suffix), **options)
    return gt.data.ImageFiles(Path("data")).open().train.inputs[0][0]


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".webp", ".jpg"])
@pytest.mark.parametrize(
    ("orientation", "upright"), [(1, SHADES), (2, SHADES[:, ::-1]), (6, np.rot90(SHADES, -1)), (8, np.rot90(SHADES))]
)
def test_images_follow_their_exif_orientation(orientation, upright, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {".webp": {"lossless": True}, ".jpg": {"quality": 100}}.get(suffix, {})
    np.testing.assert_allclose(opened(Image.fromarray(SHADES), suffix, exif=exif, **options), upright, atol=2)


@pytest.mark.parametrize(
    ("values", "suffix"),
    [
        *((SHADES.astype(np.uint16) * 257, suffix) for suffix in (".png", ".tiff", ".pgm")),
        (SHADES / np.float32(255), ".tiff"),
    ],
)
def test_deep_images_are_scaled(values, suffix):
    np.testing.assert_array_equal(opened(Image.fromarray(values), suffix), SHADES)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (SHADES.astype(np.float32), "floats from 0 to 253"),
        (np.full((2, 2), np.nan, np.float32), "floats"),
        (SHADES.astype(np.int32) * 1000, "32-bit integers"),
        (SHADES.astype(np.uint16) * 16, "below 4,096"),
    ],
)
def test_images_without_a_known_range_are_refused(values, message):
    with pytest.raises(gt.InputError, match=rf"0\.tiff.*{message}"):
        opened(Image.fromarray(values), ".tiff")


def test_pixels_that_were_decoded_otherwise_are_not_served(monkeypatch, tmp_path):
    source = gt.data.ImageFiles(write_folders(tmp_path / "data"))
    with monkeypatch.context() as earlier:
        earlier.setattr("gemtheory.data.encoded.VERSION", 1)
        before = source.open().train.digest
    assert source.open().train.digest != before


def features_and_images(backbone, **options):
    root = Path("data") if Path("data").exists() else write_folders(Path("data"), classes=2, each=2)
    examples = gt.data.ImageFiles(root, backbone=backbone, **options).open().test
    return examples, [Image.open(path).convert("RGB") for path in sorted(root.glob("val/*/*"))]


def by_hand(images, resize, size, mean, std):
    steps = [transforms.Resize(resize, transforms.InterpolationMode.BICUBIC), transforms.CenterCrop(size)]
    prepare = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(mean, std)])
    return torch.stack([prepare(image) for image in images])


@pytest.mark.parametrize(("wrapped", "size"), [(False, None), (True, 24)])
def test_a_timm_backbone_gets_its_own_preprocessing(wrapped, size):
    def factory(mean=0.5):
        torch.manual_seed(0)
        settings = {"mean": (mean,) * 3, "std": (0.5,) * 3, "input_size": (3, 36, 36), "crop_pct": 0.75}
        settings["interpolation"] = "bicubic"
        network = timm.create_model("test_resnet", num_classes=0, pretrained_cfg_overlay=settings).eval()
        return nn.Sequential(network) if wrapped else network

    examples, images = features_and_images(factory, backbone_size=size)
    expected = factory()(by_hand(images, 32 if size else 48, size or 36, 0.5, 0.5))
    np.testing.assert_allclose(examples.inputs, expected.detach(), atol=1e-5)
    other, _ = features_and_images(lambda: factory(mean=0.5001), backbone_size=size)
    assert other.digest != examples.digest and (other.inputs != examples.inputs).any()


def test_torchvision_weights_get_their_own_preprocessing(monkeypatch):
    weights = models.EfficientNet_V2_L_Weights.IMAGENET1K_V1  # bicubic, with mean and deviation 0.5
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", lambda url, **options: {})

    def factory():
        network = nn.Identity()
        network.load_state_dict(weights.get_state_dict(progress=False))
        return network

    examples, images = features_and_images(factory, backbone_size=20)
    np.testing.assert_allclose(examples.inputs, by_hand(images, 20, 20, 0.5, 0.5).flatten(1), atol=1e-6)


def test_a_size_that_the_backbone_cannot_take_is_named():
    with pytest.raises(gt.InputError, match="backbone_size"):
        features_and_images(
            lambda: timm.create_model("test_vit", num_classes=0, dynamic_img_size=False), backbone_size=32
        )
