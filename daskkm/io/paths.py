"""From paths to a source, in whichever format lies there."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from daskkm.io.files.formats import has_csv_suffix, is_array_path
from daskkm.io.files.listing import Listed, Listing, Paths, list_paths
from daskkm.io.files.urls import without_query
from daskkm.io.parquet.filters import Filter
from daskkm.io.parquet.footers import read_footer
from daskkm.io.parquet.source import open_parquet
from daskkm.io.source import Request, Source
from daskkm.io.sparse import SparseSource, load_npz
from daskkm.io.stored_arrays import StoredArraySource, open_stored_array


def open_paths(path: Paths, columns: str | Sequence[str] | None = None, *, filters: Any = None) -> Source:
    """See `daskkm.read_parquet` for the arguments."""
    if stored := _array_path(path):
        if columns or filters:
            raise ValueError("An array has no named columns to choose or to filter on.")
        if without_query(stored).lower().endswith(".npz"):
            return SparseSource(load_npz(stored), Request())
        return StoredArraySource(open_stored_array(stored), Request())
    listings = list_paths(path, None)
    if _hold_csv(listings):
        from daskkm.io.csv.source import open_csv

        return open_csv(listings, columns, filters)
    return open_parquet(Listed(listings), columns, filters=filters)


def as_parquet(path: Paths) -> Listed:
    """The files themselves, or the copies of CSV files."""
    if _array_path(path):
        raise ValueError("An array has no columns to describe. It can be clustered as it is.")
    listings = list_paths(path, None)
    if _hold_csv(listings):
        from daskkm.io.csv.source import parse_listings

        return parse_listings(listings)
    return Listed(listings)


def _array_path(path: Paths) -> str | None:
    named = [os.fspath(one) for one in ([path] if isinstance(path, str | os.PathLike) else path)]
    if not any(map(is_array_path, named)):
        return None
    if len(named) > 1:
        raise ValueError(
            "Name one .npy or .npz file or Zarr array. To use several, join them as a Dask array."
        )
    return named[0]


def _hold_csv(listings: Sequence[Listing]) -> bool:
    """Where there is Parquet data too, a CSV file is taken for a note beside it."""
    files = [(file, file.path == listing.storage.path) for listing in listings for file in listing.files]
    others = [file for file, named in files if not has_csv_suffix(file.path, named)]
    footers = (read_footer(file, {}, Filter(), {}, required=False) for file in others)
    has_csv = len(others) < len(files) and not listings[0].is_delta
    return has_csv and not any(footer and not footer.is_model for footer in footers)
