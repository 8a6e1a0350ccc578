"""From a raw table, with text, times and gaps, to segments. It writes into ./raw-table."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import daskkm

folder = Path("raw-table")
folder.mkdir(exist_ok=True)

# Three kinds of trip: to work, home from a night out, and to the airport.
rng = np.random.default_rng(0)
kind = rng.choice(3, 60_000, p=[0.5, 0.3, 0.2])
km = rng.lognormal(np.log([2, 6, 30])[kind], 0.25)
hours = 24 * rng.integers(90, size=len(kind)) + rng.normal(np.array([8.5, 24, 15])[kind], 1)
table = pa.table(
    {
        "trip_id": np.arange(len(kind)),
        "km": km,
        "fare": pa.array(3 + km * rng.normal(2, 0.1, len(kind)), mask=rng.random(len(kind)) < 0.02),
        "payment": np.array(["app", "cash", "card"])[np.where(rng.random(len(kind)) < 0.8, kind, 2)],
        "pickup": np.datetime64("2027-01-01") + (3600 * hours).astype("timedelta64[s]"),
    }
)
pq.write_table(table, trips := folder / "trips.parquet")

model = daskkm.KMeans(
    3,
    features={"km": "log", "fare": "log", "payment": "category", "pickup": "hour"},
    feature_weights={"pickup": 1.5},
    scale="standard",
    missing="impute",
    random_state=0,
).fit(trips)
for segment in model.summary().to_pylist():
    print("{share:.0%}: {km:.0f} km for {fare:.0f}, around {pickup}, paid by {payment}".format(**segment))

# The model holds its encodings, so new rows are raw too. It has never seen a voucher.
model.save(folder / "model.parquet")
late = {
    "km": [5.0],
    "fare": [None],
    "payment": ["voucher"],
    "pickup": np.array(["2027-06-05T00:20"], "M8[s]"),
}
print("A new trip is in segment", daskkm.load(folder / "model.parquet").predict(pa.table(late))[0])
model.write_labels(trips, folder / "labels", keep=["trip_id"], overwrite=True)
