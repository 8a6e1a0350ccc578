"""A model as one Parquet file: a row for each cluster, and the rest as JSON in the file's metadata."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskkm.io.columns.arrow import from_numpy, numbers
from daskkm.io.files.atomic import PathLike, check_replaceable, replacing
from daskkm.io.parquet.catalog import MODEL_KEY
from daskkm.model.fitted import Model, Step
from daskkm.model.space import Metric, Space

FORMAT_VERSION = 1

_DIGEST_KEY = b"daskkm.sha256"
_PLAIN_FIELDS = ("named", "converged", "n_passes", "n_missing", "n_outliers", "seed", "settings")
_SPACE_ARRAYS = ("means", "deviations", "fence")


def check_model_path(path: PathLike) -> None:
    check_replaceable(path, "a daskkm model", _is_model)


def _is_model(path: Path) -> bool:
    try:
        return MODEL_KEY in (pq.read_schema(path).metadata or {})
    except (OSError, pa.ArrowException):
        return False


def save_model(model: Model, path: PathLike) -> None:
    check_model_path(path)
    facts = {"format_version": FORMAT_VERSION, "features": model.feature_names, "spreads": model.spreads}
    facts |= {name: getattr(model, name) for name in ("history", *_PLAIN_FIELDS)}
    facts |= {name: getattr(model.space, name) for name in _SPACE_ARRAYS}
    text = json.dumps(facts, default=np.ndarray.tolist).encode()
    arrays = [model.sizes, model.weights, model.inertias, model.centers.ravel()]
    size, weight, inertia, center = map(from_numpy, arrays)
    table = pa.Table.from_arrays(
        [
            from_numpy(np.arange(len(size), dtype=np.int32)),
            size,
            weight,
            inertia,
            pa.FixedSizeListArray.from_arrays(center, len(model.feature_names)),
        ],
        names=["cluster", "size", "weight", "inertia", "center"],
        metadata={MODEL_KEY: text, _DIGEST_KEY: _digest(text, arrays)},
    )
    with replacing(path) as file:
        pq.write_table(table, file)


def load_model(path: PathLike, metric: Metric | None = None) -> Model:
    facts, (sizes, weights, inertias, centers) = _read(Path(path).expanduser())
    settings = facts["settings"]
    if (settings["metric"] == "callable") != (metric is not None):
        raise ValueError(
            f"{path} was fitted with a function as its metric, and a model file holds no code. "
            "Open it in Python with daskkm.load(path, metric=function)."
            if metric is None
            else f"{path} was fitted with the {settings['metric']} metric, so it takes no other."
        )
    arrays = [None if facts[name] is None else np.array(facts[name]) for name in _SPACE_ARRAYS]
    return Model(
        Space(facts["features"], metric or settings["metric"], settings["missing"], *arrays),
        centers=centers.reshape(len(sizes), -1),
        sizes=sizes,
        weights=weights,
        inertias=inertias,
        spreads=np.array(facts["spreads"]),
        history=[Step(*step) for step in facts["history"]],
        **{name: facts[name] for name in _PLAIN_FIELDS},
    )


def _read(path: Path) -> tuple[dict[str, Any], list[np.ndarray]]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file at {path}.")
    with path.open("rb") as stream:
        try:
            file = pq.ParquetFile(stream)
            metadata = file.schema_arrow.metadata or {}
            facts = json.loads(metadata[MODEL_KEY]) if MODEL_KEY in metadata else None
            if facts is not None and facts["format_version"] <= FORMAT_VERSION:
                table = file.read()
                columns = [table[name].combine_chunks() for name in ("size", "weight", "inertia", "center")]
                floats = [numbers(column, np.dtype(float)) for column in (*columns[:3], columns[3].flatten())]
                arrays = [floats[0].astype(np.int64), *map(np.array, floats[1:])]
                if metadata[_DIGEST_KEY] == _digest(metadata[MODEL_KEY], arrays):
                    return facts, arrays
                raise ValueError("its checksum does not match")
        except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
            raise ValueError(f"{path} is damaged, or is not a daskkm model: {error}") from None
    if facts is None:
        raise ValueError(f"{path} is a Parquet file, but not a daskkm model.")
    raise ValueError(
        f"{path} has format version {facts['format_version']}, and this daskkm reads up to {FORMAT_VERSION}. "
        "Upgrade daskkm to open it."
    )


def _digest(text: bytes, arrays: list[np.ndarray]) -> bytes:
    return hashlib.sha256(b"".join([text, *(array.tobytes() for array in arrays)])).hexdigest().encode()
