"""The command that compiles the kernels ahead of use, by running small jobs of every kind."""

import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from daskkm.cli import clustering
from daskkm.cli.jobs import say

if TYPE_CHECKING:
    import numpy as np


def compile_kernels(
    any_cpu: Annotated[
        bool, Option("--any-cpu", help="Also for other CPUs of this architecture, as an image needs.")
    ] = False,
) -> None:
    """Compile now, so that no later job waits for it."""
    from daskkm.simd.cpu import FAMILIES
    from daskkm.simd.families import compile_for
    from daskkm.simd.jit import KERNELS

    for dtype in ("float32", "float64"):
        say(f"Compiling the kernels for {dtype} rows")
        with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            _run_jobs(Path(folder), dtype)
        if not all(kernel.stats.cache_path for kernel in KERNELS):
            raise PermissionError("No folder can keep the kernels. Set NUMBA_CACHE_DIR to a writable one.")
    for name, cpu in FAMILIES.items() if any_cpu else ():
        say(f"Compiling them for CPUs with {name}")
        compile_for(cpu)
    say("The kernels are ready.")


def _run_jobs(folder: Path, dtype: str) -> None:
    import numpy as np

    generator, model = np.random.default_rng(0), folder / "model.parquet"

    def table(n_rows: int, n_features: int) -> list[str]:
        rows = generator.normal(size=(n_rows, n_features)).astype(dtype)
        return _write_table(folder / f"{n_features}.parquet", rows)

    def fit(data: list[str], k: int, **options: Any) -> None:
        clustering.fit(data, k, model, seed=0, max_iter=8, **options)

    fit(table(300_000, 1), 4)
    fit(table(3000, 64), 400, tol=0, labels=str(folder / "wide"), n_nearest=2)
    narrow = table(30_000, 4)
    fit(narrow, 4, metric="cosine", init="k-means++")
    fit(narrow, 4, scale="robust", missing="impute", outliers="exclude", checkpoint=folder / "checkpoint")
    fit(narrow, 4, columns=["x1,x2,x3"], weight="x0", scale="standard", tol=0, labels=str(folder / "labels"))
    clustering.predict(model, narrow, str(folder / "nearest"), n_nearest=2)
    clustering.select_k(narrow, "2:3", criterion="silhouette", seed=0)


def _write_table(path: Path, rows: "np.ndarray") -> list[str]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from daskkm.io.columns.arrow import from_numpy

    rows[:, 0] = abs(rows[:, 0])  # so that it can serve as weights
    pq.write_table(pa.table({f"x{at}": from_numpy(column) for at, column in enumerate(rows.T.copy())}), path)
    return [str(path)]
