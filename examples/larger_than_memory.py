"""Cluster Parquet files that are larger than the memory that the fit may use.

Usage: python larger_than_memory.py [FILES]. Each file takes 32 MB in a temporary folder.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import daskkm

N_FILES = int(sys.argv[1]) if len(sys.argv) > 1 else 30
ROWS_PER_FILE, N_FEATURES, K = 500_000, 16, 8
MEMORY_LIMIT = "150MB"

rng = np.random.default_rng(0)
centers = rng.normal(0, 3, (N_FEATURES, K)).astype(np.float32)

with TemporaryDirectory() as scratch:
    readings = Path(scratch, "readings")
    readings.mkdir()
    for part in range(N_FILES):
        noise = rng.standard_normal((N_FEATURES, ROWS_PER_FILE), np.float32)
        columns = centers[:, rng.integers(K, size=ROWS_PER_FILE)] + noise
        table = pa.table({f"sensor_{i}": column for i, column in enumerate(columns)})
        pq.write_table(table, readings / f"part.{part}.parquet", row_group_size=2**16, use_dictionary=False)
    megabytes = sum(file.stat().st_size for file in readings.iterdir()) / 1e6

    model = daskkm.KMeans(K, memory_limit=MEMORY_LIMIT, random_state=0).fit(readings)
    print(f"Fitted {megabytes:,.0f} MB within {MEMORY_LIMIT}, in {model.n_passes_} passes over the data.")
    print("Sizes:", *model.cluster_sizes_)

    # Labels are written a block at a time too. `model.labels_` is a lazy Dask array.
    n_labels = model.write_labels(readings, Path(scratch, "labels"))
    print(f"Wrote {n_labels:,} labels.")
