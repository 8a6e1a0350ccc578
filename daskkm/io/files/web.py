"""What a web server needs beyond fsspec: second tries, the true cause of a failure, and folders."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urljoin

from daskkm.io.files.urls import without_query

T = TypeVar("T")

_PAUSES = (0.1, 0.3, 1, 3)
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
_ERRORS = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError, 410: FileNotFoundError}


def request(call: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """Make a request, and again after a failure that may pass."""
    from aiohttp import ClientConnectionError, ClientPayloadError, ClientResponseError

    pauses = list(_PAUSES)
    while True:
        try:
            return call(*arguments, **options)
        except Exception as error:
            # fsspec reports whatever goes wrong in `info` as a missing file.
            cause = error.__cause__ or error if isinstance(error, FileNotFoundError) else error
            may_pass = isinstance(cause, ClientConnectionError | ClientPayloadError | TimeoutError)
            if isinstance(cause, ClientResponseError):
                may_pass = cause.status in _PASSING_STATUSES
                cause = _ERRORS.get(cause.status, OSError)(f"HTTP {cause.status} {cause.message}")
            if not (may_pass and pauses):
                raise cause from None
        time.sleep(pauses.pop(0))


def info(fs: Any, url: str) -> dict[str, Any]:
    found = request(fs.info, url)
    if found.get("mimetype") == "text/html" and found["url"].endswith("/") and url == without_query(url):
        return found | {"type": "directory"}
    if found["size"] is None:  # The answer is made as it is sent.
        return found | {"size": len(request(fs.cat_file, url))}
    return found


def entries(fs: Any, folder: str) -> dict[str, Any]:
    """What the index page of a folder links to, just below it. Only the types are known."""
    folder = folder.rstrip("/") + "/"
    links = (urljoin(folder, link) for link in request(fs.ls, folder, detail=False))
    names = (link.removeprefix(folder) for link in links if link.startswith(folder))
    return {
        folder + name.rstrip("/"): {"type": "directory" if name.endswith("/") else "file"}
        for name in names
        if name and not set(name.rstrip("/")) & set("/?#:")
    }


class Stream:
    """An open file whose reads are tried again."""

    def __init__(self, fs: Any, url: str, size: int) -> None:
        self._file = fs.open(url, size=size, cache_type="none")

    def read(self, n_bytes: int = -1) -> bytes:
        return request(self._file.read, n_bytes)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)
