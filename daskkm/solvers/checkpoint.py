"""The checkpoint: a record of what the fit has finished, and of where its running loops stand.

A fit is a pure function of data, settings and seed. So to resume, it simply runs again, and takes from
the checkpoint whatever is already there.
"""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from daskkm.io.files.atomic import PathLike, check_writable, replacing
from daskkm.sparse_rows import SparseRows

FORMAT_VERSION = 1
SECONDS_BETWEEN_SAVES = 3.0

Record = TypeVar("Record", bound=tuple)  # a NamedTuple of arrays and numbers


class Checkpoint:
    def __init__(self, path: PathLike | None = None) -> None:
        self.path = None if path is None else Path(path).expanduser()
        self.identity: dict[str, Any] = {}  # what the checkpoint is valid for
        self._records: dict[str, tuple[Any, ...]] = {}
        self._scope = ""
        self._saved_at = time.monotonic()
        if path is not None:
            check_writable(path)
        self.resumed = self.path is not None and self.path.exists()
        if self.resumed:
            self._load()

    def require_same(self, **identity: Any) -> None:
        """Record what the fit depends on, or refuse to resume if it has changed."""
        for name, value in identity.items():
            if (was := self.identity.setdefault(name, value)) != value:
                if name == "files":
                    name = next(file for file in was | value if was.get(file) != value.get(file))
                    change = f"the input file {name} has been changed, added or removed"
                elif name == "data":
                    change = "the data has changed (its rows, their order, the filters or the weights)"
                else:
                    change = f"{name} was {was!r}, and is now {value!r}"
                raise ValueError(
                    f"Cannot resume from {self.path}: {change}. Delete the checkpoint to start afresh."
                )

    def recall(self, kind: type[Record]) -> Record | None:
        """What was last noted in the current stage."""
        values = self._records.get(self._scope)
        return None if values is None else kind(*values)

    def note(self, record: Record) -> Record:
        """Remember where the current stage stands. What its inner stages noted is then of no more use."""
        if self.path is not None:
            kept = {
                scope: values
                for scope, values in self._records.items()
                if not scope.startswith(self._scope + "/")
            }
            self._records = kept | {self._scope: record}
            if time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES:
                self.save()
        return record

    def enter(self, name: str) -> None:
        """From here on, all stages lie within this one."""
        self._scope += f"/{name}"

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        outer, self._scope = self._scope, f"{self._scope}/{name}"
        try:
            yield
        finally:
            self._scope = outer

    def once(self, name: str, kind: type[Record], compute: Callable[[], Record]) -> Record:
        """A stage's result: from the checkpoint, or else computed and noted."""
        with self.stage(name):
            if (record := self.recall(kind)) is not None:
                return record
            with self.stage("running"):
                record = compute()
            return self.note(record)

    def save(self) -> None:
        if self.path is None or not self._records:
            return
        lengths = {scope: len(values) for scope, values in self._records.items()}
        header: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "identity": self.identity,
            "records": lengths,
        }
        arrays = [_as_stored(value) for values in self._records.values() for value in values]
        header["sha256"] = _digest(header, arrays)
        with replacing(self.path) as file:
            np.savez(file, *arrays, daskkm_checkpoint=np.array(json.dumps(header)))
        self._saved_at = time.monotonic()

    def _load(self) -> None:
        assert self.path is not None
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(archive["daskkm_checkpoint"].item())
                version = header["format_version"]
                if version <= FORMAT_VERSION:
                    arrays = [archive[f"arr_{i}"] for i in range(sum(header["records"].values()))]
                    digest = header.pop("sha256", None)  # Release 0.1.0 wrote none.
                    if digest not in (None, _digest(header, arrays)):
                        raise ValueError
                    values = map(_as_noted, arrays)
                    self.identity = dict(header["identity"])
                    self._records = {
                        scope: tuple(islice(values, n)) for scope, n in header["records"].items()
                    }
                    return
        except PermissionError:
            raise
        except Exception:  # Damage can strike any of the layers of zip, NumPy and JSON.
            raise ValueError(
                f"{self.path} is damaged, or is not a daskkm checkpoint. It was left as it is: "
                "delete it, or choose another path."
            ) from None
        raise ValueError(f"{self.path} has format version {version}, which needs a newer daskkm.")


def _as_stored(value: Any) -> Any:
    return value.as_record() if isinstance(value, SparseRows) else value


def _as_noted(array: np.ndarray) -> Any:
    return SparseRows.from_record(array) if array.dtype.names else array if array.ndim else array.item()


def _digest(header: dict[str, Any], values: list[Any]) -> str:
    """Kernels trust the shapes of what is recalled, so an edited file must not pass."""
    digest = hashlib.sha256(json.dumps(header).encode())
    for array in map(np.asarray, values):
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
