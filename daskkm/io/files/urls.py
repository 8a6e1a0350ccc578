"""URLs without their secrets."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

LOGIN = re.compile(r"(?<=://)([^/:@\s]+):(?!\d+/)([^@\s]*(?:@[^/@\s]*)*)@")

_WEB_URL = re.compile(r"https?://", re.IGNORECASE)
_WEB_LOGIN = re.compile(r"(https?://)[^/\s]*@", re.IGNORECASE)
_WEB_QUERY = re.compile(r"(https?://[^?\s]*)\?\S*?(?=['\"]?[,:)]?(?:\s|$))", re.IGNORECASE)
# Elsewhere a question mark is a wildcard, unless a signature follows it.
_SIGNED_QUERY = re.compile(r"(://[^?\s]*)\?\S*(?:sig|signature|token|secret|password)=\S*", re.IGNORECASE)
_SECRET_OPTION = re.compile("key|secret|token|pass|credential|auth|connection|cookie", re.IGNORECASE)


def is_web(path: str) -> bool:
    return _WEB_URL.match(path) is not None


def without_query(path: str) -> str:
    return path.partition("?")[0] if is_web(path) else path


def redact(text: str) -> str:
    """The text without the logins and queries of the URLs in it."""
    text = _SIGNED_QUERY.sub(r"\1", _WEB_QUERY.sub(r"\1", text))
    return LOGIN.sub("", _WEB_LOGIN.sub(r"\1", text))


def secrets_in(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from secrets_in(value)
        elif isinstance(value, str) and value and _SECRET_OPTION.search(name):
            yield value
