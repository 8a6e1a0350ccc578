"""What surrounds the work of any command: its data, its cluster, and its messages."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import BadParameter

from daskkm.cli.options import names
from daskkm.io.files.urls import redact
from daskkm.model.settings import CHOICES, Settings
from daskkm.views.text import printable

if TYPE_CHECKING:
    from daskkm.io.source import Source
    from daskkm.views.progress import Watcher


def read(data: list[str], where: list[str] | None, columns: list[str] | None = None) -> "Source":
    from daskkm.io.parquet.where import parse_where
    from daskkm.io.paths import open_paths

    selection = None if not columns else "all" if columns == ["all"] else names(columns)
    conditions = list(filter(None, where or []))
    return open_paths(data, selection, filters=parse_where(*conditions) if conditions else None)


def fit_settings(n_clusters: int | None, init: str, **others: Any) -> Settings:
    if init not in CHOICES["init"]:
        from daskkm.model.refresh import earlier_model, refreshing

        if earlier := earlier_model(init, None):
            k = len(earlier.centers) if n_clusters is None else n_clusters
            return refreshing(earlier, n_clusters=k, **others)
    if n_clusters is None:
        raise BadParameter("give the number of clusters, or a model in --init.", param_hint="'-k'")
    return Settings(n_clusters, init, **others)


def check_apart(**outputs: str | Path | None) -> None:
    """Refuse outputs that would replace or block one another once the work is done."""
    paths = {name: Path(path).expanduser().resolve() for name, path in outputs.items() if path}
    for (inner, path), (outer, other) in permutations(paths.items(), 2):
        if path.is_relative_to(other):
            raise ValueError(
                f"--{inner} {outputs[inner]} is or lies within --{outer}. Give each its own place."
            )


@contextmanager
def job(
    workers: int | None = None, scheduler: str | None = None, cluster: Path | None = None, tol: float = 0
) -> Iterator["Watcher"]:
    import dask.threaded

    from daskkm.deploy.launch import connect
    from daskkm.views.progress import watching

    with (
        connect(workers=workers, scheduler=scheduler, cluster_file=cluster, say=say) as client,
        # Unless it is told, Dask imports distributed to look for a client.
        dask.config.set({} if client else {"scheduler": dask.threaded.get}),
        watching(True, lambda text: say(f"Warning: {text}"), tol=tol) as watcher,
    ):
        yield watcher


def say(text: str) -> None:
    print(printable(redact(text)), file=sys.stderr, flush=True)


def say_written(**paths: Any) -> None:
    for what, path in paths.items():
        if path:
            say(f"Wrote the {what} to {path}")
