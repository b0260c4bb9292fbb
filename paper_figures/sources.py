"""Which stored studies stand for which of the paper's figures and tables, and at what scale."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import gemtheory as gt
from gemtheory.store.layout import Store
from gemtheory.store.loading import load_all, versions
from gemtheory.tables import counted


class Role(NamedTuple):
    items: str  # the figures and tables that it stands for
    epochs: Sequence[int] = ()  # the paper's; a study with none is reduced by design
    subject: str = ""
    label: str = ""  # of its one point, if it is not a sweep
    setting: str = "{}"  # how a point is named where it stands beside other studies


CRD, SMALL_CNN = (240,), "a small CNN on Fashion-MNIST"
ROLES = {
    **{f"table{number}": Role(f"table{number}", CRD) for number in (1, 3, 4, 5)},
    "table2": Role("table2", (90, 100, 600)),
    "table6": Role("table6", (300,)),
    "table7": Role("table7 table3 scores", (30,), setting="frozen backbone at {}"),
    **{f"figure{number}": Role(f"figure{number}", (90,)) for number in ("1a", "1b", 5)},
    **{f"figure{number}": Role(f"figure{number}", CRD) for number in (2, 3, 4, 7)},
    "figure6": Role("figure6", (100,), setting="spirals, {}"),
    "spirals_with_room": Role("figure6", (100,), setting="spirals, {}"),
    "full_mobilenet": Role("table1 table3 figure4", CRD, label="MobileNetV2"),
    "full_mobilenet_measured": Role("scores", CRD, label="MobileNetV2"),
    "few_shot_mobilenet_measured": Role("scores", CRD, label="MobileNetV2 at 10%"),
    "few_shot_mobilenet": Role("figure2 table3 figure4", CRD, label="MobileNetV2 at 10%"),
    "small_jpeg": Role("figure1a figure5", subject=SMALL_CNN, setting="CNN under JPEG"),
    "small_blur": Role("figure1b", subject=SMALL_CNN, setting="CNN under blur"),
    "small_few_shot": Role("figure2 figure7", subject=SMALL_CNN, setting="CNN at {}"),
    "small_imbalance": Role("figure3 figure7", subject=SMALL_CNN, setting="CNN, {}"),
    "small_rivals": Role("table1 table4 table5", subject=SMALL_CNN, label="CNN"),
    "small_table3": Role("table3 audit", subject="Fashion-MNIST"),
    "fashion_mlp": Role("table3 figure4 terms", subject="Fashion-MNIST", label="MLP with Adam"),
    "tuned": Role("tuned scores", subject="Fashion-MNIST", setting="tuned {}"),
    "double_descent": Role("descent", subject="Fashion-MNIST"),
    "random_layer": Role("descent", subject="Fashion-MNIST"),
    "random_features": Role("descent", subject="Gaussian inputs"),
}


@dataclass(frozen=True)
class Source:
    """One stored study, standing for one figure or table."""

    item: str
    study: str
    points: dict[str, gt.Runs]
    definitions: dict[str, dict[str, Any]]  # of each point, as the store describes it

    @property
    def epochs(self) -> dict[str, int]:
        return {label: one["recipe"].get("epochs", gt.Recipe().epochs) for label, one in self.definitions.items()}

    @property
    def stem(self) -> str:
        return self.item if self.item == self.study else f"{self.item}-{self.study}"

    @property
    def title(self) -> str:
        """As in "Table 7" or "Figure 1(a)"."""
        return re.sub(r"(?<=\d)([ab])", r"(\1)", re.sub(r"(\d)", r" \1", self.item)).capitalize()

    def setting(self, label: str) -> str:
        """A name for one of its points that tells it from those of the other studies."""
        return ROLES[self.study].setting.format(point_name(label)) or self.title

    @property
    def reduced(self) -> bool:
        return not set(self.epochs.values()) <= set(ROLES[self.study].epochs)

    @property
    def scale(self) -> str:
        return f"Reduced scale: {ROLES[self.study].subject or 'fewer epochs'}" if self.reduced else "The paper's recipe"

    def finished(self, label: str, *objectives: str) -> int:
        """The runs of one objective, or the pairs of two, that finished."""
        runs = self.points[label]
        finished = (runs[name].to_frame().query("status == 'finished'") for name in objectives)
        return len(set.intersection(*(set(zip(frame["draw"], frame["seed"], strict=True)) for frame in finished)))

    def scale_of(self, label: str, *objectives: str) -> str:
        count = self.finished(label, *objectives)
        sizes = f"n = {self.points[label].design.n:,}, {self.epochs[label]} epochs"
        return (
            f"{'reduced' if self.reduced else 'full'}: {sizes}, {counted(count, 'pair' if objectives[1:] else 'run')}"
        )


def sources(store: Store) -> Iterator[Source]:
    stored = load_all(store)
    for study, role in ROLES.items():
        names = {name.partition("/")[2] or role.label: name for name in stored if name.partition("/")[0] == study}
        # An unfinished study may not hold its baseline yet.
        names = {label: name for label, name in sorted(names.items()) if "erm" in stored[name]}
        definitions = {label: versions(store, name)[-1]["definition"] for label, name in names.items()}
        for item in role.items.split() if names else ():
            yield Source(item, study, {label: stored[name] for label, name in names.items()}, definitions)


def point_name(label: str) -> str:
    """A sweep's label in words, as "10%" for "data.fraction=0.1"."""
    if label.startswith(("data.fraction=", "share=")):
        return f"{number_in(label):.0%}"
    if "imbalance_factor" in label:
        return f"{scarcity(label)} {number_in(label)}"
    return label.removeprefix("data.").replace("=", " ")


def number_in(label: str) -> float:
    """The setting that a point or a shift is named after, as in "q=10" or "at 10%"."""
    number, percent = re.findall(r"([\d.]+)(%?)", label)[-1]
    return float(number) / (100 if percent else 1)


def scarcity(label: str) -> str:
    return "long-tailed imbalance" if "long_tail" in label else "step imbalance" if "step" in label else "few-shot"
