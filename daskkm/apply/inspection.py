"""Describes Parquet data, on threads or on the current client."""

from daskkm.engine.executors.choice import open_executor
from daskkm.io.files.listing import Paths
from daskkm.io.parquet import inspection


def inspect(path: Paths) -> inspection.Inspection:
    with open_executor() as executor:
        return inspection.inspect(path, map_each=executor.map_each)
