"""Compressed images: checked once, then held in memory if they fit and streamed if they do not."""

import hashlib
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image
from tqdm import tqdm

from gemtheory.data import examples
from gemtheory.data.examples import Examples
from gemtheory.data.pixels import VERSION, as_shown, has_16_bits
from gemtheory.errors import InputError, first_line
from gemtheory.files import cache_folder, replacing

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "PPM", "TIFF")  # some of Pillow's others start outside programs
CHUNK = 256
BRIGHTEST_OF_12_BITS = 15  # once they are scaled as if they were 16


class EncodedImages(ABC):
    digest = ""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def content(self, index: int) -> bytes: ...

    @abstractmethod
    def name(self, index: int) -> str: ...

    def __getitem__(self, index: int) -> Image.Image:
        return self.decoded(index)[0]

    def decoded(self, index: int) -> tuple[Image.Image, bool]:
        """The image in RGB, and whether its file has 16 bits for each pixel."""
        try:
            stored = Image.open(io.BytesIO(self.content(index)), formats=FORMATS)
            return as_shown(stored).convert("RGB"), has_16_bits(stored)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            reason = "not a known format" if isinstance(error, Image.UnidentifiedImageError) else first_line(error)
            raise InputError(f"cannot read the image {self.name(index)}: {reason}") from None

    def discard(self) -> None:  # noqa: B027
        """Free what was only needed for streaming."""


class ImagePaths(EncodedImages):
    def __init__(self, paths: Sequence[str]) -> None:
        # Loader processes would copy a list of a million strings page by page; one array stays shared.
        self.paths = np.array([os.fsencode(path) for path in paths])

    def __len__(self) -> int:
        return len(self.paths)

    def content(self, index: int) -> bytes:
        return Path(self.name(index)).read_bytes()

    def name(self, index: int) -> str:
        return os.fsdecode(bytes(self.paths[index]))


def opened(state: str, locate: Callable[[], tuple[EncodedImages, np.ndarray]]) -> Examples:
    """The images and labels that `locate` gives. What is learnt about them is cached under `state`."""
    state = f"{VERSION}-{state}"
    # One command at a time fills the cache, as the first to finish discards the file that all would be reading.
    cached = any((cache_folder() / f"images-{state}{suffix}").exists() for suffix in (".npz", ".digest"))
    with nullcontext() if cached else FileLock(cache_folder() / f"images-{state}.lock"):
        return _opened(state, locate)


def _opened(state: str, locate: Callable[[], tuple[EncodedImages, np.ndarray]]) -> Examples:
    pixels_path, digest_path = (cache_folder() / f"images-{state}{suffix}" for suffix in (".npz", ".digest"))
    if pixels_path.exists():
        with np.load(pixels_path) as cached:
            return Examples(cached["pixels"], cached["labels"])
    images, labels = locate()
    if not digest_path.exists():
        pixels, digest = _decode_all(images)
        if pixels is not None:
            with replacing(pixels_path) as file:
                np.savez(file, pixels=pixels, labels=labels)
            images.discard()
            return Examples(pixels, labels)
        with replacing(digest_path) as file:
            file.write(digest.encode())
    images.digest = digest_path.read_text()
    return Examples(images, labels)


def _decode_all(images: EncodedImages) -> tuple[np.ndarray | None, str]:
    """Finds a corrupt image before training does. The pixels are kept if all have one size and fit in memory."""
    width, height = images[0].size
    fits = len(images) * 3 * width * height <= examples.IN_MEMORY_BYTES
    pixels = np.empty((len(images), 3, height, width), np.uint8) if fits else None

    brightest_of_16_bits = []

    def decode(start: int) -> tuple[bool, bytes]:
        hasher, uniform = hashlib.sha256(), True
        for index in range(start, min(start + CHUNK, len(images))):
            image, sixteen_bits = images.decoded(index)
            if sixteen_bits:
                brightest_of_16_bits.append(np.asarray(image).max())
            uniform &= image.size == (width, height)
            if pixels is not None and uniform:
                pixels[index] = np.asarray(image).transpose(2, 0, 1)
            hasher.update(images.content(index))
        return uniform, hasher.digest()

    starts = range(0, len(images), CHUNK)
    with ThreadPoolExecutor() as threads:
        uniform, digests = zip(
            *tqdm(threads.map(decode, starts), "Reading images", len(starts), delay=2, mininterval=2), strict=True
        )
    if len(brightest_of_16_bits) == len(images) and max(brightest_of_16_bits) <= BRIGHTEST_OF_12_BITS:
        raise InputError(
            f"the 16-bit images, such as {images.name(0)}, all stay below 4,096, so they would be nearly black; scale "
            "them to the range from 0 to 65,535, or give the values as arrays"
        )
    return pixels if all(uniform) else None, hashlib.sha256(bytes([VERSION]) + b"".join(digests)).hexdigest()
