"""Copy a store into experiments/recorded, small enough for the repository.

python -m experiments.record STORE

Per-example losses become groups, and probe outputs half precision. Estimates keep their values.
"""

import sys
from pathlib import Path

import numpy as np

import gemtheory as gt
from gemtheory.store import archives
from gemtheory.training.groups import grouped_test_set

RECORDED = Path(__file__).with_name("recorded")


def shrink(path: Path) -> None:
    with archives.reading(path) as archive:
        arrays = {name: archive[name] for name in archive.files if not name.startswith(("weights.", "train_losses"))}
    if "test_squares" not in arrays:
        arrays |= grouped_test_set(arrays["test_losses"], arrays["test_correct"])
    if "probe_outputs" in arrays:
        arrays["probe_outputs"] = arrays["probe_outputs"].astype(np.float16)
    archives.write(path, arrays)


if __name__ == "__main__":
    gt.merge(sys.argv[1], RECORDED)
    for result in RECORDED.glob("runs/*/*.npz"):
        shrink(result)
