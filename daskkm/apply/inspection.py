"""Describes the columns of files, on threads or on the current client."""

from daskkm.engine.executors.choice import open_executor
from daskkm.io.files.listing import Paths
from daskkm.io.parquet import inspection
from daskkm.io.paths import as_parquet


def inspect(path: Paths) -> inspection.Inspection:
    with open_executor() as executor:
        return inspection.inspect(as_parquet(path), map_each=executor.map_each)
