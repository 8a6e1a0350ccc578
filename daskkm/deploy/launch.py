"""Gives a job its cluster, and releases the cluster however the job ends."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client

    from daskkm.deploy.config import Say


def _say_on_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


@contextmanager
def cluster(path: str | PathLike[str], *, say: Say = _say_on_stderr) -> Iterator[Client]:
    """Start the cluster that a YAML file describes, for the length of a `with` block.

    The workers are released when the block ends, by an error, SIGINT or SIGTERM too.

    Parameters
    ----------
    path : path
        The config file, with the keys `type`, `options`, `timeout` and `min_workers`.
    say : callable
        Given the dashboard's link and the wait for workers, a line at a time. By default they go to
        standard error.

    Yields
    ------
    distributed.Client
        It is made current, so that every call in the block runs on the cluster.

    Examples
    --------
    >>> with daskkm.cluster("cluster_configs/slurm.yaml"):
    ...     model = daskkm.KMeans(6).fit("/shared/data/")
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
