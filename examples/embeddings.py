"""Group embeddings by direction, and read each group's most typical documents."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import daskkm

TOPICS = ["astronomy", "baking", "chess", "gardening", "sailing"]
N_DOCUMENTS, WIDTH = 10_000, 384

# A topic is a direction. A vector's length says nothing, which is what cosine is for.
rng = np.random.default_rng(0)
topic = rng.integers(len(TOPICS), size=N_DOCUMENTS)
directions = rng.normal(rng.normal(size=(len(TOPICS), WIDTH))[topic], 1.5)
vectors = (directions * rng.lognormal(size=(N_DOCUMENTS, 1))).astype(np.float32)
documents = pa.table(
    {
        "title": [f"Note {number} on {TOPICS[t]}" for number, t in enumerate(topic)],
        "embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), WIDTH),
    }
)

with TemporaryDirectory() as scratch:
    path = Path(scratch, "documents.parquet")
    pq.write_table(documents, path)

    # The only vector column is used, so no columns need be named.
    model = daskkm.KMeans(len(TOPICS), metric="cosine", random_state=0).fit(path)
    for row in model.exemplars(path, 2, keep=["title"]).to_pylist():
        print(f"cluster {row['cluster']}  cosine {1 - row['distance']:.2f}  {row['title']}")
