"""Small generated images, in the data sets' real file formats."""

import gzip
import io
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def pictures(count, classes, size=32, seed=0):
    """Channels first."""
    return np.random.default_rng(seed).integers(0, 256, (count, 3, size, size), np.uint8), np.arange(count) % classes


def encoded(image, kind="PNG"):
    content = io.BytesIO()
    Image.fromarray(image.transpose(1, 2, 0)).save(content, kind)
    return content.getvalue()


def write_cifar100(root, form, train, test):
    folder = root / {"python": "cifar-100-python", "binary": "cifar-100-binary", "parquet": "cifar100"}[form]
    folder.mkdir(parents=True)
    for name, (images, labels) in {"train": train, "test": test}.items():
        flat = images.reshape(len(images), -1)
        if form == "python":
            batch = {"data": flat, "fine_labels": labels.tolist(), "coarse_labels": (labels // 5).tolist()}
            (folder / name).write_bytes(pickle.dumps(batch, protocol=2))
        elif form == "binary":
            np.column_stack([labels // 5, labels, flat]).astype(np.uint8).tofile(folder / f"{name}.bin")
        else:
            for shard, rows in enumerate(np.array_split(np.arange(len(labels)), 2)):
                cells = [{"bytes": encoded(images[row]), "path": None} for row in rows]
                table = pa.table({"img": cells, "fine_label": labels[rows], "coarse_label": labels[rows] // 5})
                pq.write_table(table, folder / f"{name}-0000{shard}-of-00002.parquet")
    return root


def write_folders(root, classes=3, each=4):
    """JPEGs of several sizes, some of them grey or CMYK, as in ImageNet."""
    rng = np.random.default_rng(0)
    for split in ("train", "val"):
        for label in range(classes):
            folder = root / split / f"n{label:08}"
            folder.mkdir(parents=True)
            for index in range(each):
                image = Image.fromarray(rng.integers(0, 256, (40 + 3 * index, 50 - index, 3), np.uint8))
                image.convert(("RGB", "L", "CMYK")[index % 3]).save(folder / f"{index}.JPEG", "JPEG")
    return root


def write_idx(root, zipped=True, counts=(60, 30)):
    root.mkdir(parents=True)
    written = []
    for prefix, count in zip(("train", "t10k"), counts, strict=True):
        images, labels = pictures(count, 10, 28, seed=count)
        for name, values in {"images-idx3": images[:, 0], "labels-idx1": labels.astype(np.uint8)}.items():
            content = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes() + values.tobytes()
            (root / f"{prefix}-{name}-ubyte{'.gz' * zipped}").write_bytes(gzip.compress(content) if zipped else content)
        written.append((images[:, :1], labels))
    return written
