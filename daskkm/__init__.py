"""k-means for data of any size, on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from daskkm.data.dataset import Dataset
    from daskkm.data.parquet import read_parquet
    from daskkm.engine.launch import cluster
    from daskkm.estimator import KMeans, load
    from daskkm.selection import Selection, select_k

__version__ = "0.1.0"
__all__ = ["Dataset", "KMeans", "Selection", "cluster", "load", "read_parquet", "select_k"]

# Imported on first use, so that workers never load scikit-learn and `daskkm --help` loads nothing.
_HOMES = {
    "Dataset": "data.dataset",
    "read_parquet": "data.parquet",
    "cluster": "engine.launch",
    "KMeans": "estimator",
    "load": "estimator",
    "Selection": "selection",
    "select_k": "selection",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'daskkm' has no attribute {name!r}")
    return getattr(import_module(f"daskkm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
