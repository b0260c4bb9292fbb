"""`tune`: train every candidate, score it on validation data, and give back the study with the winners."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from gemtheory.analysis.auc import has_auc, with_auc
from gemtheory.data import Table
from gemtheory.errors import InputError, unknown
from gemtheory.measuring.metrics import METRICS
from gemtheory.runner.devices import chosen_device
from gemtheory.runner.preparation import prepare
from gemtheory.runner.run import Options, run
from gemtheory.runs import Runs
from gemtheory.seeds import Purpose, stream
from gemtheory.sharing import sharing
from gemtheory.study.changes import changed_arm
from gemtheory.study.files import read_study_file
from gemtheory.study.study import MAX_NAME_LENGTH, Study
from gemtheory.study.sweeps import Sweep
from gemtheory.tuning.grids import Candidate, Grids, candidates_of
from gemtheory.tuning.outcome import HIGHER_IS_BETTER, Trials, Tuning
from gemtheory.tuning.validating import Validating, with_validation

USUAL_DRAWS = 5
FOLDER = "tuning"  # in the user's store. It is a store of its own, so that no analysis takes trials for results
CANDIDATES_AT_A_TIME = 64  # the arms of one study each hold a file open while they train
ONLY_MEASURED = ("curve_every", "curve_epochs", "test_shifts", "probes", "keep_weights", "keep_outputs", "metrics")


@dataclass(frozen=True, eq=False)
class TunedStudy(Study):
    """A `Study` whose arms have the settings that `gt.tune` chose. `tuning` says what was tried."""

    tuning: Any = field(default=None, kw_only=True, repr=False)


def tune(
    study: Study | Sweep | str | PathLike[str],
    grids: Grids | None = None,
    store: str | PathLike[str] = "results",
    jobs: int | None = None,
    *,
    draws: int | None = None,
    by: str | None = None,
    show: bool = True,
    **options: Unpack[Options],
) -> Any:
    """Choose each arm's settings on validation data, and print what was tried.

    Every combination in an arm's grid is trained on a few draws that are not the study's own, and scored on the
    data's validation sample. The test set is never scored. Data without a validation sample is given one.

    Parameters
    ----------
    study
        The study to tune; a sweep, whose points are each tuned; or the path of a study file.
    grids
        For some or all of its arms, the values to try of each setting, or a list of such grids. A setting can be
        one of the objective, the recipe, the model's factory, an estimator or your own `fit`. By default, those
        under [tune] in the study file.
    store
        The trials are kept in its folder "tuning", so that a second call trains only what is new.
    jobs
        The number of local workers, as for `gt.run`.
    draws
        The number of training sets on which each candidate is tried. By default 5, or the study's number of runs
        for each arm if that is smaller.
    by
        What decides: the lowest "loss" (the default), the highest "accuracy" or "auc", or the lowest value of a
        metric, such as "brier" or one of the study's own.
    show
        Whether to print the table.
    **options
        `device`, `scheduler`, `checkpoint_seconds`, `width` and `progress`, as for `gt.run`.

    Returns
    -------
    TunedStudy or Sweep
        The study with the winning settings, ready for `gt.run`. Its `tuning` is the table, a `gt.Tuning`. For a
        sweep, a sweep whose `studies` are such.

    Examples
    --------
    >>> study = gt.Study("spirals", gt.data.Spirals(100), gt.models.factory("mlp", width=8), gt.Recipe(epochs=5))
    >>> tuned = gt.tune(study, {"erm": {"lr": [0.0, 0.03]}}, show=False, progress=False)
    >>> tuned.tuning.chosen
    {'erm': {'lr': 0.03}}
    """
    if isinstance(study, str | PathLike):
        study, written_grids, written = read_study_file(study)
        grids = written_grids if grids is None else grids
        draws, by = written.get("draws") if draws is None else draws, by or written.get("by")
    if not isinstance(study, Study | Sweep):
        raise InputError(f"tune takes a Study, a Sweep or the path of a study file, not {type(study).__name__}")
    for name in options:
        if name == "part" or name not in Options.__annotations__:
            raise unknown("option of tune", name, {"draws", "by", "show", *Options.__annotations__} - {"part"})
    search = partial(_tuned, store=Path(store), jobs=jobs, draws=draws, by=by or "loss", show=show, options=options)
    if isinstance(study, Study):
        return search(study, candidates_of(grids or {}, list(study.objectives)))
    candidates = candidates_of(grids or {}, list(study.base.objectives))
    tuned = copy.copy(study)
    tuned.paths = sorted([*study.paths, *_paths_beside(study.paths, candidates)])
    with sharing():
        tuned.studies = {label: search(point, candidates) for label, point in study.studies.items()}
    return tuned


def _paths_beside(swept: Sequence[str], candidates: Mapping[str, Sequence[Candidate]]) -> Iterator[str]:
    """What tuning changes from point to point. A winner must not replace the value that a point stands for."""
    for arm, some in candidates.items():
        for setting in dict.fromkeys(name for one in some for name in one.settings):
            last = setting.rpartition(".")[2]
            for path in swept:
                if path.startswith(("recipe.", "model", f"objectives.{arm}.")) and path.rpartition(".")[2] == last:
                    raise InputError(f"the sweep sets {path}, so the grid of {arm!r} cannot also choose {setting}")
            yield f"objectives.{arm}.{setting}"


def _tuned(
    study: Study,
    candidates: Mapping[str, Sequence[Candidate]],
    store: Path,
    jobs: int | None,
    draws: int | None,
    by: str,
    show: bool,
    options: Options,
) -> TunedStudy:
    with sharing():
        data = with_validation(study.data)
        base = _for_trials(study, Validating(data), draws, by)
        arms = {arm: [_arm_with(one, arm, study) for one in some] for arm, some in candidates.items()}
        _check_score(by, replace(base, objectives={arm: some[0] for arm, some in arms.items()}))
        runs = _trained(base, candidates, arms, store / FOLDER, jobs, options)
    trials = {arm: _trials(arm, candidates[arm], runs[arm], by) for arm in candidates}

    winners = {arm: arms[arm][trials[arm].ranking[0]] for arm in trials}
    tuned = replace(study, objectives=study.objectives | winners, curve_epochs=())
    size, notices = next(iter(runs.values()))[0].design.test_size or 0, []
    if data is not study.data and _keeps_validation(tuned):
        tuned = replace(tuned, data=data)
        notices = [f"The data had no validation sample, so {size:,} examples were set aside, in the tuned study too."]
    tuning = Tuning(study.name, list(study.objectives), trials, base.draws, size, notices)
    if show:
        print(tuning, end="\n\n")
    # The winners may train for fewer epochs than the curve was meant for.
    curve_epochs = tuple(min(epoch, tuned.last_epoch) for epoch in study.curve_epochs)
    return TunedStudy(**_settings(tuned, without=["curve_epochs"]), curve_epochs=curve_epochs, tuning=tuning)


def _keeps_validation(study: Study) -> bool:
    """Early stopping needs the sample. And a table would go on to test on the rows that its settings were chosen by."""
    return isinstance(study.data, Table) or any(arm.recipe.early_stopping for arm in study.arms.values())


def _settings(study: Study, without: Sequence[str]) -> dict[str, Any]:
    return {item.name: getattr(study, item.name) for item in fields(Study) if item.name not in without}


def _for_trials(study: Study, data: Validating, draws: int | None, by: str) -> Study:
    """The study with draws of its own, in which nothing is measured but what decides."""
    scores = {"loss", *HIGHER_IS_BETTER, *METRICS, *study.metrics} - {"calibrated"}
    if by == "calibrated":
        raise InputError("by='calibrated' would fit each temperature on the examples that it scores; use by='loss'")
    if not isinstance(by, str) or by not in scores:
        raise unknown("score to tune by", by, scores)
    changes: dict[str, Any] = {
        "data": data,
        "root_seed": int(stream(study.root_seed, Purpose.TUNING)) >> 1,
        "draws": min(USUAL_DRAWS, study.runs_per_objective) if draws is None else draws,
        "metrics": {} if by in ("loss", *HIGHER_IS_BETTER) else {by: study.metrics.get(by, by)},
        "keep_outputs": by == "auc",
    }
    return Study(**_settings(study, without=("seeds", "orders", *ONLY_MEASURED)) | changes)


def _arm_with(candidate: Candidate, arm: str, study: Study) -> Any:
    try:
        changed = changed_arm(study.objectives[arm], candidate.settings, study.model, "")
        replace(study, objectives={arm: changed}, curve_epochs=())  # checks the recipe
    except InputError as error:
        raise InputError(f"the grid of {arm!r}, at {candidate}: {error}") from None
    return changed


def _check_score(by: str, study: Study) -> None:
    """The runner checks a metric before training, but knows nothing of these two."""
    if by not in HIGHER_IS_BETTER:
        return
    for job in prepare(study, chosen_device("cpu", remote=False)).jobs.values():
        task = job.learner.task
        if not task.has_accuracy:
            raise InputError(f"by={by!r} needs classes, and this study's targets are numbers")
        if by == "auc" and (task.class_count != 2 or task.has_positions):
            raise InputError("by='auc' needs one label for each example, of two classes")


def _trained(
    base: Study,
    candidates: Mapping[str, Sequence[Candidate]],
    arms: Mapping[str, Sequence[Any]],
    store: Path,
    jobs: int | None,
    options: Options,
) -> dict[str, list[Runs]]:
    """The runs of each candidate. They train as one sweep, so that all are checked first and share their workers."""
    points: dict[str, dict[str, Any]] = {}
    arm_of_point = {}
    for number, arm in enumerate(arms, 1):
        names = [f"{index}: {one}"[:MAX_NAME_LENGTH] for index, one in enumerate(candidates[arm], 1)]
        named = list(zip(names, arms[arm], strict=True))
        for start in range(0, len(named), CANDIDATES_AT_A_TIME):
            label = f"grid {number} ({arm:.40})" + (f", from candidate {start + 1}" if start else "")
            points[label], arm_of_point[label] = {"objectives": dict(named[start : start + CANDIDATES_AT_A_TIME])}, arm
    sweep = Sweep(replace(base, name=f"{base.name:.100} tuning"), points=points)
    runs: dict[str, list[Runs]] = {arm: [] for arm in arms}
    for label, of_point in run(sweep, store, jobs, **options).items():
        runs[arm_of_point[label]] += [of_point[name] for name in points[label]["objectives"]]
    return runs


def _trials(arm: str, candidates: Sequence[Candidate], runs: Sequence[Runs], by: str) -> Trials:
    has_accuracy = all("test_accuracy" in one.columns for one in runs)
    names = dict.fromkeys([by, "loss", "accuracy"] if has_accuracy else [by, "loss"])
    scores = {name: np.stack([np.where(one.diverged, np.nan, _score(one, name)) for one in runs]) for name in names}
    trials = Trials(candidates, scores, by, sum(float(one.columns["seconds"].sum()) for one in runs))
    if trials.diverged.all():
        raise InputError(f"every candidate of {arm!r} diverged in at least one draw; try smaller learning rates")
    if not np.isfinite(trials.costs).all(axis=1).any():
        raise InputError(f"no candidate of {arm!r} has a finite {by}; the validation sample may lack a class")
    return trials


def _score(runs: Runs, name: str) -> np.ndarray:
    """Of each run on its validation sample, which stands in these runs where a test set would."""
    if name == "auc":
        assert has_auc(runs)
        return with_auc(runs).columns["auc"]
    if name in ("loss", "accuracy"):
        return runs.columns[f"test_{name}"]
    return runs.scored_by(name).test_loss
