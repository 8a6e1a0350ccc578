"""The suite for raw tables: from a Parquet file with text and nulls to centres."""

import statistics
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq

from benchmarks.data import FOLDER
from benchmarks.harness import in_process, timed, verdict
from benchmarks.resources import peak_growth

_FEWEST_ROWS = 2_000_000
_LIMIT_MB = 300


class Table(NamedTuple):
    name: str
    file_name: str
    has_header: bool
    numbers: list[str]
    categories: list[str]
    k: int = 12

    def parquet(self, data: Path, n_rows: int) -> Path:
        """Copies of the table, until there are this many rows. A small file has only the first rows."""
        path = FOLDER / f"{self.name}-{n_rows}.parquet"
        if not path.exists():
            found = next(data.rglob(self.file_name))
            is_zip = found.suffix == ".zip"
            file = pa.BufferReader(zipfile.ZipFile(found).read(found.stem)) if is_zip else found
            table = csv.read_csv(file, csv.ReadOptions(autogenerate_column_names=not self.has_header))
            FOLDER.mkdir(parents=True, exist_ok=True)
            copies = pa.concat_tables([table[:n_rows]] * -(-n_rows // len(table)))
            pq.write_table(copies, path.with_suffix(".draft"), row_group_size=2**18)
            path.with_suffix(".draft").rename(path)
        return path


TABLES = [
    Table(
        "flights",
        "flights.csv.zip",
        True,
        ["dep_delay", "arr_delay", "air_time", "distance"],
        ["carrier", "origin", "month"],
    ),
    # Age, wage, capital gains and losses, dividends and weeks worked; then the class of worker, education,
    # marital status, occupation, sex and tax status.
    Table(
        "census",
        "census_income_1994_1995_train.csv",
        False,
        ["f0", "f5", "f16", "f17", "f18", "f39"],
        ["f1", "f4", "f7", "f9", "f12", "f19"],
    ),
]


def _with_daskkm(memory_limit: str | None, table: Table, path: Path, seed: int) -> float:
    from daskkm import KMeans

    features = dict.fromkeys(table.numbers, "number") | dict.fromkeys(table.categories, "category")
    options = {"scale": "standard", "missing": "impute", "memory_limit": memory_limit, "random_state": seed}
    return KMeans(table.k, features=features, **options).fit(path).inertia_


def _with_sklearn(table: Table, path: Path, seed: int) -> float:
    """Its default, a sparse matrix, is faster here than a dense one."""
    import pandas as pd
    from sklearn.cluster import KMeans
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), table.numbers),
        (OneHotEncoder(), table.categories),
    )
    frame = pd.read_parquet(path, columns=table.numbers + table.categories)
    return make_pipeline(encoder, KMeans(table.k, random_state=seed)).fit(frame)[-1].inertia_


def _runs(tool: Callable[..., float], table: Table, path: Path, small: Path, n_seeds: int) -> list[Any]:
    """For each seed: the bytes by which memory grew, the seconds and the inertia."""
    tool(table, small, 0)  # It pays for imports and compilation.
    grown, first = peak_growth(partial(timed, partial(tool, table, path, 0)))
    return [(grown, *first), *((0, *timed(partial(tool, table, path, seed))) for seed in range(1, n_seeds))]


def raw_tables(data: Path | None = None, n_seeds: int = 3) -> None:
    """Imputing, scaling, one-hot encoding and k-means, against a scikit-learn pipeline."""
    tools = {
        "scikit-learn": _with_sklearn,
        "daskkm": partial(_with_daskkm, None),
        f"daskkm within {_LIMIT_MB}MB": partial(_with_daskkm, f"{_LIMIT_MB}MB"),
    }
    for table in TABLES:
        if data is None or not any(data.rglob(table.file_name)):
            print(f"\n## {table.name}: skipped, as --data has no {table.file_name}")
            continue
        path, small = table.parquet(data, _FEWEST_ROWS), table.parquet(data, 50_000)
        print(f"\n## {table.name}: {pq.read_metadata(path).num_rows:,} rows, k {table.k}", flush=True)
        means = {}
        for name, tool in tools.items():
            grown, seconds, inertias = zip(*in_process(_runs, tool, table, path, small, n_seeds), strict=True)
            means[name] = statistics.mean(seconds), statistics.mean(inertias), max(grown) / 1e6
            every_run = "  ".join(
                f"{s:.3f} s, {value:.7g};" for s, value in zip(seconds, inertias, strict=True)
            )
            print(
                f"{name:<22} {means[name][0]:8.3f} s {means[name][2]:6.0f} MB   runs: {every_run}", flush=True
            )
        peer_seconds, peer_inertia, _ = means.pop("scikit-learn")
        for name, (seconds, inertia, _) in means.items():
            verdict(f"{table.name}, {name}: times as fast", peer_seconds / seconds, at_least=10)
            verdict(
                f"{table.name}, {name}: inertia against the pipeline's", inertia / peer_inertia, at_most=1
            )
        verdict(f"{table.name}: MB added within the limit", means[name][2], at_most=_LIMIT_MB)
