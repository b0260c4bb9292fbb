"""From files, in their writers' own layouts, to tables with a column for each measure."""

import json
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gemtheory.delimited import is_blank, read_cells, read_text, refuse_summaries
from gemtheory.errors import InputError, first_line
from gemtheory.readers.columns import CLOCK, IDENTITY, NAMES, Columns, simplified

CHECKPOINT = "checkpoint"  # the status of a Hugging Face state that was saved before training ended
MLFLOW_STATUS = {"1": "running", "2": "scheduled", "3": "finished", "4": "failed", "5": "killed"}
_SAMPLES = "train(ing)?|test|val|valid|validation|eval|dev"


@dataclass(frozen=True)
class Sheet:
    """One file's cells. `source` names it in messages, and `objective` is the name that the user gave its runs."""

    cells: pd.DataFrame
    source: str
    objective: str | None = None

    @property
    def header(self) -> list[str]:
        return list(self.cells.columns)

    def named(self, *names: str) -> str | None:
        """The first column whose simplified name is one of `names`."""
        return next((name for name in self.header if simplified(name) in names), None)


def read_file(path: Path, columns: Columns) -> pd.DataFrame:
    """A file's cells, as text or as the numbers that it holds."""
    kind = path.suffix.lower()
    if kind in (".xls", ".xlsx", ".ods", ".npy", ".toml", ".wandb") or "tfevents" in path.name:
        raise InputError("runs are read from CSV, JSON, Parquet and NPZ files")
    if kind in (".npz", ".parquet", ".pq"):
        try:
            return numbered(_npz(path, columns) if kind == ".npz" else _parquet(path))
        except InputError:
            raise
        except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"cannot read it as {kind[1:]}: {first_line(error)}") from None
    text = read_text(path)
    if kind in (".json", ".jsonl") or re.match(r'\s*\{\s*"', text):
        return numbered(_json(text))
    if "metrics" in path.parts[:-1] and re.match(r"\d{10,} \S+ \d+", text):
        return numbered(_mlflow_metric(path, text))
    cells = read_cells(text, columns.count_known)
    refuse_summaries(cells)
    return cells


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """With text for column names, and rows counted from 1."""
    return frame.rename(columns=str).set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _npz(path: Path, columns: Columns) -> pd.DataFrame:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        known = {archive.files[index] for role in NAMES for index in columns.candidates(role, archive.files, bare=True)}
        arrays = {name: archive[name] for name in known}
        others = dict.fromkeys(set(archive.files) - known, np.nan)  # only their names are needed, for messages
    lengths = {name: len(array) for name, array in arrays.items() if array.ndim}
    if len(set(lengths.values())) > 1:
        raise InputError(f"its arrays need one row for each run, but their lengths are {dict(sorted(lengths.items()))}")
    cells = {name: list(array) if array.ndim > 1 else array[()] for name, array in arrays.items()}
    return pd.DataFrame(cells | others, index=range(max(lengths.values(), default=1)))


def _parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet as pq

    return pq.ParquetFile(path).read().to_pandas(ignore_metadata=True)


def _json(text: str) -> pd.DataFrame:
    """Records, one record on each line, a dict of lists, or Hugging Face's trainer_state.json."""
    # As text, a NaN that was logged stays apart from a value that was not.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    try:
        content, end = decoder.raw_decode(text.strip())
        if end < len(text.strip()):
            content = [decoder.decode(line) for line in text.split("\n") if line.strip()]
        if isinstance(content, dict) and "log_history" in content:
            return pd.json_normalize(content["log_history"]).assign(status=_trainer_status(content))
        if isinstance(content, dict) and any(isinstance(value, list | dict) for value in content.values()):
            lists = pd.DataFrame(content)
            is_by_epoch = "val_loss" in lists and not {"epoch", "step", "run", *IDENTITY} & set(lists)
            return lists.assign(epoch=np.arange(len(lists)) + 1) if is_by_epoch else lists
        return pd.json_normalize(content)
    except (ValueError, TypeError, AttributeError, NotImplementedError, RecursionError) as error:
        raise InputError(f"cannot read it as JSON records or lists of equal length: {first_line(error)}") from None


def _trainer_status(state: dict[str, Any]) -> str:
    control = (state.get("stateful_callbacks") or {}).get("TrainerControl", {}).get("args", {})
    if control.get("should_training_stop") or any("total_flos" in entry for entry in state["log_history"]):
        return "finished"
    if not (state.get("global_step") and state.get("max_steps")):
        return ""
    return "finished" if float(state["global_step"]) >= float(state["max_steps"]) else CHECKPOINT


def _mlflow_metric(path: Path, text: str) -> pd.DataFrame:
    """RUN/metrics/KEY in MLflow's file store."""
    folder = next(parent for parent in path.absolute().parents if parent.name == "metrics")
    meta = read_text(folder.parent / "meta.yaml") if (folder.parent / "meta.yaml").is_file() else ""
    stated = dict(re.findall(r"^(status|run_name): '?(.*?)'?$", meta, re.MULTILINE))
    cells = pd.DataFrame([line.split()[:3] for line in text.splitlines() if line], columns=["time", "value", "step"])
    return cells.assign(
        key=path.absolute().relative_to(folder).as_posix(),
        run_id=f"{stated.get('run_name', '')}/{folder.parent.name}",
        status=MLFLOW_STATUS.get(stated.get("status", ""), ""),
    )


def widened(sheets: Sequence[Sheet], columns: Columns) -> list[Sheet]:
    """The same runs with one column for each measure. Exports that hold one measure each are joined by run."""
    wide: list[Sheet] = []
    long: dict[tuple[str | None, str], list[Sheet]] = {}
    for sheet in sheets:
        if any(name.endswith("__MAX") for name in sheet.header):
            sheet = replace(sheet, cells=_from_chart(sheet))
        if sheet.named("key", "metric", "tag") and sheet.named("value"):
            long.setdefault((sheet.objective, "" if sheet.named("runid", "runuuid") else sheet.source), []).append(
                sheet
            )
        else:
            wide.append(sheet)
    for parts in long.values():
        cells = pd.concat([_keys_and_values(part, columns) for part in parts])
        wide.append(Sheet(_pivoted(cells), ", ".join(part.source for part in parts[:3]), parts[0].objective))
    for reshape in (_samples_as_columns, _folds_as_rows, _without_mean_of_training, _epochs_as_clock):
        wide = [replace(sheet, cells=reshape(sheet, columns)) for sheet in wide]
    return wide


def _from_chart(sheet: Sheet) -> pd.DataFrame:
    """Weights & Biases exports a chart with its x axis first, and then columns named "RUN - METRIC"."""
    axis, *others = sheet.header
    series = [name for name in others if " - " in name and not name.endswith(("__MIN", "__MAX", " - _step"))]
    cells = sheet.cells[[axis, *series]].melt(axis, var_name="series", ignore_index=False)
    cells = cells[~is_blank(cells["value"])]
    names = cells.pop("series").str.rpartition(" - ")
    return cells.assign(run_id=names[0].to_numpy(), key=names[2].to_numpy()) if len(cells) else sheet.cells


def _keys_and_values(sheet: Sheet, columns: Columns) -> pd.DataFrame:
    """The columns that say whose value a row holds and when, then `key` and `value`."""
    found = columns.positions((*IDENTITY, "method", "run", "status", *CLOCK), sheet.header)
    cells = sheet.cells.iloc[:, sorted(set(found.values()))]
    key, value = sheet.cells[sheet.named("key", "metric", "tag")], sheet.cells[sheet.named("value")]
    return cells.assign(key=key.to_numpy(), value=value.to_numpy())


def _pivoted(cells: pd.DataFrame) -> pd.DataFrame:
    """A value that was logged again at the same step, as after resuming, replaces the first."""
    places = [name for name in cells.columns if name not in ("key", "value")]
    cells = cells.assign(row=cells.groupby(places, dropna=False, sort=False).ngroup().to_numpy() if places else 0)
    repeats = cells.duplicated(["row", "key"], keep="last")
    if repeats.any() and not any(re.fullmatch("|".join(NAMES["epoch"] + NAMES["step"]), simplified(n)) for n in places):
        raise InputError(f"{cells['key'][repeats].iloc[0]!r} has several values for one run; add a run or step column")
    values = cells[~repeats].pivot(index="row", columns="key", values="value")
    wide = numbered(
        cells.drop_duplicates("row").set_index("row")[places].join(values.drop(columns=places, errors="ignore"))
    )
    return wide.astype(object).where(wide.notna(), "")


def _samples_as_columns(sheet: Sheet, columns: Columns) -> pd.DataFrame:
    """A log with one row for the training sample and one for the held-out sample."""
    phase = sheet.named("split", "phase", "mode", "stage", "set", "subset")
    if phase is None or not sheet.cells[phase].astype(str).str.fullmatch(_SAMPLES, case=False).all():
        return sheet.cells
    bare = [name for name in (sheet.named("loss"), sheet.named("acc", "accuracy")) if name]
    if not bare:
        return sheet.cells
    parts = [
        sheet.cells.assign(key=sheet.cells[phase].astype(str) + f"_{name}", value=sheet.cells[name]) for name in bare
    ]
    return _pivoted(_keys_and_values(replace(sheet, cells=pd.concat(parts)), columns))


def _folds_as_rows(sheet: Sheet, columns: Columns) -> pd.DataFrame:
    """scikit-learn's `cv_results_` has a row for each candidate, and columns such as split0_test_score."""
    splits: dict[int, dict[str, str]] = {}
    for name in sheet.header:
        if match := re.fullmatch(r"split(\d+)_((?:train|test)_.+)", name):
            splits.setdefault(int(match[1]), {})[name] = match[2]
    if not splits or any(re.match(r"-?(mean|split\d+)_", name) for name in columns.chosen.values()):
        return sheet.cells
    settings = sheet.cells[[name for name in sheet.header if name.startswith("param_")]]
    candidates = [
        ", ".join(f"{name.removeprefix('param_')}={value}" for name, value in row[~is_blank(row)].items())
        for _, row in settings.astype(object).iterrows()
    ]
    if not all(candidates):
        candidates = [str(name) for name in sheet.cells.get("params", sheet.cells.index)]
    parts = [
        sheet.cells[[*names, *settings]].rename(columns=names).assign(objective=candidates, score_time="")
        for _, names in sorted(splits.items())
    ]
    return pd.concat(parts).sort_index(kind="stable")


def _without_mean_of_training(sheet: Sheet, columns: Columns) -> pd.DataFrame:
    """Hugging Face ends a log with a `train_loss` that is the mean over all of training, not the last value."""
    cells, ending = sheet.cells, sheet.named("totalflos", "traintotalflos")
    if sheet.header.count("train_loss") != 1 or "train_loss" in columns.chosen:
        return cells
    if ending:
        others = cells["train_loss"].where(is_blank(cells[ending]), "")
        return cells.drop(columns="train_loss") if is_blank(others).all() else cells.assign(train_loss=others)
    is_summary = {"loss", "eval_loss"} <= set(sheet.header) and (~is_blank(cells["train_loss"])).sum() == 1
    return cells.drop(columns="train_loss") if is_summary else cells


def _epochs_as_clock(sheet: Sheet, columns: Columns) -> pd.DataFrame:
    """A column `epochs` is a setting, unless it counts from the start."""
    name = sheet.named("epochs")
    if name and not sheet.named("epoch") and "".join(sheet.cells[name].iloc[:3].astype(str)) in ("012", "123"):
        return sheet.cells.rename(columns={name: "epoch"})
    return sheet.cells
