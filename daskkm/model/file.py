"""A model as one Parquet file: a row for each cluster, and the rest as JSON in the file's metadata."""

import hashlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskkm.io.columns.arrow import from_numpy, numbers
from daskkm.io.columns.sparse_vectors import rows_in, vector_column
from daskkm.io.files.atomic import PathLike, check_replaceable, local_path, replacing
from daskkm.io.parquet.footers import MODEL_KEY
from daskkm.model.baseline import Baseline
from daskkm.model.fitted import Model, Step
from daskkm.model.schema_format import schema_facts, schema_of, upgraded
from daskkm.model.settings import CHOICES, GIVEN_STARTS, LARGEST_FEATURE_WEIGHT, Settings
from daskkm.model.space import LARGEST_VALUE, Metric, Space
from daskkm.model.tree_format import tree_arrays, tree_columns, tree_of
from daskkm.sparse_rows import Rows, SparseRows, stored_values

FORMAT_VERSION = 2

_LONGEST_FACTS = 2**31 - 1  # Millions of terms exceed pyarrow's usual limit of 100 MB.
_DIGEST_KEY = b"daskkm.sha256"
_PLAIN_FIELDS = ("named", "converged", "n_passes", "n_missing", "n_outliers", "n_imputed", "seed", "settings")
_SPACE_ARRAYS = ("means", "deviations", "fence", "feature_weights", "medians")
_DAMAGE = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    pa.ArrowException,
)


def check_model_path(path: PathLike) -> None:
    check_replaceable(path, "a daskkm model", lambda file: has_key(file, MODEL_KEY))


def has_key(path: Path, key: bytes) -> bool:
    """Whether it is a Parquet file with this key in its metadata."""
    try:
        with pq.ParquetFile(path, thrift_string_size_limit=_LONGEST_FACTS) as file:
            return key in (file.schema_arrow.metadata or {})
    except (OSError, pa.ArrowException):
        return False


def save_model(model: Model, path: PathLike) -> None:
    check_model_path(path)
    features = None if model.space.sparse else list(model.feature_names)  # The schema gives them too.
    facts: dict[str, Any] = {"format_version": FORMAT_VERSION, "features": features, "spreads": model.spreads}
    facts["schema"] = schema_facts(model.schema)
    facts |= {name: getattr(model, name) for name in ("history", *_PLAIN_FIELDS)}
    facts |= {name: getattr(model.space, name) for name in _SPACE_ARRAYS}
    facts["baseline"] = model.baseline
    if model.names:
        facts["names"] = [model.names.get(cluster) for cluster in range(len(model.centers))]
    if model.terms is not None:
        facts["terms"] = model.terms
    if model.prices is not None:
        facts["prices"] = model.prices
    text = json.dumps(facts, default=np.ndarray.tolist).encode()
    arrays = [model.sizes, model.weights, model.inertias, model.centers]
    size, weight, inertia = map(from_numpy, arrays[:3])
    table = pa.Table.from_arrays(
        [
            from_numpy(np.arange(len(size), dtype=np.int32)),
            size,
            weight,
            inertia,
            vector_column(model.centers),
        ],
        names=["cluster", "size", "weight", "inertia", "center"],
        metadata={MODEL_KEY: text, _DIGEST_KEY: _digest(text, arrays + tree_arrays(model.tree))},
    )
    for name, column in (tree_columns(model.tree, len(size)) if model.tree else {}).items():
        table = table.append_column(name, column)
    if model.names:  # for joins in SQL; daskkm reads those that the checksum covers
        table = table.add_column(1, "name", pa.array(facts["names"], pa.string()))
    with replacing(path) as file:
        pq.write_table(table, file)


def load_model(path: PathLike, metric: Metric | None = None) -> Model:
    facts, (sizes, weights, inertias, centers) = _read(local_path(path))
    settings = facts["settings"]
    if (settings["metric"] == "callable") != (metric is not None):
        raise ValueError(
            f"{path} was fitted with a function as its metric, and a model file holds no code. "
            "Open it in Python with daskkm.load(path, metric=function)."
            if metric is None
            else f"{path} was fitted with the {settings['metric']} metric, so it takes no other."
        )
    arrays = [None if facts[name] is None else np.array(facts[name], float) for name in _SPACE_ARRAYS]
    schema, sparse = schema_of(facts["schema"]), isinstance(centers, SparseRows)
    return Model(
        schema,
        Space(schema.names, metric or settings["metric"], settings["missing"], *arrays, sparse=sparse),
        centers=centers,
        sizes=sizes,
        weights=weights,
        inertias=inertias,
        spreads=np.array(facts["spreads"], float),
        history=[Step(*step) for step in facts["history"]],
        names={cluster: name for cluster, name in enumerate(facts.get("names", ())) if name is not None},
        baseline=facts["baseline"],
        tree=facts["tree"],
        terms=facts.get("terms"),
        prices=np.array(facts["prices"], float) if "prices" in facts else None,
        **{name: facts[name] for name in _PLAIN_FIELDS},
    )


def _read(path: Path) -> tuple[dict[str, Any], list[np.ndarray]]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file at {path}.")
    with path.open("rb") as stream:
        try:
            file = pq.ParquetFile(stream, thrift_string_size_limit=_LONGEST_FACTS)
            metadata = file.schema_arrow.metadata or {}
            facts = json.loads(metadata[MODEL_KEY]) if MODEL_KEY in metadata else None
            if facts is not None and facts["format_version"] <= FORMAT_VERSION:
                table = file.read()
                columns = [table[name].combine_chunks() for name in ("size", "weight", "inertia", "center")]
                floats = [numbers(column, np.dtype(float)) for column in columns[:3]]
                arrays = [
                    floats[0].astype(np.int64),
                    *map(np.array, floats[1:]),
                    rows_in(columns[3], "center"),
                ]
                is_tree = "branching" in facts["settings"]
                facts["tree"] = tree_of(table, np.asarray(arrays[3])) if is_tree else None
                if metadata[_DIGEST_KEY] == _digest(metadata[MODEL_KEY], arrays + tree_arrays(facts["tree"])):
                    facts = upgraded(facts) if facts["format_version"] == 1 else facts
                    _check_sense(facts, *arrays)
                    n_numbers = int(schema_of(facts["schema"]).gappy.sum())
                    return facts | {"baseline": Baseline.from_facts(facts.get("baseline"), n_numbers)}, arrays
                raise ValueError("its checksum does not match")
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged, or is not a daskkm model: {error}") from None
    if facts is None:
        raise ValueError(f"{path} is a Parquet file, but not a daskkm model.")
    raise ValueError(
        f"{path} has format version {facts['format_version']}, and this daskkm reads up to {FORMAT_VERSION}. "
        "Upgrade daskkm to open it."
    )


def _check_sense(
    facts: dict[str, Any], sizes: np.ndarray, weights: np.ndarray, inertias: np.ndarray, centers: Rows
) -> None:
    """A checksum shows only that the file is as it was written, and kernels trust the shapes."""
    schema, settings, sparse = schema_of(facts["schema"]), facts["settings"], isinstance(centers, SparseRows)
    k, d = len(sizes), len(schema.names)
    stand_ins = {
        "init": "auto" if settings["init"] in GIVEN_STARTS else settings["init"],
        "metric": "euclidean" if settings["metric"] == "callable" else settings["metric"],
    }

    def holds(name: str, shape: tuple[int, ...], least: float, most: float = np.inf) -> bool:
        values = np.array(facts[name], float)
        return values.shape == shape and bool(((least <= values) & (values <= most)).all())

    sensible = {
        "features": d > 0 and (sparse or _are_texts(facts["features"])),
        "schema": schema.is_plain if sparse else schema.names == facts["features"],
        "terms": "terms" not in facts or (_are_texts(facts["terms"]) and len(facts["terms"]) == d),
        "settings": Settings(**settings | stand_ins).described().keys() == settings.keys()
        and stand_ins["init"] in CHOICES["init"],
        "centres": k > 0
        and centers.shape == (k, d)
        and (np.abs(stored_values(centers)) <= 2 * LARGEST_VALUE).all()
        and not (sparse and (settings["metric"] == "callable" or facts["fence"] or facts["medians"])),
        "totals": all((totals >= 0).all() for totals in (sizes, weights, inertias)),
        "spreads": holds("spreads", (0 if sparse else d,), 0),
        "scales": (facts["means"] is None and facts["deviations"] is None)
        or (
            holds("means", (d,), -2 * LARGEST_VALUE, 2 * LARGEST_VALUE)
            and holds("deviations", (d,), math.ulp(0))
        ),
        "fence": facts["fence"] is None or holds("fence", (2, d), -np.inf),
        "feature weights": facts["feature_weights"] is None
        or holds("feature_weights", (d,), 1 / LARGEST_FEATURE_WEIGHT, LARGEST_FEATURE_WEIGHT),
        "medians": facts["medians"] is None or holds("medians", (d,), -LARGEST_VALUE, LARGEST_VALUE),
        "names": "names" not in facts
        or (len(facts["names"]) == k and all(isinstance(name, str | None) for name in facts["names"])),
        "prices": "prices" not in facts or (not sparse and holds("prices", (k,), -1e300, 1e300)),
        "history": all(isinstance(value, int | float) for step in facts["history"] for value in Step(*step)),
        "counts": all(isinstance(facts[name], int) for name in _PLAIN_FIELDS if name != "settings"),
    }
    if nonsense := [name for name, is_sensible in sensible.items() if not is_sensible]:
        raise ValueError(f"it has impossible {' and '.join(nonsense)}")


def _are_texts(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def _digest(text: bytes, arrays: list[np.ndarray]) -> bytes:
    digest = hashlib.sha256(text)
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest().encode()
