"""Suites for everything around the fit: reading, labelling, choosing k, and starting up."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import tools
from benchmarks.data import Case, read_matrix
from benchmarks.harness import best_of, in_process, run_tool, timed, verdict
from benchmarks.peers import STANDARD, job_of, warm_up_for


def _label_with_daskkm(path: Path, centers: np.ndarray, folder: str) -> float:
    from daskkm import KMeans

    model = KMeans(len(centers), init=centers).fit(centers)
    return best_of(4, lambda: model.write_labels(path, f"{folder}/ours", overwrite=True))


def _label_with_sklearn(path: Path, centers: np.ndarray, folder: str, same_columns: bool) -> float:
    """It writes labels alone or, like daskkm, with each row's distance and source."""
    from sklearn.cluster import KMeans

    model = KMeans(len(centers), init=centers, n_init=1).fit(centers)

    def label() -> None:
        rows = read_matrix(path)
        columns = {"cluster": (labels := model.predict(rows))}
        if same_columns:
            rows -= model.cluster_centers_.take(labels, axis=0)
            columns["distance"] = np.sqrt(np.einsum("ij,ij->i", rows, rows), dtype=np.float64)
            columns["source_file"] = pa.DictionaryArray.from_arrays(np.zeros_like(labels), [str(path)])
            columns["source_row"] = np.arange(len(rows))
        pq.write_table(pa.table(columns), f"{folder}/theirs", use_dictionary=["cluster", "source_file"])

    return best_of(4, label)


def _reading_share(path: Path) -> float:
    """Both stream the file on one thread."""
    from daskkm.io.parquet.source import open_parquet

    def ours() -> int:
        return sum(
            len(b.rows)
            for chunk in open_parquet(path).chunks().chunks
            for b in chunk.blocks(0, chunk.n_rows, 2**16)
        )

    def pyarrows() -> int:
        file = pq.ParquetFile(path)
        return sum(file.read_row_group(i, use_threads=False).num_rows for i in range(file.num_row_groups))

    return best_of(5, pyarrows) / best_of(5, ours)


def labels() -> None:
    """Parquet to labelled Parquet, and reading against pyarrow's own decoding."""
    centers = next(STANDARD.blocks())[: STANDARD.k]
    with tempfile.TemporaryDirectory() as folder:
        ours = in_process(_label_with_daskkm, STANDARD.path, centers, folder)
        for same_columns, what in ((False, "labels alone"), (True, "the same columns")):
            theirs = in_process(_label_with_sklearn, STANDARD.path, centers, folder, same_columns)
            verdict(
                f"labelling in {ours:.3f} s, against a peer that writes {what}", theirs / ours, at_least=2
            )
    for case in (STANDARD, Case("overlapping", 4_000_000, 2, 16), Case("overlapping", 200_000, 128, 1024)):
        verdict(f"share of pyarrow's speed, {case}", in_process(_reading_share, case.path), at_least=0.7)


def _select_and_fit(path: Path) -> tuple[float, float]:
    import daskkm

    select = partial(daskkm.select_k, path, range(2, 21), random_state=0)
    return best_of(3, select), best_of(3, lambda: daskkm.KMeans(20, random_state=0).fit(path))


def select_k() -> None:
    """k from 2 to 20, against one fit at k 20."""
    job = job_of(STANDARD)._replace(k=20)
    selecting, fitting = in_process(_select_and_fit, job.path)
    theirs = np.mean(
        [seconds for seconds, _ in in_process(run_tool, tools.sklearn_fit, job, range(2), warm_up_for(job))]
    )
    verdict(f"select_k in {selecting:.2f} s, against one fit", selecting / fitting, at_most=4)
    verdict("against one scikit-learn fit", selecting / theirs, at_most=1)


def start_up() -> None:
    """The command line: --help, a small fit, and the first fit ever."""

    def run(*arguments: Any, **environment: str) -> None:
        command = [sys.executable, "-m", "daskkm", *arguments]
        subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)

    small_fit = partial(run, "fit", Case("overlapping", 5_000, 8, 5).path, "-k", "5")
    verdict("--help, seconds", best_of(5, partial(run, "--help")), at_most=0.3)
    verdict("a small fit, seconds", best_of(3, small_fit), at_most=2)
    wide_fit = partial(run, "fit", Case("embedding", 20_000, 128, 400).path, "-k", "400")
    for name, first_fit in ("narrow", small_fit), ("wide", wide_fit):
        with tempfile.TemporaryDirectory() as empty:
            seconds, _ = timed(partial(first_fit, NUMBA_CACHE_DIR=empty))
            warm_seconds, _ = timed(partial(first_fit, NUMBA_CACHE_DIR=empty))
        verdict(f"compiling in the first fit of {name} rows, seconds", seconds - warm_seconds, at_most=6)
