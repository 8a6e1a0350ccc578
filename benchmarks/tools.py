"""daskkm and its peers, each called as its own documentation says. Imports happen in the tool's process."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.harness import Job

Call = Callable[[], Any]
ITERATIONS = 50


# From Parquet to a model and the inertia of all rows.


def daskkm_fit(job: Job, seed: int, **options: Any) -> Call:
    import daskkm

    model = daskkm.KMeans(job.k, metric="cosine" if job.cosine else "euclidean", random_state=seed, **options)
    return lambda: model.fit(daskkm.read_parquet(job.path, job.columns)).cluster_centers_


def sklearn_fit(job: Job, seed: int, **options: Any) -> Call:
    from sklearn.cluster import KMeans

    return lambda: KMeans(job.k, random_state=seed, **options).fit(job.matrix()).cluster_centers_


def minibatch_fit(job: Job, seed: int) -> Call:
    from sklearn.cluster import MiniBatchKMeans

    return lambda: MiniBatchKMeans(job.k, random_state=seed).fit(job.matrix()).cluster_centers_


def bkmeans_fit(job: Job, seed: int) -> Call:
    from bkmeans import BKMeans

    return lambda: BKMeans(n_clusters=job.k, random_state=seed).fit(job.matrix()).cluster_centers_


def faiss_fit(job: Job, seed: int) -> Call:
    import faiss

    def call() -> Any:
        rows = job.matrix()
        model = faiss.Kmeans(rows.shape[1], job.k, seed=seed, spherical=job.cosine)
        model.train(rows)
        model.assign(rows)
        return model.centroids

    return call


def rabitq_fit(job: Job, seed: int) -> Call:
    from rabitqlib import RaBitQKMeans

    def call() -> Any:
        rows = job.matrix()
        model = RaBitQKMeans(rows.shape[1], job.k, seed=seed, spherical=job.cosine)
        model.train(rows)  # It labels all rows as it ends.
        return model.centroids

    return call


def superkmeans_fit(job: Job, seed: int) -> Call:
    from superkmeans import SuperKMeans

    def call() -> Any:
        rows = job.matrix()
        model = SuperKMeans(job.k, rows.shape[1], seed=seed, angular=job.cosine)
        centers = model.train(rows)
        model.assign_training_points(rows, centers)
        return centers

    return call


def dask_ml_fit(job: Job, seed: int) -> Call:
    import dask.dataframe as dd
    from dask_ml.cluster import KMeans

    def call() -> Any:
        rows = dd.read_parquet(job.path, split_row_groups=True).to_dask_array(lengths=True).persist()
        return KMeans(job.k, random_state=seed).fit(rows).cluster_centers_

    return call


def spark_fit(job: Job, seed: int) -> Call:
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    builder = SparkSession.builder.master("local[*]").config("spark.driver.memory", "12g")
    spark = (
        builder.config("spark.ui.enabled", False).config("spark.ui.showConsoleProgress", False).getOrCreate()
    )
    spark.sparkContext.setLogLevel("ERROR")

    def call() -> Any:
        frame = spark.read.parquet(str(job.path))
        frame = VectorAssembler(inputCols=frame.columns, outputCol="features").transform(frame)
        return np.array(KMeans(k=job.k, seed=seed).fit(frame.select("features")).clusterCenters())

    return call


# Exact iterations on rows in memory, from the same random rows.


def _rows_and_start(job: Job, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rows = job.matrix()
    return rows, rows[np.random.default_rng(seed).choice(len(rows), job.k, replace=False)]


def daskkm_exact(job: Job, seed: int) -> Call:
    from daskkm import KMeans

    rows, start = _rows_and_start(job, seed)
    return lambda: KMeans(job.k, init=start, max_iter=ITERATIONS, tol=0).fit(rows).cluster_centers_


def sklearn_exact(job: Job, seed: int, algorithm: str = "lloyd", intel: bool = False) -> Call:
    if intel:
        from sklearnex.cluster import KMeans
    else:
        from sklearn.cluster import KMeans

    rows, start = _rows_and_start(job, seed)
    model = KMeans(job.k, init=start, n_init=1, max_iter=ITERATIONS, tol=0, algorithm=algorithm)
    return lambda: model.fit(rows).cluster_centers_


def faiss_exact(job: Job, seed: int) -> Call:
    import faiss

    rows, start = _rows_and_start(job, seed)
    model = faiss.Kmeans(rows.shape[1], job.k, niter=ITERATIONS, max_points_per_centroid=len(rows))

    def call() -> Any:
        model.train(rows, init_centroids=start)
        return model.centroids

    return call
