"""Joins the steps that make a Dask chunk with the task that uses it.

Between separate tasks Dask starts on further chunks, so a worker would hold several at once.
"""

from collections import Counter
from typing import Any

import pyarrow as pa
from dask._task_spec import Alias, Task, convert_legacy_graph


def fused(graph: dict[Any, Any], keys: list[Any]) -> dict[Any, Any]:
    """The graph with each of these tasks made one with the chain of tasks that only it depends on."""
    graph = convert_legacy_graph(graph)
    n_dependents = Counter(key for task in graph.values() for key in task.dependencies)

    def is_private(key: Any) -> bool:
        task = graph.get(key)
        return n_dependents[key] == 1 and isinstance(task, Task | Alias) and not task.block_fusion

    for key in keys:
        chain = [graph[key]]
        while len(inputs := list(filter(is_private, chain[-1].dependencies))) == 1:
            chain.append(graph.pop(inputs[0]))
        if len(chain) > 1:
            graph[key] = Task(key, _after_freeing, Task.fuse(*chain))
    return graph


def _after_freeing(result: Any) -> Any:
    """Arrow's allocator keeps what a partition took, and Dask counts that against the worker."""
    pa.default_memory_pool().release_unused()
    return result
