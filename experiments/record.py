"""Copy a store into experiments/recorded, small enough for the repository.

python -m experiments.record STORE

Per-example losses become bundles, and probe outputs half precision. Estimates keep their values.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gemtheory as gt
from gemtheory.measuring.bundles import bundled_test_set
from gemtheory.store import archives

RECORDED = Path(__file__).with_name("recorded")
TABLES = "tables"  # the folder of a store in which experiments keep results that are not runs
LEFT_OUT = ("weights.", "train_losses", "test_outputs", "test_targets", "test_labels", "test_rows", "class_train_")


def write_table(frame: pd.DataFrame, store: Path, name: str) -> None:
    (store / TABLES).mkdir(parents=True, exist_ok=True)
    frame.to_csv(store / TABLES / f"{name}.csv", index=False, float_format="%.4g")


def read_tables(store: Path) -> dict[str, pd.DataFrame]:
    return {path.stem: pd.read_csv(path) for path in sorted((store / TABLES).glob("*.csv"))}


def shrink(path: Path) -> None:
    with archives.reading(path) as archive:
        if "test_squares" in archive.files:
            return
        arrays = {name: archive[name] for name in archive.files if not name.startswith(LEFT_OUT)}
    losses = arrays["test_losses"]
    correct = arrays.get("test_correct", np.zeros_like(losses))
    bundled = bundled_test_set(losses, correct)
    arrays |= {name: values for name, values in bundled.items() if name in arrays or name == "test_squares"}
    if "metric_test_losses" in arrays:
        of_metrics = [bundled_test_set(one, correct) for one in arrays["metric_test_losses"].swapaxes(0, 1)]
        for name in ("test_losses", "test_squares"):
            arrays[f"metric_{name}"] = np.stack([one[name] for one in of_metrics], axis=1)
    if "probe_outputs" in arrays:
        arrays["probe_outputs"] = arrays["probe_outputs"].astype(np.float16)
    archives.write(path, arrays)


def record(store: Path) -> None:
    gt.merge(store, RECORDED)
    for result in RECORDED.glob("runs/*/*.npz"):
        shrink(result)
    if (store / TABLES).is_dir():
        shutil.copytree(store / TABLES, RECORDED / TABLES, dirs_exist_ok=True)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
