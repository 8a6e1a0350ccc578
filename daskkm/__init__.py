"""k-means for data of any size, on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from daskkm.version import __version__ as __version__

if TYPE_CHECKING:
    from daskkm.api.dataset import Dataset, read_array, read_csv, read_parquet
    from daskkm.api.drift import Drift
    from daskkm.api.estimator import KMeans, load
    from daskkm.api.hierarchical import HierarchicalKMeans
    from daskkm.api.select_k import Selection, select_k
    from daskkm.deploy.launch import cluster

__all__ = [
    "Dataset",
    "Drift",
    "HierarchicalKMeans",
    "KMeans",
    "Selection",
    "cluster",
    "load",
    "read_array",
    "read_csv",
    "read_parquet",
    "select_k",
]

# Imported on first use, so that workers never load scikit-learn and `daskkm --help` loads nothing.
_HOMES = {
    "Dataset": "api.dataset",
    "read_array": "api.dataset",
    "read_csv": "api.dataset",
    "read_parquet": "api.dataset",
    "cluster": "deploy.launch",
    "Drift": "api.drift",
    "KMeans": "api.estimator",
    "HierarchicalKMeans": "api.hierarchical",
    "load": "api.estimator",
    "Selection": "api.select_k",
    "select_k": "api.select_k",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'daskkm' has no attribute {name!r}")
    return getattr(
        import_module(f"daskkm.{_HOMES[name]}"),
        name,
    )


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
