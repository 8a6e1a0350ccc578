"""What differs between the file systems of Linux, macOS and Windows."""

import os
import sys
import time
from pathlib import Path

PathLike = str | os.PathLike[str]

_IGNORES_CASE = sys.platform in ("darwin", "win32")  # as most of their disks do
_LOCKS_OPEN_FILES = sys.platform == "win32"
_PAUSES = (0.01, 0.03, 0.1, 0.3, 0.6, 1.0)  # seconds


def resolved(path: PathLike) -> str:
    """Absolute, without links, and with forward slashes, as fsspec spells paths on every system."""
    return Path(os.path.realpath(path)).as_posix()


def is_within(path: str, folder: str) -> bool:
    """Whether one resolved path is the other, or lies below it."""
    if _IGNORES_CASE:
        path, folder = path.lower(), folder.lower()
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def move(old: PathLike, new: PathLike) -> None:
    """Rename a file or folder in one step, in place of any file of the new name.

    Windows refuses while a program has one of the files open. A virus scanner soon lets go.
    """
    if not _LOCKS_OPEN_FILES:
        return os.replace(old, new)
    for pause in _PAUSES:
        try:
            return os.replace(old, new)
        except PermissionError:
            time.sleep(pause)
    raise PermissionError(
        f"Cannot move {old} to {new}: a file is read-only, or open in a program. Close it, and try again."
    )
