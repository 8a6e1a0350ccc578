"""Remove near-duplicate embeddings cluster by cluster, draw a balanced sample, and build a faiss index."""

from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import daskkm

N_DOCUMENTS, N_COPIES, N_TOPICS, WIDTH = 10_000, 1000, 20, 64
TOO_SIMILAR = 0.99  # as a cosine


def unit_vectors(table: pa.Table) -> np.ndarray:
    vectors = table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


# A few topics have most of the documents, and some documents come again with a slight change.
rng = np.random.default_rng(0)
topics = rng.choice(N_TOPICS, N_DOCUMENTS, p=rng.dirichlet(np.ones(N_TOPICS)))
originals = rng.normal(rng.normal(size=(N_TOPICS, WIDTH))[topics], 0.6)
copies = rng.normal(originals[rng.choice(N_DOCUMENTS, N_COPIES)], 0.01)
values = np.vstack([originals, copies]).astype(np.float32).ravel()
documents = pa.table(
    {"id": range(N_DOCUMENTS + N_COPIES), "embedding": pa.FixedSizeListArray.from_arrays(values, WIDTH)}
)

with TemporaryDirectory() as scratch:
    raw, by_cluster, clean = (Path(scratch, name) for name in ("raw.parquet", "by_cluster", "clean"))
    pq.write_table(documents, raw)
    model = daskkm.KMeans(N_TOPICS, metric="cosine", random_state=0).fit(raw)

    # Near-duplicates nearly always share a cluster, so only one cluster is compared and held at a time.
    model.write_labels(raw, by_cluster, keep="all", partition_by_cluster=True)
    clean.mkdir()
    for folder in by_cluster.glob("cluster=*"):
        rows = pq.read_table(folder, columns=["id", "embedding"])
        vectors = unit_vectors(rows)
        repeats_an_earlier = np.tril(vectors @ vectors.T > TOO_SIMILAR, -1).any(axis=1)
        pq.write_table(rows.filter(~repeats_an_earlier), clean / f"{folder.name[8:]}.parquet")
    kept = pq.read_table(clean)
    print(f"Removed {len(documents) - len(kept):,} near-duplicates, and kept {len(kept):,} documents")

    sample = model.sample(clean, 10, keep=["id"])
    print(f"Clusters have {model.cluster_sizes_.min():,} to {model.cluster_sizes_.max():,} documents")
    print(f"The sample has {len(sample)}, and at most {np.bincount(sample['cluster']).max()} of each")

# The centres are an inverted index's coarse quantizer, so faiss has nothing left to train.
if find_spec("faiss"):
    import faiss

    quantizer = faiss.IndexFlatIP(WIDTH)
    quantizer.add(model.cluster_centers_.astype(np.float32))
    index = faiss.IndexIVFFlat(quantizer, WIDTH, N_TOPICS, faiss.METRIC_INNER_PRODUCT)
    index.add_with_ids(unit_vectors(kept), kept["id"].to_numpy())
    index.nprobe, query = 2, documents.slice(N_DOCUMENTS, 1)
    print(f"A copy's original is document {index.search(unit_vectors(query), 1)[1].item()}")
    print(f"The index looked in clusters {model.predict(query, n_nearest=2)[0]}")
