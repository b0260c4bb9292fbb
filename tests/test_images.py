import hashlib
import io
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import assert_matches_plain_loop, assert_same_runs, run, started, study
from image_files import encoded, pictures, write_cifar100, write_folders, write_idx
from PIL import Image
from scipy import ndimage
from torch import nn
from torchvision.transforms.v2 import functional

import gemtheory as gt
from gemtheory.data.augmentation import Augmentation
from gemtheory.data.transforms import crop_and_flip
from gemtheory.learners.network.loop import Training

TRAIN, TEST = pictures(20, 100), pictures(10, 100, seed=1)


def tiny(classes=100):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, classes))


def image_study(data, classes=100, augmentation=None, **changes):
    recipe = gt.Recipe(lr=0.01, epochs=2, batch_size=8, augmentation=augmentation or {})
    return study(**{"data": data, "model": lambda: tiny(classes), "recipe": recipe, "draws": 2, **changes})


def assert_holds(sampler, *splits):
    for examples, (images, labels) in zip((sampler.train, sampler.test), splits, strict=True):
        np.testing.assert_array_equal(examples.inputs, images)
        np.testing.assert_array_equal(examples.targets, labels)


@pytest.mark.parametrize("form", ["python", "binary", "parquet"])
def test_cifar100_in_each_form(form, tmp_path):
    source = gt.data.CIFAR100(write_cifar100(tmp_path / "data", form, TRAIN, TEST))
    for _ in range(2):  # the second time, from the cache
        assert_holds(source.open(), TRAIN, TEST)


@pytest.mark.parametrize("binary", [False, True])
def test_cifar10(binary, tmp_path):
    (images, labels), names = pictures(24, 10), [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    for name, rows in zip(names, np.arange(24).reshape(6, 4), strict=True):
        flat = images[rows].reshape(4, -1)
        if binary:
            np.column_stack([labels[rows], flat]).astype(np.uint8).tofile(f"{name}.bin")
        else:
            (tmp_path / name).write_bytes(pickle.dumps({b"data": flat, b"labels": labels[rows].tolist()}))
    assert_holds(gt.data.CIFAR10(tmp_path).open(), (images[:20], labels[:20]), (images[20:], labels[20:]))


@pytest.mark.parametrize("zipped", [False, True])
def test_idx(zipped, tmp_path):
    written = write_idx(tmp_path / "FashionMNIST" / "raw", zipped)
    assert_holds(gt.data.FashionMNIST(tmp_path).open(), *written)
    path = next(tmp_path.glob("*/raw/t10k-images*"))
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(gt.InputError, match="t10k-images"):
        gt.data.FashionMNIST(tmp_path).open()


def test_torchvisions_download(tmp_path, monkeypatch):
    from torchvision import datasets

    written = write_idx(tmp_path / "mirror")
    files = [(path.name, hashlib.md5(path.read_bytes()).hexdigest()) for path in (tmp_path / "mirror").iterdir()]
    monkeypatch.setattr(datasets.MNIST, "resources", files)
    monkeypatch.setattr(datasets.MNIST, "mirrors", [(tmp_path / "nowhere").as_uri() + "/"])
    with pytest.raises(gt.InputError, match=r"could not download MNIST.*data\.root"):
        gt.data.MNIST().open()
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets.MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        assert_holds(gt.data.MNIST().open(), *written)
        server.shutdown()


def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    root = write_cifar100(tmp_path / "data", "python", TRAIN, TEST)
    (root / "cifar-100-python" / "train").write_bytes(pickle.dumps({"data": Trap()}))
    with pytest.raises(gt.InputError, match="may not run code"):
        gt.data.CIFAR100(root).open()
    assert not (tmp_path / "ran").exists()


def test_streamed_parquet_trains_as_if_it_were_in_memory(tmp_path, monkeypatch):
    subject = image_study(
        gt.data.CIFAR100(write_cifar100(tmp_path / "a", "parquet", TRAIN, TEST)),
        augmentation={"crop": "padded", "flip": True},
    )
    expected = run(subject)
    monkeypatch.setattr("gemtheory.data.examples.IN_MEMORY_BYTES", 0)
    streamed = gt.data.CIFAR100(write_cifar100(tmp_path / "b", "parquet", TRAIN, TEST))
    assert not isinstance(streamed.open().train.inputs, np.ndarray)
    assert_same_runs(run(replace(subject, data=streamed)), expected)


def test_two_commands_read_the_same_shards_for_the_first_time(tmp_path, monkeypatch):
    source = gt.data.CIFAR100(write_cifar100(tmp_path, "parquet", TRAIN, TEST))
    decode, arrivals = gt.data.encoded._decode_all, iter([0.2, 1, 0, 0])

    def staggered(images):
        time.sleep(next(arrivals))
        return decode(images)

    monkeypatch.setattr("gemtheory.data.encoded._decode_all", staggered)
    with ThreadPoolExecutor() as commands:
        for opening in [commands.submit(source.open) for _ in range(2)]:
            assert_holds(opening.result(), TRAIN, TEST)


def test_a_single_convolutional_network_matches_a_plain_loop():
    def model():
        layers = [
            nn.Conv2d(2, 4, 3),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.Conv2d(4, 3, 1),
            nn.Conv2d(3, 3, 3, padding=1, groups=3),
            nn.Conv2d(3, 3, 3, padding=1),  # by Winograd's method
            nn.MaxPool2d(3),
            nn.Conv2d(3, 6, 3, padding=(1, 2), groups=3),  # on a map smaller than its kernel
            nn.Tanh(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(6, 2),
        ]
        return nn.Sequential(*layers)

    x, y = np.random.default_rng(0).normal(size=(50, 2, 8, 8)), np.arange(50) % 2
    recipe = gt.Recipe(
        optimizer="sgd", momentum=0.9, lr=0.05, epochs=2, batch_size=16, precision="float64", clip_norm=1
    )
    subject = study(
        data=gt.data.Arrays(x[:40], y[:40], x[40:], y[40:]), model=model, recipe=recipe, keep_weights=True, draws=2
    )
    with (
        mock.patch("gemtheory.learners.network.execution.stack_width", return_value=None),
        mock.patch("gemtheory.learners.network.convolutions.WINOGRAD_CHANNEL_PAIRS", 1),
    ):
        runs = run(subject)
    assert_matches_plain_loop(
        subject, runs, make_optimizer=lambda m: torch.optim.SGD(m.parameters(), 0.05, 0.9), clip=1
    )


def test_image_folders_are_measured_as_torchvision_does(tmp_path):
    from torchvision import datasets, transforms

    root = write_folders(tmp_path / "data")
    (root / "train" / "n00000000" / "._0.JPEG").write_bytes(b"resource fork")
    (root / "train" / "n00000000" / "Thumbs.db").write_bytes(b"")
    subject = image_study(
        gt.data.ImageFiles(root),
        3,
        {"size": 24, "resize": 28, "crop": "resized", "policy": "trivial"},
        keep_weights=True,
    )
    runs = run(subject, "store")
    steps = [
        transforms.Resize(28),
        transforms.CenterCrop(24),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    x, y = next(iter(torch.utils.data.DataLoader(datasets.ImageFolder(root / "val", transforms.Compose(steps)), 99)))
    expected = nn.functional.cross_entropy(next(gt.networks(subject, "store", "erm"))(x), y, reduction="none")
    np.testing.assert_allclose(runs.test_losses[0], expected.detach(), rtol=1e-5)
    np.testing.assert_allclose(run(subject, width=1).test_losses, runs.test_losses, rtol=1e-4)


def test_problems_with_files_get_one_line_that_names_them(tmp_path):
    root = write_folders(tmp_path / "data")

    def refused(subject, message):
        with pytest.raises(gt.InputError, match=message) as error:
            run(subject)
        assert "\n" not in str(error.value)

    sized = {"size": 16}
    refused(image_study(gt.data.CIFAR100(tmp_path / "absent")), "absent does not exist")
    refused(image_study(gt.data.ImageFiles(root), 4, sized), "3 classes.*model.num_classes")
    refused(image_study(gt.data.ImageFiles(root), 3), "recipe.augmentation.size")
    broken = root / "val" / "n00000001" / "2.JPEG"
    broken.write_bytes(broken.read_bytes()[:900])
    refused(image_study(gt.data.ImageFiles(root), 3, sized), "n00000001/2.JPEG")
    shards = write_cifar100(tmp_path / "shards", "parquet", TRAIN, (TEST[0], TEST[1] + 95))
    refused(image_study(gt.data.CIFAR100(shards)), "labels 0 to 104")
    next(shards.glob("*/train-00001*")).write_bytes(b"PAR1")
    refused(image_study(gt.data.CIFAR100(shards)), "train-00001")


def test_a_changed_image_makes_new_runs(tmp_path):
    subject = image_study(gt.data.ImageFiles(write_folders(tmp_path / "data")), 3, {"size": 16})
    before = run(subject, "store")
    (tmp_path / "data" / "val" / "n00000000" / "0.JPEG").write_bytes(encoded(TRAIN[0][0], "JPEG"))
    assert (run(subject, "store").test_losses[:, 0] != before.test_losses[:, 0]).all()


def test_batch_crops_are_all_of_torchvisions_crops_equally_often():
    image = torch.tensor(TRAIN[0][0, :, :8, :8])
    noise = torch.tensor(np.random.default_rng(0).integers(0, 2**63, 5000))
    ours = crop_and_flip(image.expand(5000, -1, -1, -1), noise, Augmentation(crop="padded", padding=2, flip=True))
    crops = [functional.crop(functional.pad(image, [2]), top, left, 8, 8) for top in range(5) for left in range(5)]
    counts = [
        (ours == crop).flatten(1).all(1).sum().item() for crop in crops + [functional.horizontal_flip(c) for c in crops]
    ]
    assert sum(counts) == 5000 and min(counts) > 60


def first_epoch(augmentation, objective=None):
    images = np.repeat(np.arange(16, dtype=np.uint8) * 15, 3 * 32 * 32).reshape(
        16, 3, 32, 32
    )  # an image's shade is its class
    data = gt.data.Arrays(images, np.arange(16), images + 1, np.arange(16), images=True)
    subject = image_study(data, 16, augmentation, objectives={"one": objective or gt.ERM()})
    return [parts[0] for parts in started(subject, "one").feed.epoch(0)]


@pytest.mark.parametrize("mixing", ["mixup", "cutmix"])
def test_mixed_targets_weigh_the_classes_as_the_images_do(mixing):
    for part in first_epoch({mixing: 4.0}, gt.GEM(shift=lambda images: images)):
        torch.testing.assert_close(part.inputs.mean((2, 3, 4)), part.targets @ (torch.arange(16) * 15 / 255))
        assert part.targets.max() < 1 and torch.equal(part.inputs, part.shifted_inputs)


def test_erasing_and_repeats():
    assert all((part.inputs[part.targets > 0] == 0).flatten(1).any(1).all() for part in first_epoch({"erase": 1.0}))
    assert (
        torch.cat([part.targets for part in first_epoch({"repeats": 4})], 1).unique(return_counts=True)[1].tolist()
        == [4] * 4
    )


@pytest.mark.parametrize(
    ("quality", "first_row"), [(10, [80, 55, 50, 80, 120, 200, 255, 255]), (30, [27, 18, 17, 27, 40, 66, 85, 101])]
)
def test_jpeg_is_pillows(quality, first_row):
    content = io.BytesIO()
    Image.fromarray(TRAIN[0][0].transpose(1, 2, 0)).save(content, "JPEG", quality=quality)
    assert list(Image.open(content).quantization[0][:8]) == first_row
    ours = gt.data.JPEG(quality)(torch.tensor(TRAIN[0][:2]))[0]
    np.testing.assert_array_equal(ours.permute(1, 2, 0), Image.open(content))


def test_blur_is_a_gaussian_with_reflected_borders():
    expected = ndimage.gaussian_filter(TRAIN[0].astype(float), 3, mode="mirror", radius=4, axes=(2, 3))
    assert np.abs(gt.data.Blur(3)(torch.tensor(TRAIN[0])).numpy() - expected).max() <= 0.501


def test_kept_weights_are_scored_on_new_shifts_without_training(monkeypatch):
    shifts = {"jpeg": gt.data.JPEG(10), "dark": lambda images: images // 4}
    subject = image_study(
        gt.data.Arrays(*TRAIN, *TEST, images=True),
        keep_weights=True,
        objectives={"erm": gt.ERM(), "gem": gt.GEM(shift=shifts["jpeg"])},
    )
    expected, darkened = (
        run(replace(subject, test_shifts=shifts)),
        run(replace(subject, data=gt.data.Arrays(*TRAIN, TEST[0] // 4, TEST[1], images=True))),
    )
    assert expected.under("dark").to_frame().equals(darkened.to_frame())
    run(subject, "store")
    monkeypatch.delattr(Training, "steps")
    rescored = gt.rescore(subject, "store", shifts, "cpu")
    for name in shifts:
        assert rescored.under(name).to_frame().equals(expected.under(name).to_frame())


def test_a_frozen_backbone_runs_once(tmp_path):
    seen = []

    def backbone():
        network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.BatchNorm2d(3))
        network.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
        return network

    source = gt.data.CIFAR100(
        write_cifar100(tmp_path / "data", "binary", TRAIN, TEST), backbone=backbone, backbone_size=32
    )
    expected = (TRAIN[0].mean((2, 3)) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(source.open().train.inputs, expected, atol=1e-4)
    seen.clear()
    runs = run(study(data=source, model=gt.models.factory("linear", inputs=3, num_classes=100)))
    assert len(runs) == 4 and sum(seen) == 1  # only the probe that identifies it
