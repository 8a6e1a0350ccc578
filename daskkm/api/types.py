"""The types of public arguments and results. It names optional libraries, so it is for type checkers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeAlias

import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import scipy.sparse as sp
from numpy.typing import ArrayLike

from daskkm.api.dataset import Dataset
from daskkm.backends.numpy import Metric
from daskkm.io.files.atomic import PathLike
from daskkm.io.files.listing import Paths
from daskkm.solvers.events import Event

Frame: TypeAlias = dd.DataFrame | pd.DataFrame | pl.DataFrame | pa.Table
Series: TypeAlias = dd.Series | pd.Series | pl.Series | pa.Array | pa.ChunkedArray
Stream: TypeAlias = duckdb.DuckDBPyRelation | pl.LazyFrame | pa.RecordBatchReader | ds.Dataset | ds.Scanner
Sparse: TypeAlias = sp.sparray | sp.spmatrix
Data: TypeAlias = Dataset | Paths | Frame | Series | Stream | da.Array | ArrayLike | Sparse
Weights: TypeAlias = str | float | da.Array | dd.Series | ArrayLike | None
Labels: TypeAlias = np.ndarray | da.Array | dd.Series
Distances: TypeAlias = np.ndarray | da.Array | dd.DataFrame

StartFunction: TypeAlias = Callable[[np.ndarray, int, np.random.RandomState], ArrayLike]
Init: TypeAlias = (
    Literal["auto", "k-means++", "random", "diagonal"] | ArrayLike | Sparse | Frame | StartFunction | PathLike
)
Centers: TypeAlias = ArrayLike | Sparse | Frame
MetricChoice: TypeAlias = Literal["euclidean", "cosine"] | Metric
FeatureKind: TypeAlias = Literal["number", "log", "category", "hour", "weekday", "month"]
Features: TypeAlias = Mapping[str, FeatureKind | Sequence[FeatureKind] | None] | Sequence[str] | None
FeatureWeights: TypeAlias = Mapping[str, float] | None
Scale: TypeAlias = Literal["standard", "robust"] | None
Missing: TypeAlias = Literal["error", "drop", "impute"]
Outliers: TypeAlias = Literal["keep", "exclude"]
Callback: TypeAlias = Callable[[Event], object]
Progress: TypeAlias = bool | Literal["auto"]
RandomState: TypeAlias = int | np.random.RandomState | np.random.Generator | None
PlotKind: TypeAlias = Literal["clusters", "convergence", "sizes", "profiles"]
