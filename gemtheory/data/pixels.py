"""A PIL image as a viewer shows it: upright, with 8 bits for each channel."""

import numpy as np
from PIL import ExifTags, Image, ImageOps

from gemtheory.errors import InputError

VERSION = 2  # part of the keys of cached pixels and of runs; raise it whenever an image would get other pixels


def as_shown(image: Image.Image) -> Image.Image:
    """The image turned as its EXIF orientation says, in mode "L" if it is plain grey and otherwise in "RGB".

    16-bit values are scaled from 0 to 65,535, and floats from 0 to 1. Anything else has no stated range, and raises
    `InputError`. Pillow's own `convert` would clip all of them at 255.
    """
    image.load()  # Pillow turns a TIFF itself, when it loads it
    sixteen_bits = has_16_bits(image)
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if sixteen_bits:
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        values = np.asarray(image)
        if image.mode == "I" or not (values.min() >= 0 and values.max() <= 1):
            kind = "signed or 32-bit integers" if image.mode == "I" else "floats"
            raise InputError(
                f"its pixels are {kind} from {values.min():g} to {values.max():g}, which does not say what black and "
                "white are; save it with 8 or 16 bits, or as floats from 0 to 1, or give the values as arrays"
            )
        return Image.fromarray(np.rint(255 * values).astype(np.uint8))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def has_16_bits(image: Image.Image) -> bool:
    """Pillow opens a 16-bit PGM, and in older versions a 16-bit PNG, in its mode for 32 bits."""
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))
