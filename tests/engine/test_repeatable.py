"""The same rows in the same order with the same seed give the same bits, however they are run."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import oracle
import pandas as pd
import pytest

from daskkm import KMeans, read_parquet

ROWS = oracle.blobs(120_000, 5, 9, 2.0)
ROWS[::40_000] *= 300
WEIGHTS = np.random.default_rng(1).lognormal(size=len(ROWS))
VARIANTS = {
    "default": {},
    "cosine": {"metric": "cosine", "init": "k-means++"},
    "scaled": {"scale": "standard", "outliers": "exclude", "init": "random"},
}


def fitted(source, variant, weight=None, **options):
    return oracle.bits(
        KMeans(7, random_state=5, **VARIANTS[variant], **options).fit(source, sample_weight=weight)
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    cuts = [0, 1, 50_000, 50_000, 110_001, len(ROWS)]
    for part, span in enumerate(map(slice, cuts, cuts[1:])):
        oracle.write_parquet(folder / f"part.{part}.parquet", ROWS[span], 7_777, w=WEIGHTS[span])
    return folder


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
def test_threads_files_chunks_and_types(folder, variant, weighted):
    weights, column = (WEIGHTS, "w") if weighted else (None, None)
    with dask.config.set(num_workers=1):
        expected = fitted(ROWS, variant, weights)
    for threads in (2, 5):
        with dask.config.set(num_workers=threads):
            assert fitted(read_parquet(folder, [f"x{i}" for i in range(5)]), variant, column) == expected
    assert fitted(da.from_array(ROWS, (9_999, 2)), variant, weights) == expected
    assert fitted(np.asfortranarray(ROWS, np.float64), variant, weights) == expected


@pytest.mark.parametrize("variant", VARIANTS)
def test_worker_processes(folder, client, variant):
    with dask.config.set(scheduler="threads"):
        expected = fitted(ROWS, variant, WEIGHTS)
    assert fitted(folder, variant, "w") == expected
    assert fitted(da.from_array(ROWS, (20_000, 5)), variant, WEIGHTS) == expected
    assert fitted(ROWS, variant, WEIGHTS) == expected


@pytest.mark.parametrize("chunks", [(0, 40, 0, 60), (1,) * 100])
def test_empty_and_tiny_chunks(chunks):
    whole, chunked = (
        KMeans(3, random_state=0).fit(X) for X in (ROWS[:100], da.from_array(ROWS[:100], (chunks, 2)))
    )
    assert oracle.bits(chunked) == oracle.bits(whole)
    np.testing.assert_array_equal(chunked.labels_, whole.labels_)


def test_filters_count_rows_after_filtering(folder):
    expected = fitted(ROWS[WEIGHTS > 0.5], "default")
    assert (
        fitted(read_parquet(folder, [f"x{i}" for i in range(5)], filters=[("w", ">", 0.5)]), "default")
        == expected
    )
    frame = dd.from_pandas(pd.DataFrame(ROWS, columns=list("abcde")).assign(w=WEIGHTS), npartitions=4)
    assert fitted(frame[frame.w > 0.5].drop(columns="w"), "default") == expected


def test_input_is_never_changed():
    rows, weights, start = ROWS.astype(float), WEIGHTS.copy(), ROWS[:3].astype(float)
    KMeans(3, init=start, metric="cosine").fit(rows, sample_weight=weights)
    assert (rows == ROWS).all() and (weights == WEIGHTS).all() and (start == ROWS[:3]).all()
