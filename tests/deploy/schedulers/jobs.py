"""The jobs that the checks run, and the results to expect."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CONFIGS = Path(__file__).parents[3] / "cluster_configs"

# Holds a cluster until a signal comes.
IDLE_DRIVER = """
import sys, time, daskkm
with daskkm.cluster(sys.argv[1]) as client:
    print("answer:", client.submit(sum, [40, 2]).result(), "from", client.scheduler.address, flush=True)
    time.sleep(120)
"""


def assert_plain_lines(log):
    """No terminal codes, and none of Dask's logs, Python's warnings or tracebacks."""
    assert not re.search(r"\x1b| - distributed|\wWarning|Traceback", log), log


def assert_fails_with(result, *phrases):
    assert result.returncode != 0
    assert all(phrase in result.stderr for phrase in phrases), result.stderr
    assert_plain_lines(result.stderr)


def edited(name, folder, **values):
    """A copy of a shipped file with new values on the lines that it marks for editing."""
    text = (CONFIGS / name).read_text()
    for key, value in values.items():
        text, n_lines = re.subn(rf"(\b{key}: ).*# EDIT.*", rf"\g<1>{value}", text)
        assert n_lines == 1, key
    path = folder / name
    path.write_text(text)
    return path


class Reference:
    """Data, and its fit with no cluster. Without blobs in the data, a fit takes many iterations."""

    def __init__(self, folder):
        self.data = folder / "data"
        self.data.mkdir()
        random = np.random.default_rng(0)
        for part in range(4):
            columns = {name: random.normal(size=50_000) for name in "abc"}
            pq.write_table(pa.table(columns), self.data / f"part.{part}.parquet")
        self.arguments = [self.data, "-k", "6", "--seed", "0", "--tol", "0", "--json"]
        self.arguments += ["-o", "model.parquet", "--labels", "labels"]
        command = [sys.executable, "-m", "daskkm", "fit", *self.arguments]
        self.result = json.loads(subprocess.check_output(command, cwd=folder))
        self.labels = pq.read_table(folder / "labels")

    def assert_same_bits(self, printed, folder):
        result = json.loads(printed)
        for key in ("centers", "sizes", "inertia", "n_iter"):
            assert result[key] == self.result[key]
        assert pq.read_table(folder / "labels").equals(self.labels)
