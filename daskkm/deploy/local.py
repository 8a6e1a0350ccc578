"""Worker processes on this machine, through `distributed.LocalCluster`."""

import logging
import multiprocessing
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from distributed import LocalCluster, Nanny, Worker

from daskkm.deploy.config import SWITCH, ClusterConfig, check_keys, parameters_of
from daskkm.deploy.defaults import SCHEDULER_DASHBOARD

# A terminal sends Ctrl-C to the workers too. They must outlast it, until the driver closes them.
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
_SIGN = "DASKKM_UNGUARDED_SCRIPT"


@contextmanager
def start(config: ClusterConfig) -> Iterator[tuple[LocalCluster, int]]:
    check_keys(config.options, parameters_of(LocalCluster, Nanny, Worker), "options", processes=SWITCH)
    options = {
        "host": "127.0.0.1",
        "dashboard_address": SCHEDULER_DASHBOARD,
        "silence_logs": logging.CRITICAL,
        "death_timeout": config.wait.timeout,
        "preload": [_IGNORE_CTRL_C],
        **config.options,
        "security": config.options.get("security") or None,  # LocalCluster refuses False.
    }
    if options.get("processes") is False:  # Such workers get no signals, and would talk within the process.
        options = {"protocol": "tcp", **options, "preload": config.options.get("preload")}
    with _naming_a_missing_guard():
        cluster = LocalCluster(**options)
    with cluster:
        yield cluster, len(cluster.plan)


@contextmanager
def _naming_a_missing_guard() -> Iterator[None]:
    """A worker imports the user's script. If that brings it here, it tells the driver and leaves quietly."""
    if getattr(multiprocessing.current_process(), "_inheriting", False) and _SIGN in os.environ:
        Path(os.environ[_SIGN]).touch()
        os._exit(1)
    with TemporaryDirectory() as folder:
        os.environ[_SIGN] = str(sign := Path(folder) / "unguarded")
        try:
            yield
        except Exception:
            if not sign.exists():
                raise
            raise ValueError(
                "each local worker imports your script, and so would start a cluster of its own. "
                'Put the work under: if __name__ == "__main__":'
            ) from None
        finally:
            del os.environ[_SIGN]
