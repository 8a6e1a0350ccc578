"""The command line. Heavy modules are imported inside the commands, so that --help answers at once."""

import csv
import json
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from daskkm.settings import DEFAULT_CRITERION, DEFAULT_TOL, Settings
from daskkm.views.text import printable

if TYPE_CHECKING:
    from daskkm.data.dataset import Dataset
    from daskkm.fitting.fit import Observer

app = Typer(
    help="k-means for data of any size, on Dask.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[list[str], Argument(metavar="DATA...", help="Parquet files, folders, globs or URLs.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model that `daskkm fit` wrote.")]
Columns = Annotated[str | None, Option(metavar="A,B", help='The features, or "all" numeric columns.')]
Where = Annotated[str | None, Option(help='Only rows that pass, such as "fare > 0 and month in (1, 2)".')]
Weight = Annotated[str | None, Option(metavar="COLUMN", help="The column that holds each row's weight.")]
Tol = Annotated[float, Option(help="Larger is faster and rougher; 0 runs until no label changes.")]
MaxIter = Annotated[int, Option(help="Limit on the iterations over all rows.")]
Metric = Annotated[str, Option(metavar="euclidean|cosine", help="How distance is measured.")]
Scale = Annotated[str | None, Option(metavar="standard", help="Cluster z-scores.")]
Missing = Annotated[str, Option(metavar="error|drop", help="Rows with a null, NaN or infinite feature.")]
Outliers = Annotated[str, Option(metavar="keep|exclude", help="Rows far beyond a column's p1 or p99.")]
MemoryLimit = Annotated[
    str | None, Option(metavar="SIZE", help="Such as 2GB. Default: half of what is available.")
]
Checkpoint = Annotated[Path | None, Option(metavar="FILE", help="Save state here, and resume from it.")]
Seed = Annotated[int | None, Option(help="The same seed gives the same result.")]
Keep = Annotated[str | None, Option(metavar="A,B", help="Columns to copy into the label files.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace labels that daskkm wrote earlier.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Workers = Annotated[int | None, Option(metavar="N", help="Run on N local worker processes.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on a Dask scheduler: an address or a file.")
]
Cluster = Annotated[
    Path | None, Option(metavar="FILE", help="Start the cluster that a config file describes.")
]


@app.command()
def fit(
    data: Data,
    n_clusters: Annotated[int, Option("-k", "--n-clusters", help="The number of clusters.")],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Save the model here.")
    ] = None,
    columns: Columns = None,
    where: Where = None,
    weight: Weight = None,
    init: Annotated[str, Option(metavar="auto|k-means++|random|diagonal", help="How to start.")] = "auto",
    n_init: Annotated[int | None, Option(help="Restarts; the lowest inertia wins.")] = None,
    max_iter: MaxIter = 300,
    tol: Tol = DEFAULT_TOL,
    metric: Metric = "euclidean",
    scale: Scale = None,
    missing: Missing = "error",
    outliers: Outliers = "keep",
    memory_limit: MemoryLimit = None,
    checkpoint: Checkpoint = None,
    seed: Seed = None,
    labels: Annotated[str | None, Option(metavar="DIR", help="Also write each row's label here.")] = None,
    keep: Keep = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: Cluster = None,
) -> None:
    """Find k clusters in Parquet data."""
    settings = Settings(
        n_clusters, init, "auto" if n_init is None else n_init, max_iter, tol,
        metric, scale, missing, outliers, memory_limit, checkpoint, seed,
    )  # fmt: skip
    from daskkm import labelling
    from daskkm.fitting import fit as fitting
    from daskkm.model_file import check_model_path, save_model
    from daskkm.views import terminal

    dataset = _read(data, columns, where, weight)
    if output:
        check_model_path(output)
    if labels:
        labelling.check_destination(dataset, labels, _names(keep), overwrite, outliers == "exclude")
    elif keep:
        raise ValueError("--keep names columns for the label files, so it needs --labels DIR.")
    with _job(workers, scheduler, cluster, tol) as observer:
        model = fitting.fit(dataset, settings, observer).model
        if output:
            save_model(model, output)
        if labels:
            observer.phase("Writing labels")
            labelling.write(model, model.match(dataset, keep=_names(keep)), labels, overwrite=overwrite)
    if as_json:
        print(json.dumps(terminal.model_json(model)))
    else:
        terminal.show_model(model)
        _say_written(model=output, labels=labels)


@app.command()
def predict(
    model_file: ModelFile,
    data: Data,
    output: Annotated[str, Option("-o", "--output", metavar="DIR", help="The folder for the label files.")],
    keep: Keep = None,
    where: Where = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: Cluster = None,
) -> None:
    """Label Parquet data with a saved model."""
    from daskkm import labelling
    from daskkm.model_file import load_model

    model = load_model(model_file)
    dataset = model.match(_read(data, None, where), keep=_names(keep))
    labelling.check_destination(dataset, output, (), overwrite, model.space.fence is not None)
    with _job(workers, scheduler, cluster) as observer:
        observer.phase("Writing labels")
        n_rows = labelling.write(model, dataset, output, overwrite=overwrite)
    print(
        json.dumps({"n_rows": n_rows, "labels": output})
        if as_json
        else f"Wrote {n_rows:,} labels to {output}"
    )


@app.command("select-k")
def select_k(
    data: Data,
    ks: Annotated[
        str, Option("-k", metavar="2:20", help="FIRST:LAST[:STEP], both ends included, or a list: 4,8,16.")
    ] = "2:20",
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Save the best model here.")
    ] = None,
    criterion: Annotated[
        str, Option(help="calinski_harabasz, silhouette or davies_bouldin.")
    ] = DEFAULT_CRITERION,
    columns: Columns = None,
    where: Where = None,
    weight: Weight = None,
    max_iter: MaxIter = 300,
    tol: Tol = DEFAULT_TOL,
    metric: Metric = "euclidean",
    scale: Scale = None,
    missing: Missing = "error",
    outliers: Outliers = "keep",
    memory_limit: MemoryLimit = None,
    checkpoint: Checkpoint = None,
    seed: Seed = None,
    as_json: AsJson = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: Cluster = None,
) -> None:
    """Score a range of k, and pick the best."""
    settings = Settings(
        2, "auto", "auto", max_iter, tol, metric, scale, missing, outliers, memory_limit, checkpoint, seed
    )
    from daskkm.fitting.selection import choose_k
    from daskkm.model_file import check_model_path, save_model
    from daskkm.views import terminal

    candidates, dataset = _parse_ks(ks), _read(data, columns, where, weight)
    if output:
        check_model_path(output)
    with _job(workers, scheduler, cluster, tol) as observer:
        choice = choose_k(dataset, candidates, criterion, settings, observer)
    if output:
        save_model(choice.model, output)
    if as_json:
        print(json.dumps(terminal.choice_json(choice)))
    else:
        terminal.show_choice(choice)
        _say_written(model=output)


def _read(data: list[str], columns: str | None, where: str | None, weight: str | None = None) -> "Dataset":
    from daskkm.data.parquet import read_parquet
    from daskkm.data.sources import as_dataset
    from daskkm.data.where import parse_where

    selection = columns if columns in (None, "all") else _names(columns)
    return as_dataset(
        read_parquet(data, selection, filters=parse_where(where) if where else None), weight=weight
    )


def _names(text: str | None) -> list[str]:
    """Names between commas. One that holds a comma goes in double quotes, as in CSV."""
    return next(csv.reader([text], skipinitialspace=True)) if text else []


def _parse_ks(text: str) -> Iterable[int]:
    try:
        if ":" not in text:
            return [int(part) for part in text.split(",")]
        first, last, *step = map(int, text.split(":"))
        return range(first, last + 1, *step)
    except (ValueError, TypeError):
        raise ValueError(f"-k takes a range such as 2:20, or a list such as 4,8,16; got {text!r}.") from None


@contextmanager
def _job(
    workers: int | None, scheduler: str | None, cluster: Path | None, tol: float = 0
) -> Iterator["Observer"]:
    from daskkm.engine.launch import connect
    from daskkm.views.progress import watching

    with (
        connect(workers=workers, scheduler=scheduler, cluster_file=cluster, say=_say),
        watching(True, lambda text: _say(f"Warning: {text}"), tol=tol) as observer,
    ):
        yield observer


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def _say_written(**paths: Any) -> None:
    for what, path in paths.items():
        if path:
            _say(f"Wrote the {what} to {path}")


def main() -> None:
    # Unwind on SIGTERM as on Ctrl-C, so that the checkpoint is saved and workers are released.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        app(prog_name="daskkm")
    except (ValueError, OSError, ModuleNotFoundError) as error:
        _say(f"Error: {error}")
        sys.exit(1)
