"""Copy a store into experiments/recorded, small enough for the repository.

python -m experiments.record STORE

Per-example losses become bundles, and probe outputs half precision. Estimates keep their values.
"""

import sys
from pathlib import Path

import numpy as np

import gemtheory as gt
from gemtheory.measuring.bundles import bundled_test_set
from gemtheory.store import archives

RECORDED = Path(__file__).with_name("recorded")
LEFT_OUT = ("weights.", "train_losses", "test_outputs", "test_targets", "test_labels", "test_rows")


def shrink(path: Path) -> None:
    with archives.reading(path) as archive:
        arrays = {name: archive[name] for name in archive.files if not name.startswith(LEFT_OUT)}
    if "test_squares" not in arrays:
        arrays |= bundled_test_set(arrays["test_losses"], arrays["test_correct"])
    if "probe_outputs" in arrays:
        arrays["probe_outputs"] = arrays["probe_outputs"].astype(np.float16)
    archives.write(path, arrays)


if __name__ == "__main__":
    gt.merge(sys.argv[1], RECORDED)
    for result in RECORDED.glob("runs/*/*.npz"):
        shrink(result)
