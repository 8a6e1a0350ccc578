"""Formats by the names of their files."""

import re

from daskkm.io.files.urls import without_query

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz", ".zip": "zip"}

_PACKED = f"({'|'.join(map(re.escape, COMPRESSIONS))})?$"


def has_parquet_suffix(path: str) -> bool:
    return without_query(path).lower().endswith((".parquet", ".parq", ".pq"))


def has_csv_suffix(path: str, named: bool = False) -> bool:
    """A .txt file in a folder is more likely a note, so it counts only if it was `named`."""
    suffixes = "csv|tsv|tab|psv" + "|txt" * named
    return re.search(rf"\.({suffixes}){_PACKED}", without_query(path).lower()) is not None


def is_array_path(path: str) -> bool:
    """A .npy or .npz file, or a Zarr store or something within one."""
    return not has_parquet_suffix(path) and bool(
        re.search(r"\.np[yz]$|\.zarr(/|$)", without_query(path).lower())
    )
