"""The command line. Commands import what they need when they run, so that --help is quick."""

import glob
import os
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from gemtheory.errors import GemTheoryError, InputError, RunsFailed, unknown
from gemtheory.symbols import writable

if TYPE_CHECKING:
    from gemtheory.runs import Runs
    from gemtheory.study.files import StudyFile

app = typer.Typer(
    help="Measure the gap between training and test loss over many trained networks, with honest intervals.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StoreArgument = Annotated[Path, Argument(help="A store of results.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting of the study.")]
Points = Annotated[list[str] | None, Option("--point", help="Only this point of a sweep.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. By default CUDA, if there is a card.")]
StudyName = Annotated[str | None, Option("--study", help="One study or sweep of a store. By default, all.")]
TestSize = Annotated[int | None, Option("--m", help="The test set size that Gamma is for. By default, the runs' own.")]
Baseline = Annotated[str | None, Option(help="The arm, or point of a sweep, to compare with. By default erm.")]
ColumnNames = Annotated[list[str] | None, Option("--column", metavar="ROLE=NAME", help="Such as test_loss=val_loss.")]
SharedTest = Annotated[
    bool | None, Option("--shared-test/--fresh-test", help="Whether a file's runs share one test set.")
]
FixedTrain = Annotated[bool, Option("--fixed-train", help="A file's runs all share one training set.")]
Folds = Annotated[int | None, Option(metavar="K", help="A file's runs are K-fold cross-validation, perhaps repeated.")]
TestShare = Annotated[float | None, Option(help="A file's runs are random splits with this share for testing.")]
History = Annotated[bool | None, Option(help="Whether a file's rows count epochs, where that is ambiguous.")]
KeepUnfinished = Annotated[bool, Option("--keep-unfinished", help="Read crashed and running runs as they stand.")]
Margins = Annotated[
    list[str] | None,
    Option("--margin", metavar="METRIC=SIZE", help="A difference too small to matter, such as test_accuracy=0.002."),
]
ScoredBy = Annotated[str | None, Option(metavar="METRIC", help="One of the study's metrics, in place of the loss.")]
Decimal = Annotated[str | None, Option(help="A CSV's decimal mark, where that is ambiguous.")]
StudyArgument = Annotated[Path, Argument(help="A study in TOML.")]
StoreOption = Annotated[Path, Option(help="Where results are kept.")]
Jobs = Annotated[int | None, Option(help="Local workers. By default, one for each card or core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler.")]
CheckpointSeconds = Annotated[float, Option(help="Time between a long run's checkpoints.")]


@app.command()
def verify(
    out: Annotated[Path, Option(help="For the figures and the report.")] = Path("verify-output"),
    device: Device = None,
) -> None:
    """Check the estimators and Theorem 1, on exact oracles and on spiral networks."""
    from gemtheory.verify import verify

    raise typer.Exit(0 if verify(out, device=device) else 1)


@app.command()
def run(
    study: StudyArgument,
    store: StoreOption = Path("results"),
    jobs: Jobs = None,
    device: Device = None,
    scheduler: Scheduler = None,
    overrides: Overrides = None,
    points: Points = None,
    part: Annotated[str, Option(metavar="I/K", help="Train the I-th of K shares, for stores to be merged.")] = "1/1",
    checkpoint_seconds: CheckpointSeconds = 60,
) -> None:
    """Train what the store lacks of a study, and print its analysis. A study with grids is tuned first."""
    from gemtheory.runner.run import run

    index, _, count = part.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise InputError(f"--part is written I/K, such as 1/4, not {part!r}")
    options: dict[str, Any] = {"device": device, "scheduler": scheduler, "checkpoint_seconds": checkpoint_seconds}
    file = _study_file(study, overrides, points)
    chosen = _tuned(file, store, jobs, **options) if file.grids else file.study
    results = run(chosen, store, jobs, part=(int(index), int(count)), **options)
    if results and _is_first_rank():
        from gemtheory.report.findings import as_text

        print(as_text({runs.name: runs for runs in (results.values() if isinstance(results, dict) else [results])}))


@app.command()
def tune(
    study: StudyArgument,
    store: StoreOption = Path("results"),
    grids: Annotated[
        list[str] | None,
        Option("--grid", metavar="ARM.SETTING=VALUES", help="Values to try, such as erm.lr=0.01,0.1."),
    ] = None,
    draws: Annotated[int | None, Option(help="Training sets for each candidate. By default 5.")] = None,
    by: Annotated[str | None, Option(help="What decides: loss (the default), accuracy, auc or a metric.")] = None,
    jobs: Jobs = None,
    device: Device = None,
    scheduler: Scheduler = None,
    overrides: Overrides = None,
    points: Points = None,
    checkpoint_seconds: CheckpointSeconds = 60,
) -> None:
    """Choose each arm's settings on validation data, from the grids under [tune] in the study file."""
    import shlex

    changes = list(overrides or ())
    for key, values in _pairs(grids, "--grid is written ARM.SETTING=VALUES, such as erm.lr=0.01,0.1").items():
        changes.append(f"tune.{key}={values if values.startswith('[') else f'[{values}]'}")
    changes += [f"tune.{name}={value}" for name, value in (("draws", draws), ("by", by)) if value is not None]
    file = _study_file(study, changes, points)
    if not file.grids:
        raise InputError(f"{study} has no grid; add one such as [tune.erm] and then lr = [0.01, 0.1], or give --grid")
    _tuned(file, store, jobs, device=device, scheduler=scheduler, checkpoint_seconds=checkpoint_seconds)
    command = ["gemtheory", "run", str(study), "--store", str(store)]
    command += [f"--set={change}" for change in changes] + [f"--point={label}" for label in points or ()]
    if _is_first_rank():
        print(f"To train and test the winners: {shlex.join(command)}")


@app.command()
def analyze(
    sources: Annotated[
        list[str],
        Argument(metavar="FILES_OR_STORE", help="A store; or runs or histories in CSV, JSON, Parquet or NPZ files."),
    ],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    full: Annotated[bool, Option("--full", help="Add the proxy audit and the variance split to the tables.")] = False,
    study: StudyName = None,
    m: TestSize = None,
    level: Annotated[float, Option(help="Of the intervals.")] = 0.95,
    baseline: Baseline = None,
    margins: Margins = None,
    scored_by: ScoredBy = None,
    columns: ColumnNames = None,
    shared_test: SharedTest = None,
    fixed_train: FixedTrain = False,
    folds: Folds = None,
    test_share: TestShare = None,
    history: History = None,
    keep_unfinished: KeepUnfinished = False,
    decimal: Decimal = None,
) -> None:
    """Decompose Gamma, the mean squared gap, for each objective, and compare the objectives."""
    import json

    from gemtheory.report import findings

    margin = _margins(margins)
    studies = _runs(
        sources,
        study,
        scored_by,
        columns,
        shared_test=shared_test,
        fixed_train=fixed_train,
        folds=folds,
        test_share=test_share,
        history=history,
        keep_unfinished=keep_unfinished,
        decimal=decimal,
    )
    if not as_json:
        return print(findings.as_text(studies, full, m=m, level=level, baseline=baseline, margin=margin))
    results = {name: findings.as_json(runs, m, level, baseline, margin=margin) for name, runs in studies.items()}
    print(json.dumps(results if len(results) > 1 else results.popitem()[1], indent=2, allow_nan=False))


@app.command()
def plan(
    sources: Annotated[
        list[str], Argument(metavar="STUDY_OR_PILOT", help="A study in TOML, or a pilot's store or files.")
    ],
    precision: Annotated[float, Option(help="The wanted half-width, as a share of the value.")] = 0.1,
    effect: Annotated[float | None, Option(help="A difference from the baseline to detect.")] = None,
    metric: Annotated[str, Option(help="gamma, gap, test_loss, test_accuracy or auc.")] = "gamma",
    power: Annotated[float, Option(help="For --effect.")] = 0.8,
    study: StudyName = None,
    m: TestSize = None,
    baseline: Baseline = None,
    scored_by: ScoredBy = None,
    columns: ColumnNames = None,
    shared_test: SharedTest = None,
    fixed_train: FixedTrain = False,
    folds: Folds = None,
    test_share: TestShare = None,
    history: History = None,
    keep_unfinished: KeepUnfinished = False,
    decimal: Decimal = None,
    overrides: Overrides = None,
    points: Points = None,
    device: Device = None,
) -> None:
    """State a study's cost; or, from a pilot, the draws and time that a precision or an effect needs."""
    if len(sources) == 1 and sources[0].lower().endswith(".toml"):
        from gemtheory.runner.cost import cost

        file = _study_file(Path(sources[0]), overrides, points)
        print(cost(file.study, device))
        if file.grids:
            print("This is the study as it is written. Tuning comes on top, and its winners may cost more or less.")
        return
    from gemtheory.analysis.planning import plan
    from gemtheory.report.findings import baseline_of

    studies = _runs(
        sources,
        study,
        scored_by,
        columns,
        shared_test=shared_test,
        fixed_train=fixed_train,
        folds=folds,
        test_share=test_share,
        history=history,
        keep_unfinished=keep_unfinished,
        decimal=decimal,
    )
    for name, runs in studies.items():
        result = plan(runs, precision, effect, metric=metric, baseline=baseline_of(runs, baseline), power=power, m=m)
        print(f"== {name} ==\n{result}\n")


@app.command()
def status(store: StoreArgument = Path("results")) -> None:
    """Count each study's finished, running, diverged, failed and missing runs."""
    from gemtheory.store.status import status

    print(status(store))


@app.command()
def merge(
    sources: Annotated[list[Path], Argument(help="Stores.")], into: Annotated[Path, Option(help="A store.")]
) -> None:
    """Copy into one store the runs that it lacks."""
    from gemtheory.store.merging import merge

    print(f"Added {merge(sources, into):,} runs to {into}.")


@app.command()
def report(
    store: StoreArgument = Path("results"),
    out: Annotated[Path, Option(help="The page to write.")] = Path("report.html"),
    study: StudyName = None,
    m: TestSize = None,
    baseline: Baseline = None,
    margins: Margins = None,
    scored_by: ScoredBy = None,
) -> None:
    """Write one self-contained HTML page of a store's verdicts, tables and figures."""
    from gemtheory.report.page import write_report

    write_report(store, out, m, study=study, baseline=baseline, margin=_margins(margins), scored_by=scored_by)
    print(f"Wrote {out}.")


@app.command()
def figures(
    store: StoreArgument = Path("results"),
    out: Annotated[Path, Option(help="The folder to write to.")] = Path("figures"),
    study: StudyName = None,
    m: TestSize = None,
    baseline: Baseline = None,
    margins: Margins = None,
    scored_by: ScoredBy = None,
) -> None:
    """Write a store's figures as PNG and PDF, and its tables as Markdown and LaTeX."""
    from gemtheory.report.page import write_figures

    written = write_figures(
        store, out, m, study=study, baseline=baseline, margin=_margins(margins), scored_by=scored_by
    )
    print(f"Wrote {len(written):,} files to {out}.")


def _study_file(path: Path, overrides: list[str] | None, points: list[str] | None) -> "StudyFile":
    from gemtheory.study.files import read_study_file

    file = read_study_file(path, overrides or ())
    study: Any = file.study
    for label in points or ():
        if label not in getattr(study, "studies", ()):
            raise unknown("point", label, getattr(study, "studies", ()))
    if points:
        study.studies = {label: study.studies[label] for label in points}
    return file


def _tuned(file: "StudyFile", store: Path, jobs: int | None, **options: Any) -> Any:
    from gemtheory.tuning import tune

    return tune(file.study, file.grids, store, jobs, show=_is_first_rank(), **file.tuning_options, **options)


def _is_first_rank() -> bool:
    """Under torchrun, only one process prints."""
    return os.environ.get("RANK", "0") == "0"


def _pairs(arguments: list[str] | None, form: str) -> dict[str, str]:
    """`form` says how they are written, for the error."""
    if not all("=" in argument for argument in arguments or ()):
        raise InputError(form)
    return dict(argument.split("=", 1) for argument in arguments or ())


def _margins(arguments: list[str] | None) -> dict[str, float]:
    form = "--margin is written METRIC=SIZE, such as test_accuracy=0.002"
    try:
        return {metric: float(size) for metric, size in _pairs(arguments, form).items()}
    except ValueError:
        raise InputError(form) from None


def _runs(
    sources: list[str], study: str | None, scored_by: str | None, columns: list[str] | None, **options: Any
) -> "dict[str, Runs]":
    source = Path(sources[0])
    if len(sources) == 1 and source.is_dir():
        from gemtheory.store.layout import Store
        from gemtheory.store.loading import load_all

        studies = load_all(Store.existing(source), study)
        if not studies:
            raise InputError(f"{source} has no finished runs yet")
    else:
        from gemtheory.readers import read_runs

        chosen = _pairs(columns, "--column is written ROLE=NAME, such as test_loss=val_loss")
        name = source.name if len(sources) == 1 else f"{len(sources)} files"
        studies = {name: read_runs(_by_objective(sources), chosen, **options)}
    return {name: runs.scored_by(scored_by) if scored_by else runs for name, runs in studies.items()}


def _by_objective(sources: list[str]) -> list[str] | dict[str, list[str]]:
    """Arguments written NAME=PATTERN as a dict. A path may itself hold "=", as in lr=0.1/metrics.csv."""
    named: dict[str, list[str]] = {}
    plain = []
    for source in sources:
        name, equals, pattern = source.partition("=")
        if equals and "/" not in name and not (Path(source).exists() or glob.glob(source, recursive=True)):  # noqa: PTH207
            named.setdefault(name, []).append(pattern)
        else:
            plain.append(source)
    if named and plain:
        raise InputError(f"write all files as NAME=PATTERN or none, but {plain[0]} has no name; put patterns in quotes")
    return named or plain


def main() -> None:
    """Exits with 1 when a check or a run failed, and 2 when the input or the store cannot be used."""
    warnings.formatwarning = lambda message, *where, **more: f"warning: {message}\n"
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if "OMP_WAIT_POLICY" not in os.environ:  # torch's waiting threads would spin on cores that other programs need
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    try:
        app()
    except (GemTheoryError, OSError) as error:
        print(writable(f"error: {error}"), file=sys.stderr)
        sys.exit(1 if isinstance(error, RunsFailed) else 2)
