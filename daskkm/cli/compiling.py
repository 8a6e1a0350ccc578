"""The command that compiles the kernels ahead of use, by running small jobs of every kind."""

import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from daskkm.cli import clustering, exploring, updating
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
    """Each shape and option leads to kernels that the others do not reach."""
    import numpy as np

    generator, model, labels = np.random.default_rng(0), folder / "model.parquet", str(folder / "labels")

    def rows(n_rows: int, n_features: int) -> np.ndarray:
        return generator.random((n_rows, n_features)).astype(dtype)

    def fit(path: Path, k: int, **options: Any) -> None:
        clustering.fit([str(path)], k, model, seed=0, max_iter=6, **options)
        clustering.predict(model, [str(path)], labels, overwrite=True)

    def rank(path: Path) -> None:
        clustering.predict(model, [str(path)], labels, n_nearest=2, overwrite=True)

    np.save(line := folder / "line.npy", rows(300_000, 1))
    fit(line, 4, checkpoint=folder / "line.checkpoint")

    np.save(wide := folder / "wide.npy", rows(3000, 64))
    fit(wide, 20, branching="2")
    fit(wide, 1100, tol=0)
    rank(wide)

    _write_table(table := folder / "table.parquet", rows(10_000, 4))
    fit(table, 20, branching="auto")
    fit(table, 10, max_size="0.11")
    fit(table, 4, metric="cosine", init="k-means++")
    fit(table, 4, scale="robust", missing="impute", outliers="exclude")
    fit(table, 4, columns=["x1,x2,x3"], weight="x0", scale="standard", tol=0)
    rank(table)
    exploring.describe(model, [str(table)], ["x0"])
    updating.partial_fit(model, [str(table)], model)
    clustering.select_k([str(table)], "2:3", criterion="silhouette", seed=0)

    _write_sparse(sparse := folder / "sparse.npz", rows(500, 100))
    fit(sparse, 4, metric="cosine", checkpoint=folder / "sparse.checkpoint")
    rank(sparse)


def _write_table(path: Path, rows: "np.ndarray") -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from daskkm.io.columns.arrow import from_numpy

    pq.write_table(pa.table({f"x{at}": from_numpy(column) for at, column in enumerate(rows.T.copy())}), path)


def _write_sparse(path: Path, rows: "np.ndarray") -> None:
    """Five values of each row, with their columns in any order, as vectorizers leave them."""
    from scipy.sparse import csr_array, save_npz

    columns = rows.argsort(axis=1)[:, :5].ravel()
    save_npz(path, csr_array((rows[:, :5].ravel(), columns, range(0, len(columns) + 1, 5))))
