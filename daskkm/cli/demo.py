"""The demo: from made-up data to a report."""

from pathlib import Path
from typing import Annotated

from typer import Option

from daskkm.cli import clustering, exploring
from daskkm.cli.jobs import say

_MARKER = ".daskkm-demo"
_FEATURES = ("distance_km", "minutes", "fare", "start_hour")
_TRIPS = (  # Each kind's share, and its typical features.
    (0.30, (4, 14, 11, 8)),
    (0.24, (5, 17, 13, 18.5)),
    (0.17, (13, 42, 30, 8.5)),
    (0.13, (15, 27, 33, 21)),
    (0.10, (27, 50, 58, 14)),
    (0.06, (19, 24, 44, 3.5)),
)


def demo(
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder to work in.")] = Path(
        "daskkm-demo"
    ),
    rows: Annotated[int, Option(min=100, help="How many trips to make up.")] = 1_000_000,
) -> None:
    """Make up taxi trips, cluster them and write a report."""
    import daskkm.views.plots  # noqa: F401 (Without matplotlib, fail before any work.)

    _claim(output)
    data, model = output / "trips.parquet", output / "model.parquet"
    _write_trips(data, rows)
    say(f"Made up {rows:,} taxi trips in {data}")
    k, columns, page = len(_TRIPS), ",".join(_FEATURES), output / "report.html"
    say(f"\n$ daskkm fit {data} -k {k} --columns {columns} --scale standard --seed 0 -o {model}")
    clustering.fit([str(data)], k, model, [columns], scale="standard", seed=0)
    say(f"\n$ daskkm report {model} --data {data} --keep trip_id -o {page}")
    exploring.report(model, page, [str(data)], keep=["trip_id"])


def _claim(folder: Path) -> None:
    """The demo replaces its own files on each run, so it keeps out of folders that hold anyone else's."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / _MARKER).exists() and any(folder.iterdir()):
        raise FileExistsError(f"{folder} holds files that the demo did not write. Name another with -o DIR.")
    (folder / _MARKER).touch()


def _write_trips(path: Path, n_rows: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    from daskkm.io.columns.arrow import from_numpy
    from daskkm.io.files.atomic import replacing

    generator = np.random.default_rng(0)
    shares, typical = map(np.array, zip(*_TRIPS, strict=True))
    trips = typical[generator.choice(len(shares), n_rows, p=shares)]
    trips[:, :3] += np.sqrt(trips[:, :3]) * generator.normal(0, 0.55, (n_rows, 3))
    trips[:, 3] += generator.normal(0, 1.1, n_rows)
    columns = {"trip_id": np.arange(n_rows)}
    columns |= zip(_FEATURES, np.abs(trips.T).astype(np.float32, order="C"), strict=True)
    table = pa.Table.from_arrays(list(map(from_numpy, columns.values())), list(columns))
    with replacing(path) as file:
        pq.write_table(table, file, row_group_size=2**17, use_dictionary=False)
