"""A cluster's life around a job: start, announce, wait for workers, release."""

import logging
import socket
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module

import dask
from dask.utils import parse_timedelta
from distributed import Client
from distributed.client import AllExit
from distributed.comm import get_address_host

from daskkm.deploy.config import ClusterConfig, Say, Wait, wait_from_environment
from daskkm.deploy.scheduler import connect_client
from daskkm.deploy.signals import exit_on_sigterm, signals_postponed

# Each module's `start(config)` yields a Dask cluster and the number of workers that it asked for.
# They are imported on use, because their libraries are optional.
_LAUNCHERS = {"local": "local", "slurm": "job_queue", "pbs": "job_queue", "ssh": "ssh"}


@contextmanager
def new_cluster(config: ClusterConfig, say: Say) -> Iterator[Client]:
    resources = ExitStack()
    with exit_on_sigterm(), _dask_logs_muted():
        try:
            with signals_postponed(), _errors_naming(config.source), warnings.catch_warnings():
                warnings.filterwarnings("ignore", r"Port \d+ is already in use")  # The link tells.
                launcher = import_module(f"{__package__}.{_LAUNCHERS[config.type]}")
                cluster, n_asked = resources.enter_context(launcher.start(config))
                client = resources.enter_context(Client(cluster))
                if (n_needed := config.wait.min_workers or n_asked) > n_asked:
                    raise ValueError(f"'min_workers' is {n_needed}, but the cluster has only {n_asked}.")
            say(_dashboard_line(client))
            advice = (
                f"See the queue and the workers' logs, or set 'timeout' or 'min_workers' in {config.source}."
            )
            _wait_for_workers(client, Wait(n_needed, config.wait.timeout), advice, say)
            yield client
        finally:
            with signals_postponed():
                resources.close()


@contextmanager
def existing_cluster(address_or_file: str, say: Say) -> Iterator[Client]:
    """Only the connection is closed afterwards: the workers belong to whoever started them."""
    wait = wait_from_environment()
    with _dask_logs_muted(), connect_client(address_or_file, say) as client:
        say(_dashboard_line(client))
        _wait_for_workers(client, wait, "Start workers, or set DASKKM_TIMEOUT to wait longer.", say)
        yield client


def _dashboard_line(client: Client) -> str:
    """Dask's own link names the scheduler's host even when the dashboard is on its loopback."""
    interface, port, host = client.run_on_scheduler(
        lambda dask_scheduler: (
            dask_scheduler.http_server.address,
            dask_scheduler.http_server.port,
            socket.gethostname(),
        )
    )
    if interface != "127.0.0.1" or get_address_host(client.scheduler.address) == interface:
        return f"Dashboard: {client.dashboard_link}"
    return (
        f"Dashboard: http://127.0.0.1:{port}/status (from elsewhere: ssh -L {port}:127.0.0.1:{port} {host})"
    )


def _wait_for_workers(client: Client, wait: Wait, advice: str, say: Say) -> None:
    n_needed, seconds = wait.min_workers or 1, parse_timedelta(wait.timeout)
    deadline = time.monotonic() + seconds
    n_reported = None
    while len(threads := client.nthreads()) < n_needed:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{len(threads)} of {n_needed} workers started within {seconds:g} s. {advice}")
        if len(threads) != n_reported:
            n_reported = len(threads)
            say(f"Waiting up to {deadline - time.monotonic():.0f} s for workers: {n_reported} of {n_needed}")
        time.sleep(0.2)
    say(f"Workers: {len(threads)}, threads: {sum(threads.values())}")


@contextmanager
def _errors_naming(source: str) -> Iterator[None]:
    """Dask's classes raise every type of error at a bad option or an unwilling queue."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ValueError(
            f"{source} needs the package {error.name}. In a clone of daskkm, run: pip install '.[cluster]'"
        ) from None
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    except Exception as error:
        raise OSError(f"{source}: the cluster did not start: {' '.join(str(error).split())}") from error


@contextmanager
def _dask_logs_muted() -> Iterator[None]:
    """Dask logs every connection, and a traceback for each error that it also raises."""
    noisy = ["distributed", "distributed.client", "distributed.gc", "tornado.application"]
    user_wants_logs = "logging" in dask.config.config
    logging.getLogger("asyncio").addFilter(_is_not_abandoned_wait)  # It stays: the report can come at exit.
    with ExitStack() as stack:
        for logger in map(logging.getLogger, [] if user_wants_logs else noisy):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def _is_not_abandoned_wait(record: logging.LogRecord) -> bool:
    """Ctrl-C in `Client.gather` abandons a wait for each future, which asyncio reports when it is freed."""
    return not (record.exc_info and record.exc_info[0] is AllExit)
