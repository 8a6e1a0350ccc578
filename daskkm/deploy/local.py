"""Worker processes on this machine, through `distributed.LocalCluster`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from distributed import LocalCluster, Nanny, Worker

from daskkm.deploy.config import ClusterConfig, check_keys, parameters_of
from daskkm.deploy.defaults import SCHEDULER_DASHBOARD

# A terminal sends Ctrl-C to the workers too. They must outlast it, until the driver closes them.
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextmanager
def start(config: ClusterConfig) -> Iterator[tuple[LocalCluster, int]]:
    check_keys(config.options, parameters_of(LocalCluster, Nanny, Worker), "options")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": SCHEDULER_DASHBOARD,
        "silence_logs": logging.CRITICAL,
        "death_timeout": config.wait.timeout,
        "preload": [_IGNORE_CTRL_C],
        **config.options,
        "security": config.options.get("security") or None,  # LocalCluster refuses False.
    }
    with LocalCluster(**options) as cluster:
        yield cluster, len(cluster.plan)
