"""The arguments and options that commands share, and how their text is read."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option


def names(texts: list[str] | None) -> list[str]:
    """Names between commas. One that holds a comma goes in double quotes, as in CSV."""
    try:
        return [name for text in texts or [] for name in next(csv.reader([text], skipinitialspace=True))]
    except csv.Error:
        raise ValueError(f"Cannot read {' '.join(texts or [])!r} as names between commas.") from None


def kept(texts: list[str] | None) -> list[str] | str:
    return "all" if texts == ["all"] else names(texts)


def parse_ks(text: str) -> Iterable[int]:
    try:
        if ":" not in text:
            return [int(part) for part in text.split(",")]
        first, last, *step = map(int, text.split(":"))
        return range(first, last + 1, *step)
    except (ValueError, TypeError):
        raise ValueError(f"-k takes a range such as 2:20, or a list such as 4,8,16; got {text!r}.") from None


def parse_features(texts: list[str] | None) -> dict[str, Any] | None:
    """Each is a column's name, alone or with its kinds after the last "="."""
    features: dict[str, list[str | None]] = {}
    for text in texts or []:
        column, equals, kinds = text.rpartition("=")
        features.setdefault(column if equals else text, []).extend(names([kinds]) if equals else [None])
    return {column: kinds[0] if len(kinds) == 1 else kinds for column, kinds in features.items()} or None


def parse_feature_weights(texts: list[str] | None) -> dict[str, float] | None:
    weights = {}
    for text in texts or []:
        column, _, weight = text.rpartition("=")
        try:
            weights[column] = float(weight)
        except ValueError:
            raise ValueError(
                f"--feature-weight takes a column and a number, as in fare=2; got {text!r}."
            ) from None
    return weights or None


def parse_size(option: str, text: str | None) -> int | float | None:
    try:
        return None if text is None else int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ValueError(f"{option} takes a number of rows, or a share such as 0.25; got {text!r}.") from None


def _checked_size(text: str | None) -> str | None:
    from dask.utils import parse_bytes

    try:
        if text is None or parse_bytes(text) > 0:
            return text
    except (ValueError, OverflowError):
        pass
    raise BadParameter(f"give a size such as 500MB or 2GB; got {text!r}.")


Data = Annotated[
    list[str],
    Argument(metavar="DATA...", help="Parquet, CSV, Delta, .npy or .zarr: files, folders, globs or URLs."),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model that `daskkm fit` wrote.")]
Columns = Annotated[list[str] | None, Option(metavar="A,B", help='The features, or "all" numeric columns.')]
Features = Annotated[
    list[str] | None,
    Option(
        "--feature",
        metavar="COLUMN=KIND",
        help="A feature and its kinds: number, log, category, hour, weekday, month. Once for each column.",
    ),
]
FeatureWeights = Annotated[
    list[str] | None,
    Option("--feature-weight", metavar="COLUMN=W", help="Multiply a column's differences. May be repeated."),
]
Where = Annotated[
    list[str] | None, Option(help='Only rows that pass, such as "fare > 0 and month in (1, 2)".')
]
Weight = Annotated[str | None, Option(metavar="COLUMN", help="The column that holds each row's weight.")]
MinSize = Annotated[
    str | None,
    Option(metavar="ROWS|SHARE", help="The least for each cluster: rows, or a share such as 0.05."),
]
MaxSize = Annotated[
    str | None, Option(metavar="ROWS|SHARE", help="The most for each cluster: rows, or a share such as 0.25.")
]
Tol = Annotated[float, Option(help="Larger is faster and rougher; 0 runs until no label changes.")]
MaxIter = Annotated[int, Option(help="Limit on the iterations over all rows.")]
Metric = Annotated[str, Option(metavar="euclidean|cosine", help="How distance is measured.")]
Scale = Annotated[
    str | None, Option(metavar="standard|robust", help="Scale by mean and deviation, or by quartiles.")
]
Missing = Annotated[
    str, Option(metavar="error|drop|impute", help="Rows with a null, NaN or infinite feature.")
]
MissingLater = Annotated[
    str | None,
    Option("--missing", metavar="error|drop|impute", help="Default: as when the model was fitted."),
]
Outliers = Annotated[str, Option(metavar="keep|exclude", help="Rows far beyond a column's p1 or p99.")]
MemoryLimit = Annotated[
    str | None,
    Option(metavar="SIZE", callback=_checked_size, help="Such as 2GB. Default: half of what is available."),
]
Checkpoint = Annotated[Path | None, Option(metavar="FILE", help="Save state here, and resume from it.")]
Seed = Annotated[int | None, Option(help="The same seed gives the same result.")]
Keep = Annotated[
    list[str] | None, Option(metavar="A,B", help='Columns to copy beside the clusters, or "all".')
]
Prefix = Annotated[str, Option(metavar="TEXT", help="Goes before the names of daskkm's own columns.")]
NNearest = Annotated[int | None, Option(metavar="N", help="Also list each row's N nearest centres.")]
PartitionByCluster = Annotated[
    bool, Option("--partition-by-cluster", help="Give each cluster's rows a folder, cluster=N.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace labels that daskkm wrote earlier.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Workers = Annotated[int | None, Option(metavar="N", help="Run on N local worker processes.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on a Dask scheduler: an address or a file.")
]
Cluster = Annotated[
    Path | None, Option(metavar="FILE", help="Start the cluster that a config file describes.")
]
