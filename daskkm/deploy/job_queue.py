"""Workers as SLURM or PBS jobs, through dask-jobqueue. The scheduler runs in the driver."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import NamedTemporaryFile
from typing import Any

from dask_jobqueue import JobQueueCluster, PBSCluster, SLURMCluster
from dask_jobqueue.core import Job
from dask_jobqueue.pbs import PBSJob
from dask_jobqueue.slurm import SLURMJob
from distributed import Scheduler, Security, Status

from daskkm.deploy.config import ClusterConfig, check_keys, parameters_of
from daskkm.deploy.defaults import (
    KEY_FILE_PREFIX,
    SCHEDULER_DASHBOARD,
    WORKER_DASHBOARD,
    security_options,
    temporary_pem,
)

_CLASSES = {"slurm": (SLURMCluster, SLURMJob), "pbs": (PBSCluster, PBSJob)}


@contextmanager
def start(config: ClusterConfig) -> Iterator[tuple[JobQueueCluster, int]]:
    cluster_class, job_class = _CLASSES[config.type]
    check_keys(config.options, parameters_of(cluster_class, job_class, Job), "options")
    # The kernels release the GIL, so one process can use all of a job's cores.
    options = {"processes": 1, "scheduler_options": {}, "worker_extra_args": [], **config.options}
    check_keys(options["scheduler_options"], parameters_of(Scheduler), "options.scheduler_options")
    options["scheduler_options"] = {"dashboard_address": SCHEDULER_DASHBOARD, **options["scheduler_options"]}
    options["worker_extra_args"] = ["--dashboard-address", WORKER_DASHBOARD, *options["worker_extra_args"]]
    options["job_cls"] = _closable(job_class)
    n_workers = options.pop("n_workers", options["processes"])

    with ExitStack() as stack:
        if options.pop("security", True):
            key_file = stack.enter_context(_shared_key_file(options.get("shared_temp_directory", "~")))
            options["security"] = Security(**security_options(key_file))
        cluster = stack.enter_context(cluster_class(**options))
        cluster.sync(_submit_jobs, cluster, n_workers)
        yield cluster, len(cluster.plan)


@contextmanager
def _shared_key_file(folder: str) -> Iterator[str]:
    """A key that only its owner can read. dask-jobqueue's own would stay until garbage collection."""
    folder = os.path.expanduser(os.path.expandvars(folder))
    if not os.access(folder, os.W_OK):
        raise ValueError(f"'options.shared_temp_directory' must be a writable folder, not {folder!r}.")
    with NamedTemporaryFile("w", dir=folder, prefix=KEY_FILE_PREFIX, suffix=".pem") as file:
        file.write(temporary_pem())
        file.flush()
        yield file.name


def _closable(job_class: Any) -> type[Job]:
    """dask-jobqueue never marks a job as closed. After a refused job, that breaks the cluster's shutdown."""

    class ClosableJob(job_class):
        async def close(self) -> None:
            await super().close()
            self.status = Status.closed

    ClosableJob.__name__ = job_class.__name__  # It appears in dask-jobqueue's errors.
    return ClosableJob


async def _submit_jobs(cluster: JobQueueCluster, n_workers: int) -> None:
    """Scale and await in one step of the event loop; otherwise a refused job is only logged."""
    cluster.scale(n_workers)
    await cluster
