"""Gives a job its cluster, and releases the cluster however the job ends."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client

Say = Callable[[str], None]


def _say_on_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


@contextmanager
def cluster(path: str | PathLike[str], *, say: Say = _say_on_stderr) -> Iterator[Client]:
    """Start the cluster that a YAML file describes, and yield its client, made current.

    The dashboard's link and the wait for workers are reported through `say`, a line at a time.
    The workers are released when the block ends, by an error, SIGINT or SIGTERM too.
    """
    from daskkm.deploy.config import read_config
    from daskkm.deploy.lifetime import new_cluster

    with new_cluster(read_config(Path(path)), say) as client:
        yield client


@contextmanager
def connect(
    *, workers: int | None, scheduler: str | None, cluster_file: Path | None, say: Say
) -> Iterator[Client | None]:
    """The cluster that a command's options ask for. With none, `distributed` is not even imported."""
    n_chosen = sum(option is not None for option in (workers, scheduler, cluster_file))
    if n_chosen > 1:
        raise ValueError("Give only one of --workers, --scheduler and --cluster.")
    if n_chosen == 0:
        yield None
        return

    from daskkm.deploy.config import local_config
    from daskkm.deploy.lifetime import existing_cluster, new_cluster

    if workers is not None:
        chosen = new_cluster(local_config(workers), say)
    elif scheduler is not None:
        chosen = existing_cluster(scheduler, say)
    elif cluster_file is not None:
        chosen = cluster(cluster_file, say=say)
    with chosen as client:
        yield client
