"""Data larger than the memory limit: the same bits, few passes, and no more memory than allowed."""

import errno
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import dask
import dask.array as da
import h5py
import numpy as np
import oracle
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from daskkm import KMeans
from daskkm.backends.dense.border import BoundedRows, Forecast
from daskkm.backends.dense.scans.nearest import scan
from daskkm.backends.dense.scans.panels import pack
from daskkm.backends.exact.distance import Points
from daskkm.engine.memory import available_memory, plan_memory
from daskkm.engine.needs import NO_SAMPLES, fit_needs
from daskkm.engine.row_store import _Scratch as Scratch
from daskkm.model.space import Space

TIGHT = "80MB"


@pytest.fixture(scope="module")
def rows():
    return oracle.blobs(3_000_000, 8, 8, 2.5)


@pytest.fixture(scope="module")
def parquet(rows, tmp_path_factory):
    return oracle.write_parquet(tmp_path_factory.mktemp("large") / "rows.parquet", rows, 250_000)


@pytest.fixture(scope="module")
def one_row_group(rows, tmp_path_factory):
    return oracle.write_parquet(tmp_path_factory.mktemp("large") / "rows.parquet", rows, len(rows))


def fit(source, **options):
    return KMeans(8, random_state=0, **options).fit(source)


@pytest.mark.parametrize("options", [{}, {"scale": "standard", "outliers": "exclude"}, {"metric": "cosine"}])
def test_a_default_fit_reads_a_few_times(rows, parquet, options):
    ample, tight = fit(parquet, **options), fit(parquet, memory_limit=TIGHT, **options)
    assert oracle.bits(tight) == oracle.bits(ample) == oracle.bits(fit(rows, **options))
    assert ample.n_passes_ == 1
    assert 2 <= tight.n_passes_ <= (7 if "scale" in options else 5)


def test_border_rows_save_most_passes(rows, parquet):
    options = {"init": rows[:8], "tol": 0}
    tight = fit(parquet, memory_limit=TIGHT, **options)
    assert oracle.bits(tight) == oracle.bits(fit(rows, **options))
    assert 2 < tight.n_passes_ < tight.n_iter_ / 2


@pytest.mark.parametrize("k", [2, 9, 300])
def test_a_label_holds_wherever_the_forecast_covers(k):
    generator = np.random.default_rng(k)
    rows, scales = generator.standard_normal((20_000, 2)), np.array([1.0, 3.0])
    centers, steps = rows[:k], generator.standard_normal((k, 2)) * generator.exponential(size=(k, 1)) ** 2
    panels = pack(centers, scales, np.arange(k))
    segment, forecast = (
        BoundedRows(Points.of(rows), scan(Points.of(rows), panels)),
        Forecast(panels, centers - steps),
    )
    span = np.median(forecast.shorter_lived(segment, np.inf)[1])
    frozen = np.setdiff1d(np.arange(len(rows)), forecast.shorter_lived(segment, span)[0])
    assert len(frozen) > 9000
    for _ in range(10):
        turned = steps * generator.choice([-1, 1], steps.shape)
        while not forecast.covers(pack(centers + turned, scales, np.arange(k)), span):
            turned *= 0.95
        labels = oracle.nearest(rows * scales, (centers + turned) * scales)
        assert (labels != segment.bounds.labels[: len(rows)]).any()
        np.testing.assert_array_equal(labels[frozen], segment.bounds.labels[frozen])


def test_streaming_survives_ties_and_relocations(tmp_path):
    rows = np.random.default_rng(0).integers(0, 3, (4_000_000, 2)).astype(float)
    options = {"init": [[0, 0], [2, 0], [0, 2], [2, 2], [9, 9], [9, 9], [0, 0], [1e9, 0]], "tol": 0}
    tight = fit(oracle.write_parquet(tmp_path / "grid.parquet", rows), memory_limit=TIGHT, **options)
    assert tight.n_passes_ > 1
    assert oracle.bits(tight) == oracle.bits(fit(rows, **options))


def test_the_process_grows_by_no_more_than_the_limit(one_row_group, rows, tmp_path):
    script = """
import sys
from helpers import peak_growth
from daskkm import KMeans
KMeans(8).fit(sys.argv[1])
print(peak_growth(lambda: KMeans(8, memory_limit=sys.argv[3]).fit(sys.argv[2])))
"""
    small = oracle.write_parquet(tmp_path / "small.parquet", rows[:20_000])
    growth = int(
        subprocess.check_output(
            [sys.executable, "-c", script, small, one_row_group, TIGHT], cwd=Path(__file__).parents[1]
        )
    )
    assert 0 < growth < dask.utils.parse_bytes(TIGHT) < rows.nbytes


@pytest.fixture
def scratch_writes(monkeypatch):
    """Counts writes to scratch files, and fills the disk after `room` of them."""
    tally, append = Counter(room=10**9), Scratch._append

    def counted(self, array):
        tally["writes"] += 1
        if tally["writes"] > tally["room"]:
            append(self, array[: len(array) // 2 + 1])
            raise OSError(errno.ENOSPC, "No space left on device")
        return append(self, array)

    monkeypatch.setattr(Scratch, "_append", counted)
    return tally


@pytest.mark.parametrize("room", [10**9, 3])
def test_a_huge_row_group_goes_to_scratch_if_there_is_space(
    rows, one_row_group, scratch_writes, tmp_path, room
):
    scratch_writes["room"] = room
    with dask.config.set(temporary_directory=str(tmp_path), num_workers=2):
        assert oracle.bits(fit(one_row_group, memory_limit="120MB")) == oracle.bits(fit(rows))
    assert scratch_writes["writes"] > 3
    assert not list(tmp_path.iterdir())


def test_a_lazy_graph_is_evaluated_once(rows, scratch_writes):
    calls = Counter()

    def chunk(block, block_id=None):
        calls[block_id] += 1
        return block.copy()

    lazy = da.from_array(rows, (100_000, 8), name=False).map_blocks(chunk, meta=rows[:0])
    assert oracle.bits(fit(lazy, memory_limit="120MB")) == oracle.bits(fit(rows))
    assert set(calls.values()) == {1}
    assert scratch_writes["writes"] > 0

    scratch_writes["room"] = 0
    with pytest.raises(OSError, match=r"No space left.*TMPDIR"):
        fit(lazy, memory_limit="120MB")


def test_many_clusters_need_no_matrix_of_distances():
    rows = oracle.blobs(200_000, 2, 50)
    model = KMeans(5000, tol=0.03, memory_limit="200MB", random_state=0).fit(rows)
    np.testing.assert_array_equal(model.labels_[::500], oracle.nearest(rows[::500], model.cluster_centers_))
    assert model.cluster_sizes_.min() > 0


def test_the_plan_sheds_threads_before_it_refuses():
    needs = fit_needs(Space(["x"] * 768), 4, 4096, 2**24, NO_SAMPLES, 10**9)
    assert plan_memory(2**36, 64, needs, where="").threads == 64
    plan = plan_memory(2**30, 64, needs, where="")
    assert 1 <= plan.threads < 64
    assert plan.threads * (plan.room + needs.reader_bytes) + needs.process_bytes + needs.driver_bytes < 2**30
    with pytest.raises(ValueError, match=r"4,096 clusters of 768 features need .*MB, but it allows 268"):
        plan_memory(2**28, 64, needs, where="it")


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")],
)
def test_container_limits_count(tmp_path, membership, limit_file, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 2**45}))
    for name, text in {"proc/self/cgroup": membership, f"sys/fs/cgroup/{limit_file}": str(2**40)}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text + "\n")
    assert 2**39 < available_memory(tmp_path) < 2**40


CALLS = """
import sys
from pathlib import Path
import dask.array, h5py, numpy as np, xarray, zarr
from helpers import peak_growth
import daskkm
from daskkm.cli.app import run

def calls(folder, limit):
    model = daskkm.KMeans(8, init="random", tol=0.1, memory_limit=limit)
    text, tiles = folder / "text.parquet", zarr.open_array(folder / "rows.zarr")
    by_text = daskkm.KMeans(50, memory_limit=limit).fit(daskkm.read_parquet(text, ["x0", "x1"]))
    by_text.save(folder / "model")
    arguments = ["predict", f"{folder}/model", str(text), "-o", f"{folder}/out", "--keep", "text"]
    return {
        "Zarr": lambda: model.fit(tiles),
        "xarray on Dask": lambda: model.fit(xarray.DataArray(dask.array.from_zarr(tiles))),
        "HDF5": lambda: model.fit(h5py.File(folder / "rows.h5")["x"]),
        "memory map": lambda: model.fit(np.load(folder / "rows.npy", mmap_mode="r")),
        "predict": lambda: model.predict(tiles).max().compute(),
        "transform": lambda: model.transform(tiles).max().compute(),
        "score": lambda: model.score(tiles),
        "write_labels": lambda: by_text.write_labels(text, folder / "out", keep=["text"], overwrite=True),
        "exemplars": lambda: by_text.exemplars(text, keep=["text"]),
        "summary": lambda: by_text.summary(text, ["x0", "text"]),
        "drift": lambda: model.drift(tiles),
        "report": lambda: by_text.report(folder / "report.html", text, keep=["text"]),
        "command line": lambda: run([*arguments, "--overwrite", "--memory-limit", limit]) == 0 or sys.exit(1),
    }

for call in calls(Path(sys.argv[1]), sys.argv[3]).values():  # Imports and compiled code do not count.
    call()
for name, call in calls(Path(sys.argv[2]), sys.argv[3]).items():
    print(name, peak_growth(call), sep=":")
"""


def test_the_limit_holds_for_every_call_and_kind_of_array(rows, tmp_path):
    for folder, part, n_texts in ((tmp_path / "small", rows[:2000], 60), (tmp_path / "large", rows, 6000)):
        folder.mkdir()
        zarr.create_array(folder / "rows.zarr", data=part, chunks=(100_000, 4), compressors=None)
        np.save(folder / "rows.npy", part)
        with h5py.File(folder / "rows.h5", "w") as file:
            file["x"] = part
        texts = pa.DictionaryArray.from_arrays(np.arange(n_texts) % 20, [f"{i:033000}" for i in range(20)])
        columns = {"x0": part[:n_texts, 0], "x1": part[:n_texts, 1], "text": texts}
        pq.write_table(pa.table(columns), folder / "text.parquet", store_schema=False)
    command = [sys.executable, "-c", CALLS, tmp_path / "small", tmp_path / "large", "70MB"]
    lines = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True).splitlines()
    growths = {name: int(size) for name, _, size in (line.partition(":") for line in lines) if size}
    assert len(growths) == 13 and rows.nbytes > 70e6
    assert {name: size for name, size in growths.items() if size > 70e6} == {}


@pytest.mark.parametrize("kind", ["Parquet", "array", "Dask array", "labels"])
@pytest.mark.parametrize("n_features", [3, 40])
def test_the_figure_that_a_refusal_asks_for_is_enough(tmp_path, kind, n_features):
    rows = oracle.blobs(30_000, n_features, 5)
    path = oracle.write_parquet(tmp_path / "rows.parquet", rows)

    def call(limit):
        model = KMeans(60, tol=0.01, memory_limit=limit)
        if kind == "labels":
            return (
                model.set_params(memory_limit=None)
                .fit(rows)
                .set_params(memory_limit=limit)
                .write_labels(path, tmp_path / "labels")
            )
        return model.fit({"Parquet": path, "array": rows, "Dask array": da.from_array(rows, 9000)}[kind])

    with pytest.raises(ValueError, match=r"need \d+MB") as refusal:
        call("100kB")
    asked = int(re.search(r"need (\d+)MB", str(refusal.value))[1])
    with pytest.raises(ValueError, match=f"need {asked}MB"):
        call(f"{asked - 1}MB")
    assert call(f"{asked}MB")
