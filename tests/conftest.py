import os
import signal
from pathlib import Path

import dask
import pytest

# A shell's background jobs ignore Ctrl-C, and so would the processes that tests start and interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The idle threads of scikit-learn and NumPy would spin, on the core that the other test process needs.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

# The shared workers idle for most of the run, and would spend it on measuring themselves.
IDLE_QUIETLY = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
}


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs POSIX signals, links or file modes")


def pytest_configure(config):
    config.addinivalue_line("markers", "posix: skipped on Windows")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets. Checks on them are opt-in."""
    if "DASKKM_TEST_DATA" not in os.environ:
        pytest.skip("set DASKKM_TEST_DATA to the folder of public data sets")
    return Path(os.environ["DASKKM_TEST_DATA"])


@pytest.fixture(scope="session")
def two_workers():
    from distributed import LocalCluster

    with dask.config.set(IDLE_QUIETLY):
        cluster = LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
    with cluster:
        yield cluster


@pytest.fixture
def client(two_workers):
    """The current client, on two worker processes that all tests share."""
    from distributed import Client

    with Client(two_workers) as client:
        yield client
