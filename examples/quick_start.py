"""From Parquet to a model, a summary, labels and a report. It writes into ./quick-start."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import daskkm

folder = Path("quick-start")
folder.mkdir(exist_ok=True)

# Four kinds of customer.
rng = np.random.default_rng(0)
kinds = np.array([[24, 28_000, 14], [35, 85_000, 9], [52, 48_000, 3], [68, 30_000, 10]])
age, income, visits = rng.normal(kinds[rng.integers(4, size=100_000)], [3, 5_000, 1]).T
table = pa.table({"customer_id": np.arange(len(age)), "age": age, "income": income, "visits": visits})
pq.write_table(table, folder / "customers.parquet")

customers = daskkm.read_parquet(folder / "customers.parquet", columns=["age", "income", "visits"])

# Income is in far larger units than the rest, so cluster z-scores.
selection = daskkm.select_k(customers, range(2, 9), scale="standard", random_state=0)
print(selection, end="\n\n")

model = selection.model
for cluster in model.summary().to_pylist():
    print(f"Cluster {cluster['cluster']}: {cluster['share']:.0%} of customers; {cluster['traits']}")
print("Most typical:", model.exemplars(customers, 1, keep=["customer_id"])["customer_id"].to_pylist())

model.save(folder / "model.parquet")
model.write_labels(customers, folder / "labels", keep=["customer_id"], overwrite=True)
model.report(folder / "report.html")
print(f"Open {folder / 'report.html'}")
