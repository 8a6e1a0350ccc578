"""Checks on real schedulers. They need root and .ci/install-clusters; run them with `make test-clusters`."""

import os
from contextlib import closing

import pytest

from .hosts import Network
from .jobs import Reference

collect_ignore_glob = [] if os.environ.get("DASKKM_TEST_CLUSTERS") else ["*"]


@pytest.fixture
def network(tmp_path):
    with closing(Network(tmp_path)) as network:
        yield network


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    return Reference(tmp_path_factory.mktemp("reference"))
