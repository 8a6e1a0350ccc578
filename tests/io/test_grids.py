import dask.array as da
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from helpers import rows_of
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from daskkm import KMeans, read_array
from daskkm.cli.jobs import read
from daskkm.io.grids import source as grids
from daskkm.io.opening import open_source

SCENE = np.random.default_rng(0).integers(1, 200, (3, 30, 41)).astype(np.uint16)  # bands first
SCENE[:, :12, :20] = SCENE[1, 20, 7] = 0
PIXELS = SCENE.reshape(3, -1).T
HAS_DATA = (PIXELS != 0).all(axis=1)


@pytest.fixture(autouse=True)
def small_boxes(monkeypatch):
    monkeypatch.setattr(grids, "_PIECE_BYTES", 600)
    monkeypatch.setattr(grids, "_LARGEST_BAND_BYTES", 1500)


def stored(kind, folder):
    zarr.create_array(folder / "a.zarr", data=SCENE, chunks=(2, 12, 10))
    np.save(folder / "a.npy", SCENE)
    if kind == "hdf5":
        return h5py.File(folder / "a.h5", "w").create_dataset("a", data=SCENE, chunks=(1, 7, 9))
    arrays = {
        "numpy": SCENE,
        "masked": np.ma.masked_equal(SCENE, 0),
        "dask": da.from_array(SCENE, (2, 12, 10)),
    }
    return arrays[kind] if kind in arrays else folder / f"a.{kind}"


@pytest.mark.parametrize(
    ("kind", "on_workers"),
    [(kind, False) for kind in ("numpy", "masked", "dask", "zarr", "npy", "hdf5")]
    + [(kind, True) for kind in ("zarr", "dask", "hdf5")],
)
def test_an_image_gives_the_bits_of_its_pixels_with_data(tmp_path, kind, on_workers, request):
    expected = KMeans(4, random_state=0).fit(PIXELS[HAS_DATA])
    labels, distances = np.full(len(PIXELS), -1), np.full((len(PIXELS), 4), np.nan)
    labels[HAS_DATA], distances[HAS_DATA] = expected.labels_, expected.transform(PIXELS[HAS_DATA])
    if on_workers:
        request.getfixturevalue("client")
    scene = read_array(stored(kind, tmp_path), feature_axis=0, nodata=None if kind == "masked" else 0)
    model = KMeans(4, random_state=0).fit(scene)
    assert model.cluster_centers_.tobytes() == expected.cluster_centers_.tobytes()
    assert isinstance(model.labels_, da.Array if kind in ("dask", "zarr") else np.ndarray)
    assert_array_equal(model.labels_, labels.reshape(30, 41))
    assert_array_equal(model.transform(scene), distances.reshape(30, 41, 4))
    model.write_labels(scene, tmp_path / "labels")
    assert_array_equal(pq.read_table(tmp_path / "labels")["source_row"], np.flatnonzero(HAS_DATA))


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(2, 9)), min_size=2, max_size=4), st.data())
def test_any_axis_and_any_tiles_give_the_rows_in_order(sizes, data):
    shape, tile = zip(*sizes, strict=True)
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    cube = np.arange(np.prod(shape), dtype=float).reshape(shape)
    cube.flat[1::29] = np.nan
    rows = np.moveaxis(cube, axis, -1).reshape(-1, shape[axis])
    valid = ~np.isnan(rows).any(axis=1)
    if valid.any():
        image = read_array(zarr.create_array({}, data=cube, chunks=tile, compressors=None), axis, np.nan)
        assert_array_equal(rows_of(image, 7), rows[valid])
        chunk = open_source(image).chunks().chunks[0]
        middle = [block.rows for block in chunk.blocks(chunk.n_rows // 2, chunk.n_rows, 3)]
        assert_array_equal(np.concatenate(middle), rows[valid][chunk.n_rows // 2 : chunk.n_rows])


@pytest.mark.parametrize("chunks", [None, {"y": 8, "band": 1}])
def test_a_data_array_keeps_its_coordinates(tmp_path, chunks):
    coords = {"band": ["r", "g", "b"], "y": np.arange(30.0), "x": np.arange(41) * 10, "crs": 4326}
    scene = xr.DataArray(SCENE, coords, ["band", "y", "x"]).transpose("y", "band", "x")
    image = read_array(scene.chunk(chunks) if chunks else scene, "band", nodata=0)
    model = KMeans(3, random_state=0).fit(image)
    expected = model.predict(read_array(SCENE, 0, 0))
    assert model.labels_.identical(scene.isel(band=0, drop=True).copy(data=expected).rename("cluster"))
    assert model.transform(image).dims == ("y", "x", "cluster")


def test_weights_gaps_and_labels_without_nodata():
    weights = np.random.default_rng(1).random((30, 41))
    model = KMeans(3, random_state=0).fit(read_array(SCENE, 0), sample_weight=weights)
    expected = KMeans(3, random_state=0).fit(PIXELS, sample_weight=weights.ravel())
    assert model.inertia_ == expected.inertia_
    assert_array_equal(model.labels_, expected.labels_.reshape(30, 41))
    gappy = SCENE.astype(np.float32)
    gappy[2, 25, 33] = np.nan
    with pytest.raises(ValueError, match=r"In pixel \(25, 33\)"):
        model.predict(read_array(gappy, 0, nodata=0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SCENE, "read_array"),
        (lambda: read_array(SCENE, 3), "from -3 to 2"),
        (lambda: read_array(xr.DataArray(SCENE), "band"), "dim_0"),
        (lambda: read_array(SCENE[0, 0]), "add an axis"),
        (lambda: read_array(SCENE, nodata="0"), "nodata must be"),
        (lambda: read_array(SCENE * 0, nodata=0), "No pixel"),
        (lambda: read_array(xr.Dataset()), "to_dataarray"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(call())


def test_arrays_by_their_paths(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(PIXELS))
    group = zarr.create_group(tmp_path / "a.zarr")
    group.create_array("rows", data=PIXELS, chunks=(100, 2))
    group.create_array("flat", data=PIXELS[:, 0], chunks=(100,))
    for path in (tmp_path / "a.npy", tmp_path / "a.zarr/rows"):
        assert_array_equal(rows_of(path), PIXELS)
        assert_array_equal(rows_of(read([str(path)], None)), PIXELS)
    for flat in (tmp_path / "a.zarr/flat", xr.DataArray(PIXELS[:, 0])):
        assert_array_equal(rows_of(flat), PIXELS[:, :1])
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-9])
    refusals = {
        "a.zarr": "group.*'flat', 'rows'",
        "objects.npy": "of numbers",
        "cut.npy": "whole",
        "b.zarr": "b.zarr",
    }
    for name, message in refusals.items():
        with pytest.raises((ValueError, OSError), match=message):
            open_source(tmp_path / name)
    with pytest.raises(ValueError, match="no named columns"):
        read([str(tmp_path / "a.npy")], ["x > 0"])
