"""Files that appear whole or not at all."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Fail before long work, not after it."""
    target = Path(path).expanduser()
    if "://" in str(path):
        raise ValueError("Models, checkpoints and reports are written to local files, not to URLs.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {target}: it is a folder. Give a file name.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: there is no folder {target.parent}.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {target}: no permission to write in {target.parent}.")


def check_replaceable(path: PathLike, kind: str, is_of_kind: Callable[[Path], bool]) -> None:
    """Also refuse a file that holds something else, which a slip would destroy."""
    check_writable(path)
    target = Path(path).expanduser()
    if target.is_file() and target.stat().st_size and not is_of_kind(target):
        raise FileExistsError(f"{path} exists and is not {kind}, so it is not replaced. Choose another name.")


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on disk."""
    check_writable(path)
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".{target.name}.{uuid4().hex[:8]}")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
