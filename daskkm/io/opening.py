"""The one way from any input to a source."""

from __future__ import annotations

import os
from collections.abc import Sequence
from numbers import Real
from typing import Any

from daskkm.io.arrays import ArraySource, numeric_array
from daskkm.io.columns.numbers import is_sparse
from daskkm.io.columns.schema import Feature
from daskkm.io.source import Request, Source

# Classes are told by name, since their libraries are not dependencies.
_FRAMES = {("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")}
_SERIES = {(library, "Series") for library in ("pandas", "polars", "dask")}
_ARROW_ARRAYS = {("pyarrow", "Array"), ("pyarrow", "ChunkedArray")}
_QUERIES = {("polars", "LazyFrame"), ("pyarrow", "Dataset"), ("pyarrow", "Scanner")}
_STORED_ARRAYS = {("zarr", "Array"), ("h5py", "Dataset"), ("netCDF4", "Variable"), ("xarray", "Variable")}


def open_source(
    X: Any,
    *,
    weight: Any = None,
    features: Sequence[str | Feature] | None = None,
    keep: Sequence[str] = (),
    flat: bool = False,
) -> Source:
    """The source of `X`: a Dataset, paths, a Dask collection, a frame, a series, a stream or an array.

    `weight` is a column's name, one number, or (except for Parquet) one number for each row.
    `features` are the columns to read and their encodings, for input that has named columns.
    `keep` names the columns that blocks carry along in `Block.kept`, or is "all".
    `flat` reads a 1-D NumPy array or a flat list as one feature. It might as well be one row, so
    scikit-learn's protocol has it refused otherwise.
    """
    request = Request(
        float(weight) if isinstance(weight, Real) else weight,
        None if features is None else list(features),
        () if keep is None or keeps_all(keep) else (keep,) if isinstance(keep, str) else tuple(keep),
    )
    source = _convert(X, request, flat)
    if keeps_all(keep):
        source = source.select(Request(keep=tuple(source.all_columns)))
    _ = source.n_features  # Parquet settles its columns on first use, and a refusal belongs here.
    return source


def keeps_all(keep: Any) -> bool:
    """A list that holds "all" names a column."""
    return isinstance(keep, str) and keep == "all"


def _convert(X: Any, request: Request, flat: bool = False) -> Source:
    # Each kind of input imports its own module, so that an array does not wait for Parquet or dask.array.
    if isinstance(X, Source):
        return X.select(request)
    if hasattr(type(X), "__daskkm_source__"):
        return _convert(X.__daskkm_source__, request)
    if _is_path(X) or (isinstance(X, list | tuple) and X and all(map(_is_path, X))):
        from daskkm.io.paths import open_paths

        return open_paths(X).select(request)
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(X).__mro__}
    if ("xarray", "DataArray") in kinds:
        return _convert(X.variable if X.chunks is None else X.data, request)
    if kinds & (_SERIES | _ARROW_ARRAYS):
        from daskkm.io.frames import as_frame

        return _convert(as_frame(X), request)
    if (("dask", "Array") in kinds or ("numpy", "memmap") in kinds) and X.ndim == 1:
        return _convert(X[:, None], request)
    if kinds & {("dask", "Array"), ("dask", "DataFrame")}:
        from daskkm.io.dask_collections import DaskArraySource, DaskFrameSource

        return (DaskArraySource if ("dask", "Array") in kinds else DaskFrameSource)(X, request)
    if kinds & _FRAMES:
        from daskkm.io.frames import FrameSource
        from daskkm.io.sparse_frames import SparseFrameSource, is_sparse_frame

        return (SparseFrameSource if is_sparse_frame(X, request) else FrameSource)(X, request)
    if is_sparse(X):
        from daskkm.io.sparse import SparseSource

        return SparseSource(X.reshape((-1, 1)) if flat and X.ndim == 1 else X, request)
    if kinds & _STORED_ARRAYS or (("numpy", "memmap") in kinds and X._mmap is not None):
        from daskkm.io.stored_arrays import StoredArraySource

        return StoredArraySource(X, request)
    if kinds & _QUERIES or hasattr(type(X), "__arrow_c_stream__"):
        from daskkm.io.streams import StreamSource

        return StreamSource(X, request)
    rows = numeric_array(X, "X")
    return ArraySource(rows[:, None] if flat and rows.ndim == 1 else rows, request)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)
