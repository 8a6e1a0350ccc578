"""`read_parquet`, `read_csv` and `read_array`, and what they return."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from daskkm.io.files.listing import Paths, list_paths
from daskkm.io.grids.source import open_grid
from daskkm.io.parquet.source import open_parquet
from daskkm.io.source import Source
from daskkm.io.stored_arrays import open_stored_array

if TYPE_CHECKING:
    import dask.array as da
    import h5py
    import xarray
    import zarr
    from numpy.typing import ArrayLike

Condition = tuple[str, str, Any]
Filters = str | Sequence[Condition] | Sequence[Sequence[Condition]] | None


class Dataset:
    """Data with its features and rows chosen. The `read_` functions make one, and every method takes it.

    It holds no rows in memory.
    """

    def __init__(self, source: Source) -> None:
        self._source = source

    @property
    def __daskkm_source__(self) -> Source:
        return self._source

    @property
    def columns(self) -> list[str]:
        """The columns that the features come from."""
        return self._source.columns

    @property
    def feature_names(self) -> list[str]:
        """One name for each number in a row. A vector column v gives "v[0]", "v[1]" and so on."""
        return list(self._source.feature_names)

    @property
    def n_features(self) -> int:
        """The numbers in a row."""
        return self._source.n_features

    @property
    def n_rows(self) -> int | None:
        """The rows that pass the filters, or None until they have been counted."""
        return self._source.n_rows

    @property
    def dtype(self) -> np.dtype:
        """float32 if that keeps every value, else float64."""
        return self._source.dtype

    @property
    def files(self) -> list[str]:
        """The files in the order of their rows, without credentials."""
        return self._source.files

    def to_dask_array(self) -> da.Array:
        """The features as a lazy matrix, with NaN for null.

        Returns
        -------
        dask.array.Array
            Its chunks are the row groups that a fit reads, except that tiny ones are fused and those
            above 128 MiB are cut. Fitting it is the same job as fitting this dataset.
        """
        from daskkm.engine.one_pass import to_dask_array

        return to_dask_array(self._source)

    def __repr__(self) -> str:
        return repr(self._source)

    def _repr_html_(self) -> str:
        from daskkm.views import html, sheets

        return html.card(sheets.dataset_sheet(self._source))


def read_parquet(
    path: Paths,
    columns: str | Sequence[str] | None = None,
    *,
    filters: Filters = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Open Parquet data by its footers. The rows are read when they are needed.

    Parameters
    ----------
    path : path or list of paths
        A file, folder, glob or URL, or the folder of a Delta table. A list keeps its order; folders and
        globs sort naturally, part.2 before part.10.
    columns : list of str, "all" or None
        The features: names of number or vector columns, or "all" for every numeric one.
        They may be left out where the choice is obvious.
    filters : str, list of tuples, list of such lists, or None
        The rows to use, as `[("fare", ">", 0), ...]` (all hold), a list of such lists (any holds),
        or text such as `"fare > 0 and tip is not null"`.
    storage_options : dict or None
        Passed to fsspec, such as the credentials for an object store.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> trips = daskkm.read_parquet("trips/", ["distance_km", "fare"], filters="fare > 0")
    >>> daskkm.KMeans(6).fit(trips)
    """
    return Dataset(open_parquet(path, columns, filters=filters, storage_options=storage_options))


def read_csv(
    path: Paths,
    columns: str | Sequence[str] | None = None,
    *,
    filters: Filters = None,
    storage_options: Mapping[str, Any] | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    encoding: str = "utf-8",
    date_format: str | None = None,
    types: Mapping[str, Literal["number", "text"]] | None = None,
) -> Dataset:
    """Parse CSV or TSV files, once, into a copy on scratch disk that lasts as long as the dataset does.

    The dialect and the types are found in each file. The arguments from `separator` on overrule that.

    Parameters
    ----------
    path : path or list of paths
        A file, folder, glob or URL, as for `read_parquet`. Files may be compressed: .gz, .bz2, .zst, .lz4,
        .xz or .zip.
    columns : list of str, "all" or None
        The features: names of columns, or "all" for every numeric one. They may be left out where the
        choice is obvious.
    filters : str, list of tuples, list of such lists, or None
        The rows to use, as for `read_parquet`.
    storage_options : dict or None
        Passed to fsspec, such as the credentials for an object store.
    separator : str or None
        The character between cells.
    decimal : ".", "," or None
        The decimal mark. A comma is found only in files that are separated by semicolons.
    header : bool or None
        Whether the first row names the columns. Without one they are column0, column1 and so on.
    skip_rows : int or None
        The lines above the header.
    encoding : str
        Any that Python knows, such as "cp1252" or "utf-16".
    date_format : str or None
        For dates whose order is not clear, such as "%d/%m/%Y" or "%m/%d/%y %H:%M".
    types : dict or None
        "number" or "text" for some columns, such as `{"hour": "number"}` where hours are written 08.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> trips = daskkm.read_csv("trips-*.csv.gz", ["distance_km", "fare"], filters="fare > 0")
    >>> model = daskkm.KMeans(6).fit(trips)
    >>> model.write_labels(trips, "labels/", keep=["trip_id"])
    """
    from daskkm.io.csv.dialect import Options
    from daskkm.io.csv.source import open_csv

    options = Options(separator, decimal, header, skip_rows, encoding, date_format, dict(types or {}))
    return Dataset(open_csv(list_paths(path, storage_options), columns, filters, options))


def read_array(
    x: ArrayLike | da.Array | xarray.DataArray | zarr.Array | h5py.Dataset | str | os.PathLike[str],
    feature_axis: int | str = -1,
    nodata: float | None = None,
) -> Dataset:
    """Take each pixel of an image or a cube as a row. Nothing is read until it is needed.

    `labels_`, `predict` and `transform` then come in the shape of the other axes: lazily for Zarr and Dask,
    and with the coordinates of a DataArray.

    Parameters
    ----------
    x : array or path
        A NumPy, Dask, Zarr, HDF5 or xarray array in any chunks, or the path of a .npy file or Zarr array.
    feature_axis : int or str
        The axis of the bands, channels or times that describe a pixel. For a DataArray it may be a name.
    nodata : number, NaN or None
        A pixel with this value in any feature is left out of a fit and labelled −1, as a masked one is.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> scene = daskkm.read_array("scene.zarr", feature_axis=0, nodata=0)
    >>> daskkm.KMeans(8).fit(scene).labels_.to_zarr("land_cover.zarr")
    """
    array = open_stored_array(x) if isinstance(x, str | os.PathLike) else x
    return Dataset(open_grid(array, feature_axis, nodata))
