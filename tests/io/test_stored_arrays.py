"""Zarr, HDF5, xarray and memory maps give the rows of the array that they hold."""

import shutil

import dask.array as da
import h5py
import numpy as np
import oracle
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from daskkm import KMeans

ROWS, WEIGHTS = oracle.blobs(30_000, 5, 4), np.random.default_rng(0).random(30_000)
EXPECTED = KMeans(4, random_state=0).fit(ROWS, sample_weight=WEIGHTS)


def as_zarr(folder):
    return zarr.create_array(folder / "rows.zarr", data=ROWS, chunks=(7_000, 2))


def as_hdf5(folder):
    return h5py.File(folder / "rows.h5", "w").create_dataset("x", data=ROWS.astype(">f4"), chunks=(999, 5))


def as_memory_map(folder):
    np.save(folder / "rows.npy", np.asfortranarray(np.c_[ROWS, ROWS]))
    return np.load(folder / "rows.npy", mmap_mode="r")[:, 5:]


def as_edited_memory_map(folder):
    np.save(folder / "rows.npy", ROWS * 0)
    edited = np.load(folder / "rows.npy", mmap_mode="c")
    edited[:] = ROWS
    return edited


def as_lazy_xarray(folder):
    xr.DataArray(ROWS, name="x").to_zarr(folder / "rows.zarr", consolidated=False)
    return xr.open_zarr(folder / "rows.zarr", chunks=None, consolidated=False)["x"]


KINDS = {
    as_zarr: da.Array,
    as_hdf5: np.ndarray,
    as_memory_map: np.ndarray,
    as_edited_memory_map: np.ndarray,
    as_lazy_xarray: np.ndarray,
    lambda _: xr.DataArray(ROWS).chunk(9_000): da.Array,
}


@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("on_workers", [False, True])
def test_the_same_bits_as_in_memory(tmp_path, make, on_workers, request):
    if on_workers:
        request.getfixturevalue("client")
    model = KMeans(4, random_state=0).fit(array := make(tmp_path), sample_weight=WEIGHTS)
    assert oracle.bits(model) == oracle.bits(EXPECTED)
    assert isinstance(model.labels_, KINDS[make])
    assert_array_equal(model.labels_, EXPECTED.labels_)
    assert model.exemplars(array).equals(EXPECTED.exemplars(ROWS))


def test_a_zarr_store_that_is_gone_is_not_read_as_zeros(tmp_path):
    array = as_zarr(tmp_path)
    labels = EXPECTED.predict(array)
    shutil.rmtree(tmp_path / "rows.zarr")
    for call in (labels.compute, lambda: EXPECTED.score(array), lambda: KMeans(1).fit(array)):
        with pytest.raises(FileNotFoundError, match="Zarr array is gone"):
            call()
