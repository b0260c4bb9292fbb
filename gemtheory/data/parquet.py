"""Hugging Face image shards. Parquet has no fast access to one row, so the images are first copied into one file."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gemtheory.data.encoded import EncodedImages, opened
from gemtheory.data.examples import Examples
from gemtheory.errors import InputError, first_line
from gemtheory.files import cache_folder, replacing

IMAGE_COLUMNS = ("img", "image")
LABEL_COLUMNS = ("fine_label", "label", "labels")


class PackedImages(EncodedImages):
    def __init__(self, path: Path, ends: np.ndarray, shards: Sequence[Path], shard_ends: np.ndarray) -> None:
        self.path, self.offsets = path, np.append(0, ends)
        self.shards, self.shard_starts = shards, np.append(0, shard_ends)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def content(self, index: int) -> bytes:
        with self.path.open("rb", buffering=0) as file:
            file.seek(self.offsets[index])
            return file.read(self.offsets[index + 1] - self.offsets[index])

    def name(self, index: int) -> str:
        shard = int(np.searchsorted(self.shard_starts, index, side="right")) - 1
        return f"in row {index - self.shard_starts[shard]} of {self.shards[shard]}"

    def discard(self) -> None:
        self.path.with_suffix(".npz").unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)


def read_shards(shards: Sequence[Path], label_column: str | None, state: str) -> Examples:
    return opened(state, partial(_packed, shards, label_column, cache_folder() / f"packed-{state}.bin"))


def _packed(shards: Sequence[Path], label_column: str | None, path: Path) -> tuple[PackedImages, np.ndarray]:
    index_path = path.with_suffix(".npz")
    if not (index_path.exists() and path.exists()):
        sizes: list[int] = []
        labels: list[Any] = []
        shard_ends = []
        with replacing(path) as file:
            for shard in shards:
                _copy_shard(shard, label_column, file, sizes, labels)
                shard_ends.append(len(sizes))
        if not sizes:
            raise InputError(f"{shards[0]} has no rows")
        with replacing(index_path) as file:
            np.savez(file, ends=np.cumsum(sizes), shard_ends=shard_ends, labels=labels)
    with np.load(index_path) as index:
        return PackedImages(path, index["ends"], shards, index["shard_ends"]), index["labels"]


def _copy_shard(shard: Path, label_column: str | None, file: Any, sizes: list[int], labels: list[Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(shard, buffer_size=1 << 20, pre_buffer=False)
        choices = (IMAGE_COLUMNS, (label_column,) if label_column else LABEL_COLUMNS)
        columns = [_column(table.schema_arrow.names, names, shard) for names in choices]
        for batch in table.iter_batches(256, columns=columns, use_threads=False):
            for image, label in zip(*(batch[name].to_pylist() for name in columns), strict=True):
                content = image.get("bytes") if isinstance(image, dict) else image
                if not isinstance(content, bytes) or not isinstance(label, int | str) or label == -1:
                    raise InputError(f"{shard} has a row without image bytes or without a label")
                sizes.append(file.write(content))
                labels.append(label)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot copy the images of {shard}: {first_line(error)}") from None


def _column(present: list[str], wanted: Sequence[str], shard: Path) -> str:
    for name in wanted:
        if name in present:
            return name
    raise InputError(f"{shard} has no column {' or '.join(wanted)}, only {', '.join(present)}")
