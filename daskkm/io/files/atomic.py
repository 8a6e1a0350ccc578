"""Files that appear whole or not at all, and are no more open to others than those that they replace."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from daskkm.io.files.local import PathLike, move


def local_path(path: PathLike) -> Path:
    if "://" in str(path):
        raise ValueError("Models, checkpoints and reports are local files, not URLs.")
    return Path(path).expanduser()


def check_writable(path: PathLike) -> None:
    """Fail before long work, not after it."""
    target = local_path(path)
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {target}: it is a folder. Give a file name.")
    if target.exists() and not target.is_file():
        raise FileExistsError(
            f"Cannot write {target}: it is a pipe, a device or a socket, not a regular file. "
            "Choose another name."
        )
    folder = Path(os.path.realpath(target)).parent if target.is_symlink() else target.parent
    if not folder.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: there is no folder {folder}.")
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"Cannot write {target}: no permission to write in {folder}.")


def check_replaceable(path: PathLike, kind: str, is_of_kind: Callable[[Path], bool]) -> None:
    """Also refuse a file that holds something else, which a slip would destroy."""
    check_writable(path)
    target = local_path(path)
    if target.is_file() and target.stat().st_size and not is_of_kind(target):
        raise FileExistsError(f"{path} exists and is not {kind}, so it is not replaced. Choose another name.")


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on disk."""
    check_writable(path)
    target = Path(os.path.realpath(local_path(path)))
    draft = target.with_name(f".{target.name[:50]}.{uuid4().hex[:8]}")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if target.exists() else 0o666)) as file:
            yield file
            file.flush()
            if target.exists():
                check_writable(target)
                copy_access(target, draft)
            os.fsync(file.fileno())
        move(draft, target)
    except OSError as error:
        if error.errno and not error.filename:  # As when the disk is full.
            error.filename = str(target)
        raise
    finally:
        draft.unlink(missing_ok=True)


def copy_access(old: Path, new: Path) -> None:
    """Give a file or folder the owner, group, mode and access list of the one that it replaces."""
    if not hasattr(os, "chown"):  # On Windows, a new file takes its access list from its folder.
        return
    was = old.stat()
    with suppress(OSError):  # Some file systems have no owners or modes, and only root may give files away.
        os.chown(new, -1, was.st_gid)
        os.chown(new, was.st_uid, -1)
    with suppress(PermissionError):
        shutil.copystat(old, new)
        os.utime(new)
        if new.stat().st_gid != was.st_gid:  # The old group's rights are not for another.
            new.chmod(stat.S_IMODE(was.st_mode) & ~stat.S_IRWXG)
