"""The draws of a `Table`: split first, then preprocessed."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gemtheory.data.examples import Examples
from gemtheory.data.preprocessing import OwnPreprocessing, StandardPreprocessing
from gemtheory.data.sampling import Draw, Sample, Sampler
from gemtheory.data.splitting import Splitter
from gemtheory.data.table_columns import STATED_ROLES, TypedTable, frame_digest, read_table, typed_table
from gemtheory.data.table_notices import column_notices
from gemtheory.errors import InputError
from gemtheory.runs import Design
from gemtheory.seeds import Purpose, preserved_globals, seed_globals, stream
from gemtheory.sharing import shared
from gemtheory.tables import counted
from gemtheory.usercode.descriptions import describe

if TYPE_CHECKING:
    from gemtheory.data.table import Table

USUAL_TEST_SHARE = 0.25
REMEMBERED_BYTES = 64 << 20  # of recent draws, which the next arm asks for again
_standard_preprocessing = shared(StandardPreprocessing)


class TableSampler(Sampler):
    def __init__(self, source: "Table") -> None:
        frame = source.frame if source.file is None else read_table(source.file, source.target)
        stated, checked = {role: getattr(source, role) for role in STATED_ROLES}, source.preprocess is None
        table = typed_table(frame, source.target, source.groups, stated, source.task, source.decimal, checked)
        self.groups, self.label_noise = table.groups, source.label_noise
        strata = self._number_classes(table, source)
        test, validation = source.test or USUAL_TEST_SHARE, source.validation_size(len(strata))
        self.splitter = Splitter(strata, table.groups, test, source.folds, validation, source.n_train)
        self.validation_size = len(self.splitter.validation)
        if table.is_classification:
            self._refuse_small_classes(table)
        self.recent: dict[tuple[int, int], tuple[Sample, Sample, Sample]] = {}

        self.contents: dict[str, Any] = {"table": table.digest, "classes": self.classes}
        if source.rescale_target:
            self.contents["rescale_target"] = list(source.rescale_target)
        self.preprocess: StandardPreprocessing | OwnPreprocessing
        if source.preprocess is None:
            self.preprocess = _standard_preprocessing(table)
        else:
            is_text = frame.index.name == "line" and source.file is not None
            features = table.features if is_text else frame[list(table.features)]
            self.contents |= {"features": frame_digest(features), "preprocess": describe(source.preprocess)}
            self.preprocess, train = OwnPreprocessing(source.preprocess, features), self.splitter.split(0, 0).train
            categorical = [table.features[name] for name, kind in table.kinds.items() if kind == "category"]
            with preserved_globals():
                seed_globals(0)
                self.preprocess.find_width(train, self.training_targets[train], categorical)
        self.design = self._design(source, [*source.noise_notices(), *self._notices(table, source)])

    def _number_classes(self, table: TypedTable, source: "Table") -> np.ndarray:
        """Sets the targets. Returns each row's stratum."""
        if not table.is_classification:
            if source.label_noise:
                raise InputError("label_noise needs class labels, and this table's target holds amounts")
            centre, unit = source.rescale_target or (0, 1)
            self.targets = self.training_targets = (table.targets - centre) / unit
            self.loss = "mse"
            return np.zeros(len(table.targets), int)
        if source.rescale_target:
            raise InputError(f"rescale_target needs amounts, but {table.target_name!r} holds classes; see task")
        labels, self.targets = np.unique(table.targets, return_inverse=True)
        self.classes, self.class_names = len(labels), [str(label) for label in labels.tolist()]
        self.training_targets = self.targets
        if source.label_noise:  # once, so that a row has the same label in every draw that trains on it
            key = int(stream(0, Purpose.LABEL_NOISE))
            noisy = Examples(None, self.targets).with_label_noise(source.label_noise, np.arange(len(labels)), key)
            self.training_targets = noisy.targets
        return self.targets

    def _refuse_small_classes(self, table: TypedTable) -> None:
        """A class must keep a row, or a group, for training, whichever others are held out."""
        units = np.arange(len(self.targets)) if self.groups is None else self.groups
        counts = pd.Series(units).groupby(self.targets).nunique().to_numpy()
        rows, splitter = len(self.targets), self.splitter
        left = counts - np.ceil(counts * self.validation_size / rows)
        left -= np.ceil(left * splitter.test_size / len(splitter.rows))
        if (left >= 1).all():
            return
        assert self.class_names
        if self.groups is None and np.mean(counts == 1) > 0.5:
            problem = (
                f"the target {table.target_name!r} has {len(counts):,} different values in {rows:,} rows, so its "
                "classes are too small to split"
            )
            remedy = "choose another target"
        else:
            unit, smallest = "row" if self.groups is None else "group", int(counts.argmin())
            size = counted(int(counts[smallest]), unit)
            problem = f"the class {self.class_names[smallest]!r} has only {size}, and is too small to split"
            remedy = "leave its rows out, or merge it with another class"
        if table.targets.dtype.kind not in "US":
            remedy += ", or set task='regression' if the numbers are amounts"
        raise InputError(f"{problem}; {remedy}")

    def _notices(self, table: TypedTable, source: "Table") -> Iterator[str]:
        splitter, rows = self.splitter, len(self.targets)
        unused = rows - splitter.available - splitter.test_size - self.validation_size
        if unused and not source.n_train:
            yield (
                f"Each draw leaves {unused:,} of the {rows:,} rows unused, so that groups stay apart and all draws "
                "have the same sizes."
            )
        if not self.classes and not 0.01 < (scale := np.sqrt(np.mean(self.targets**2))) < 10:
            unit = float(f"{table.targets.std():.2g}")
            centre = round(float(table.targets.mean()), 1 - math.floor(math.log10(unit)))
            yield (
                f"The target keeps its units, in which it is about {scale:,.3g}. A network learns it poorly unless it "
                f"is about 1; give the table rescale_target=[{centre:.12g}, {unit:.12g}]."
            )
        if self.classes and np.bincount(self.targets).min() * splitter.train_size < rows:
            yield "The training sets are so small that some of them lack a class."
        if source.preprocess is None:
            yield from column_notices(table)

    def _design(self, source: "Table", notices: list[str]) -> Design:
        splitter, rows = self.splitter, len(self.splitter.rows)
        sizes: dict[str, Any] = {"n": splitter.train_size, "test_size": splitter.test_size, "pool_size": rows}
        if self.groups is not None:
            groups = splitter.group_count
            sizes["train_groups"] = math.ceil(groups * splitter.train_size / rows)
            sizes |= {"test_groups": math.ceil(groups * splitter.test_size / rows), "pool_groups": groups}
        return Design("resplit", False, folds=source.folds, notices=tuple(notices), **sizes)

    def draw(self, root_seed: int, draw: int) -> Draw:
        train, _, test = self._samples(root_seed, draw)
        return Draw(train, test)

    def validation(self, root_seed: int, draw: int) -> Sample:
        return self._samples(root_seed, draw)[1]

    def _samples(self, root_seed: int, draw: int) -> tuple[Sample, Sample, Sample]:
        """Training, validation and test."""
        if (root_seed, draw) in self.recent:
            return self.recent[root_seed, draw]
        split = self.splitter.split(root_seed, draw)
        if isinstance(self.preprocess, OwnPreprocessing):
            seed_globals(stream(root_seed, Purpose.AUGMENTATION, draw))  # for steps with no random_state
        held_out = np.concatenate([split.validation, split.test])
        inputs = self.preprocess(split.train, held_out, self.training_targets[split.train])
        parts = np.split(inputs, np.cumsum([len(split.train), len(split.validation)]))
        samples = (
            self._sample(parts[0], self.training_targets, split.train),
            self._sample(parts[1], self.training_targets, split.validation),
            self._sample(parts[2], self.targets, split.test),
        )
        if len(self.recent) * inputs.nbytes > REMEMBERED_BYTES:
            self.recent.pop(next(iter(self.recent)), None)
        self.recent[root_seed, draw] = samples
        return samples

    def _sample(self, inputs: np.ndarray, targets: np.ndarray, rows: np.ndarray) -> Sample:
        groups = None if self.groups is None else self.groups[rows]
        return Sample(Examples(inputs, targets[rows], groups=groups), np.arange(len(rows)), rows)

    def identity(self) -> dict[str, Any]:
        sizes = {"n_train": self.design.n, "n_test": self.design.test_size, "validation": self.validation_size}
        return self.contents | sizes | {"folds": self.design.folds, "label_noise": self.label_noise}

    def __getstate__(self) -> dict[str, Any]:
        """Workers are not sent the draws that were made here."""
        return self.__dict__ | {"recent": {}}
