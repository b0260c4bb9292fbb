"""What GEM does in every study that has it: to Γ, and to accuracy beside the controls that the paper lacks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import gemtheory as gt
from gemtheory.tables import MISSING, Table
from paper_figures import printed, ratios, verdicts
from paper_figures.claims import Finding
from paper_figures.sources import Source
from paper_figures.tables import shown

STEP_MATCHED = "step_matched_erm"
WITH_THEIR_OWN_TABLES = ("descent", "scores")


class Setting(NamedTuple):
    """One point of one study, tested under the shift that GEM was trained for, if there is one."""

    name: str
    source: Source
    label: str
    shift: str | None

    @property
    def runs(self) -> gt.Runs:
        runs = self.source.points[self.label]
        return runs.under(self.shift) if self.shift else runs

    @property
    def gem(self) -> str:
        return f"gem {self.shift}" if self.shift else "gem"

    @property
    def control(self) -> str:
        return f"clean + {self.shift}" if self.shift else STEP_MATCHED

    def change_in_gamma(self, objective: str, baseline: str = "erm") -> gt.Estimate:
        """As a share of ERM's Γ."""
        change = gt.difference(self.runs, objective, "gamma", baseline)
        return ratios.in_units_of(change, gt.estimate(self.runs["erm"], "gamma"))


def settings(sources: Sequence[Source]) -> Iterator[Setting]:
    """Each once, though a study may stand for several figures. Those at the paper's scale come first."""
    first_of_study: dict[str, Source] = {}
    for source in sorted(sources, key=lambda source: source.reduced):
        if source.item not in WITH_THEIR_OWN_TABLES:
            first_of_study.setdefault(source.study, source)
    for source in first_of_study.values():
        shift = printed.SHIFT_GAINS[source.item][0] if source.item in printed.SHIFT_GAINS else None
        for label in source.points:
            name = source.setting(label)
            yield Setting(f"{name}, {shift}" if shift else name, source, label, shift)


def on_gamma(sources: Sequence[Source]) -> Iterator[Finding]:
    for one in settings(sources):
        if one.gem in one.runs:
            change, scale = one.change_in_gamma(one.gem), one.source.scale_of(one.label, one.gem, "erm")
            ours = shown(change, 100, "+.1f")
            yield Finding("gamma", one.name, "change in Γ, %", "less", ours, scale, verdicts.on_fall(change))


def gamma_table(sources: Sequence[Source]) -> Table:
    rows = []
    for one in settings(sources):
        row = [one.name, shown(gt.estimate(one.runs["erm"], "gamma"), digits=".3g")]
        if one.gem not in one.runs:
            rows.append([*row, MISSING, MISSING, one.source.scale_of(one.label, "erm"), "GEM was not run"])
            continue
        change = one.change_in_gamma(one.gem)
        control = shown(one.change_in_gamma(one.control), 100, "+.1f") if one.control in one.runs else MISSING
        scale = one.source.scale_of(one.label, one.gem, "erm")
        rows.append([*row, shown(change, 100, "+.1f"), control, scale, verdicts.on_fall(change)])
    header = ["setting", "ERM's Γ", "change with GEM, %", "change with the control, %", "scale", "GEM lowers Γ"]
    return Table("", header, rows)


def controls_table(sources: Sequence[Source]) -> Table:
    rows = []
    for one in settings(sources):
        if one.gem not in one.runs or one.control not in one.runs:
            continue
        tests = {one.name: one.runs}
        if one.shift:
            tests[f"{one.name}, tested on clean images"] = one.source.points[one.label]
        for name, runs in tests.items():
            lead = gt.difference(runs, one.gem, "test_accuracy", one.control)
            gains = [shown(gt.difference(runs, arm, "test_accuracy"), 100) for arm in (one.gem, one.control)]
            control = "training on both inputs" if one.shift else "step-matched ERM"
            scale = one.source.scale_of(one.label, one.gem, one.control)
            rows.append([name, control, *gains, shown(lead, 100), scale, verdicts.on_control(lead)])
    gains_header = ["GEM over ERM", "the control over ERM", "GEM over the control"]
    return Table("Test accuracy, in points", ["setting", "control", *gains_header, "scale", "verdict"], rows)
