"""What a CSV file costs beyond its parsing, and a raster from Zarr to a Zarr label map."""

import resource
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.harness import best_of, in_process, timed, verdict

CSV_ROWS, CSV_FEATURES = 2_000_000, ["x0", "x1", "x2", "x3", "n0", "n1"]
RASTER_SIDE, BANDS, TILE, K = 22_400, 4, 512, 8  # 502 million pixels


def sources() -> None:
    """What CSV costs beside Parquet, and a raster from Zarr to a label map."""
    with tempfile.TemporaryDirectory() as folder:
        csv_cost(Path(folder))
    with tempfile.TemporaryDirectory() as folder:
        raster(Path(folder))


def csv_cost(folder: Path) -> None:
    in_process(_write_tables, folder)
    for name, pattern in {"one file": "all.csv", "16 files": "part-*.csv"}.items():
        parse, from_parquet, from_csv = in_process(_time_csv, folder, pattern)
        print(
            f"\n## {CSV_ROWS:,} rows of 9 columns in {name}\nDuckDB's parse {parse:.2f} s, "
            f"a fit from Parquet {from_parquet:.2f} s, a fit from CSV {from_csv:.2f} s"
        )
        verdict("CSV fit ÷ (parse + Parquet fit)", from_csv / (parse + from_parquet), at_most=1.5)


def raster(folder: Path, side: int = RASTER_SIDE) -> None:
    print(f"\n## {side**2:,} pixels of {BANDS} bands, from Zarr to a Zarr label map", flush=True)
    n_empty = in_process(_write_raster, folder / "scene.zarr", side)
    report, peak = in_process(_label_raster, folder)
    print(report)
    verdict("the whole process's peak memory, in MB", peak / 1e6, at_most=1000)
    verdict(
        "pixels labelled −1, less those without data",
        in_process(_count_empty, folder) - n_empty,
        at_least=0,
        at_most=0,
    )


def _write_tables(folder: Path) -> None:
    rng = np.random.default_rng(0)
    floats = rng.normal(0, 3, (4, K))[:, rng.integers(K, size=CSV_ROWS)] + rng.normal(size=(4, CSV_ROWS))
    columns = {f"x{i}": values.round(4) for i, values in enumerate(floats)}
    columns |= {f"n{i}": rng.integers(2000, size=CSV_ROWS) for i in range(4)}
    table = pa.table(columns | {"payment": rng.choice(["cash", "card", "other"], CSV_ROWS)})
    pq.write_table(table, folder / "all.parquet", row_group_size=2**17)
    pyarrow.csv.write_csv(table, folder / "all.csv")
    for part in range(16):
        pyarrow.csv.write_csv(table.slice(part * CSV_ROWS // 16, CSV_ROWS // 16), folder / f"part-{part}.csv")


def _time_csv(folder: Path, pattern: str) -> tuple[float, float, float]:
    import duckdb

    import daskkm

    model = daskkm.KMeans(K, scale="standard", random_state=0)
    return (
        best_of(3, lambda: duckdb.read_csv(str(folder / pattern)).to_arrow_table()),
        best_of(3, lambda: model.fit(daskkm.read_parquet(folder / "all.parquet", CSV_FEATURES))),
        best_of(3, lambda: model.fit(daskkm.read_csv(folder / pattern, CSV_FEATURES))),
    )


def _write_raster(path: Path, side: int) -> int:
    """Fields of noisy pixels, with a margin that has no data. Gives the pixels in that margin."""
    import zarr

    rng, margin = np.random.default_rng(0), side // 20
    spectra = rng.integers(500, 4000, (BANDS, K), np.uint16)
    noise = rng.integers(0, 600, (BANDS, TILE, side), np.uint16)
    scene = zarr.create_array(path, shape=(BANDS, side, side), chunks=(BANDS, TILE, TILE), dtype=np.uint16)
    for top in range(0, side, TILE):
        band = noise + spectra[:, None, rng.integers(K, size=side // 64 + 1).repeat(64)[:side]]
        band[:, :, :margin] = 0
        scene[:, top : top + TILE] = band[:, : side - top]
    return margin * side


def _label_raster(folder: Path) -> tuple[str, int]:
    import daskkm

    model = daskkm.KMeans(K, memory_limit="600MB", random_state=0)
    fit_seconds, _ = timed(lambda: model.fit(daskkm.read_array(folder / "scene.zarr", 0, nodata=0)))
    label_seconds, _ = timed(lambda: model.labels_.astype(np.int8).to_zarr(folder / "labels.zarr"))
    report = f"fit {fit_seconds:.1f} s in {model.n_passes_} passes, label map {label_seconds:.1f} s"
    return report, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def _count_empty(folder: Path) -> int:
    import dask.array as da

    return int((da.from_zarr(folder / "labels.zarr") == -1).sum().compute())
