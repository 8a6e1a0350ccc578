"""The generated data sets. Shapes and seeds are fixed here and in the suites; files are made once."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(os.environ.get("DASKKM_BENCH_DIR", Path(tempfile.gettempdir()) / "daskkm-benchmarks"))
SEED = 2027
OVERLAP = 0.05  # the share of "overlapping" rows that are nearer to another cluster's centre than their own

_GROUP_VALUES = 2**24
_WIDEST_TABLE = 64  # wider rows are stored as one vector column


class Case(NamedTuple):
    """`kind` is "separated", "overlapping", "heavy-tailed" or "embedding"; the data has k true clusters."""

    kind: str
    n_rows: int
    n_features: int
    k: int
    group_rows: int | None = None  # per row group; by default about a million, or 64 MB if that is less

    def __str__(self) -> str:
        return f"{self.kind} {self.n_rows:,} × {self.n_features}, k {self.k}"

    @property
    def path(self) -> Path:
        path = FOLDER / ("-".join(map(str, self)) + ".parquet")
        if not path.exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            self._write(path.with_suffix(".draft"))
            path.with_suffix(".draft").rename(path)
        return path

    @property
    def folder(self) -> Path:
        """The same rows with a file for each row group, as Dask writes them."""
        folder = FOLDER / "-".join(map(str, self))
        if not folder.exists():
            (draft := folder.with_suffix(".parts")).mkdir(parents=True, exist_ok=True)
            for number, rows in enumerate(self.blocks()):
                pq.write_table(_table(rows), draft / f"part.{number}.parquet")
            draft.rename(folder)
        return folder

    def blocks(self) -> Iterator[np.ndarray]:
        """Float32 rows in random order. Cluster sizes and widths are unequal."""
        generator = np.random.default_rng([SEED, self.n_features, self.k])
        shares = generator.dirichlet(np.full(self.k, 2.0))
        widths = generator.lognormal(0, 0.2, self.k).astype(np.float32)
        centers = generator.standard_normal((self.k, self.n_features), np.float32)
        # Embeddings have a spectrum that falls off slowly, along directions that are not the axes.
        mixing = np.eye(self.n_features, dtype=np.float32)
        if self.kind == "embedding":
            rotation = np.linalg.qr(generator.standard_normal(mixing.shape))[0]
            mixing = (rotation / np.arange(1, self.n_features + 1)[:, None] ** 0.4).astype(np.float32)
        centers = centers @ mixing

        def noise(count: int) -> tuple[np.ndarray, np.ndarray]:
            labels = generator.choice(self.k, count, p=shares)
            offsets = generator.standard_normal((count, self.n_features), np.float32) * widths[labels, None]
            return labels, offsets @ mixing if self.kind == "embedding" else offsets

        sigma = _overlapping_sigma(centers, *noise(4000)) * {"separated": 0.4, "heavy-tailed": 0.5}.get(
            self.kind, 1
        )
        step = min(2**20, _GROUP_VALUES // self.n_features)
        for start in range(0, self.n_rows, step):
            labels, offsets = noise(min(step, self.n_rows - start))
            if self.kind == "heavy-tailed":  # Student's t with three degrees of freedom
                offsets /= np.sqrt(generator.chisquare(3, (len(labels), 1)) / 3)
            rows = centers[labels] + np.float32(sigma) * offsets
            yield rows / np.linalg.norm(rows, axis=1, keepdims=True) if self.kind == "embedding" else rows

    def _write(self, path: Path) -> None:
        tables = map(_table, self.blocks())
        if self.group_rows:
            pq.write_table(pa.concat_tables(tables), path, row_group_size=self.group_rows)
            return
        first = next(tables)
        with pq.ParquetWriter(path, first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)


def _overlapping_sigma(centers: np.ndarray, labels: np.ndarray, offsets: np.ndarray) -> float:
    """The row c + σe is nearer to another centre b once σ > |b − c|² / 2e·(b − c)."""
    own = centers[labels].astype(np.float64)
    squares = (
        (own**2).sum(axis=1)[:, None] - 2 * own @ centers.T + (centers.astype(np.float64) ** 2).sum(axis=1)
    )
    pulls = 2 * (offsets @ centers.T - (offsets * own).sum(axis=1)[:, None])
    pulls[np.arange(len(labels)), labels] = 0
    crossings = np.where(pulls > 0, squares / np.maximum(pulls, 1e-30), np.inf).min(axis=1)
    return float(np.sort(crossings)[int(OVERLAP * len(labels))])


def _table(rows: np.ndarray) -> pa.Table:
    if rows.shape[1] > _WIDEST_TABLE:
        return pa.table(
            {"features": pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])}
        )
    return pa.table({f"x{i}": column for i, column in enumerate(np.ascontiguousarray(rows.T))})


def read_matrix(path: Path, columns: list[str] | None = None) -> np.ndarray:
    """How the peers read: pyarrow on all cores, then its own conversion to one row-major float32 matrix."""
    table = pq.read_table(path, columns=columns)
    if pa.types.is_fixed_size_list(table.schema.types[0]):
        parts = [chunk.flatten().to_numpy().reshape(len(chunk), -1) for chunk in table.column(0).chunks]
        return np.concatenate(parts, dtype=np.float32)
    matrix, start = np.empty(table.shape, np.float32), 0
    for batch in table.to_batches(8192):
        matrix[start : start + len(batch)] = batch.to_tensor(row_major=True).to_numpy()
        start += len(batch)
    return matrix
