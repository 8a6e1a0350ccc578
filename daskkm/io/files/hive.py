"""Folders such as `year=2024` as columns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from daskkm.io.files.listing import Listing

Keys = dict[str, Any]  # None stands for null

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # Not "01", which a number would not give back.
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


def hive_keys(listings: Sequence[Listing]) -> tuple[dict[str, pa.DataType], list[Keys]]:
    """The types of the `key=value` folders below the paths' common root, and each file's values."""
    levels = zip(*(listing.steps(listing.root) for listing in listings), strict=False)
    depth = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
    texts = [_texts(listing.steps(file.path)[depth:-1]) for listing in listings for file in listing.files]
    names = dict.fromkeys(name for found in texts for name in found)
    present = [{name: text for name, text in found.items() if text != _NULL_KEY} for found in texts]
    whole = {name for name in names if all(_INTEGER.fullmatch(found.get(name, "0")) for found in present)}
    values: list[Keys] = [
        {name: int(text) if name in whole else text for name, text in found.items()} for found in present
    ]
    return {name: pa.int64() if name in whole else pa.string() for name in names}, values


def _texts(folders: Sequence[str]) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(key): unquote(value) for key, equals, value in pairs if equals}
