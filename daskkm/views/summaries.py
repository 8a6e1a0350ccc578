"""A summary of some rows, as an Arrow table, as sheets and as JSON. Its last row is all clusters together."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from daskkm.apply.column_tallies import Categories, Numbers
from daskkm.io.columns.arrow import from_numpy
from daskkm.views.decoding import Decoded, measure_texts, shares_text
from daskkm.views.overview import Overview
from daskkm.views.sheets import ALL, Column, Sheet, center_columns, cluster_columns, counts, trait_columns
from daskkm.views.tables import cluster_arrays, feature_arrays, renamed, term_arrays
from daskkm.views.text import counted, label, numbers, percent

_QUARTILES = ("q1", "median", "q3")
_MOST_LISTED = 10  # of a category's values
_LISTED = pa.list_(pa.struct({"value": pa.string(), "count": pa.int64()}))


def overview_table(overview: Overview) -> pa.Table:
    model, k = overview.model, len(overview.model.centers)
    before = cluster_arrays(model, np.append(np.arange(k), ALL)) | {
        "size": from_numpy(overview.sizes),
        "share": _floats(overview.shares),
        "spread": _floats(overview.spreads),
    }
    after = {"traits": [*map(overview.insights.described, range(k)), ""]}
    present = from_numpy(np.arange(k + 1), overview.has_center)
    if overview.insights.has_terms:
        centers = term_arrays([*overview.insights.top_terms, []])
    else:
        centers = feature_arrays(model.schema, overview.centers, "center")
    theirs = {name: array.take(present) for name, array in centers.items()}
    named = [column.feature.column for column in overview.summary.columns]
    theirs = {name: array for name, array in theirs.items() if name not in named}
    for name, column in zip(named, overview.summary.columns, strict=True):
        first, details = _column_arrays(overview, column)
        theirs |= {name: first} | renamed(
            {f"{name}_{what}": array for what, array in details.items()}, [*theirs, *named]
        )
    metadata = {key: json.dumps(value) for key, value in _facts(overview).items()}
    return pa.table(before | renamed(theirs, [*before, *after]) | after, metadata=metadata)


def overview_json(overview: Overview) -> dict[str, Any]:
    *clusters, total = overview_table(overview).to_pylist()
    return _facts(overview) | {"clusters": clusters, "all": total}


def overview_sheets(overview: Overview, most_rows: int) -> list[Sheet]:
    """One for the clusters, and one for each column."""
    model, k = overview.model, len(overview.model.centers)
    shown = np.append(overview.insights.largest(most_rows), ALL)
    lead = cluster_columns(model, shown)
    columns = [
        *lead,
        Column("size", counts(overview.sizes[shown])),
        Column("share", list(map(percent, overview.shares[shown])), group="detail"),
        Column("spread", numbers(overview.spreads[shown], exact=False), group="detail"),
        *center_columns(overview.insights, shown, overview.centers, overview.has_center[shown]),
        *trait_columns(overview.insights, shown),
    ]
    first = Sheet(
        f"{counted(k, 'cluster')} on {counted(overview.n_rows, 'row')}",
        [],
        columns,
        overview.notes,
        f"These are the {len(shown) - 1:,} largest of {k:,} clusters." if len(shown) <= k else "",
        shown.tolist(),
        fallbacks=[{"traits"}, {"centres"}, {"centres", "traits"}, {"centres", "traits", "detail"}],
    )
    return [first] + [
        Sheet(
            label(column.feature.column, 80),
            [],
            [*lead, *_column_texts(overview, column, shown)],
            clusters=shown.tolist(),
            fallbacks=[{"quartiles"}],
        )
        for column in overview.summary.columns
    ]


def _facts(overview: Overview) -> dict[str, Any]:
    model = overview.model
    left_out = {"n_missing": model.n_missing, "n_outliers": model.n_outliers}
    return {"n_rows": int(overview.sizes[-1]), **left_out, "notes": overview.notes}


def _column_arrays(overview: Overview, column: Numbers | Categories) -> tuple[pa.Array, dict[str, pa.Array]]:
    """What goes under the column's own name, and what goes beside it."""
    nulls = {"nulls": from_numpy(column.nulls)}
    if isinstance(column, Categories):
        texts = [
            shares_text(overview.value_shares(column, cluster)) or None
            for cluster in range(len(column.counts))
        ]
        listed = pa.array([ranked[:_MOST_LISTED] for ranked in column.counts], _LISTED)
        return pa.array(texts, pa.string()), {"counts": listed, **nulls}
    present = from_numpy(np.arange(len(column.means)), ~np.isnan(column.means))
    mean, *quartiles = (
        Decoded("", column.feature, values[:, None]).array().take(present)
        for values in (column.means, *column.quantiles.T[: len(_QUARTILES)])
    )
    share = {"share": _floats(column.shares)} if column.has_total else {}
    return mean, {**dict(zip(_QUARTILES, quartiles, strict=True)), **share, **nulls}


def _column_texts(overview: Overview, column: Numbers | Categories, shown: np.ndarray) -> list[Column]:
    nulls = [Column("nulls", counts(column.nulls[shown]))] * bool(column.nulls[ALL])
    if isinstance(column, Categories):
        return [
            Column("commonest values", [shares_text(overview.value_shares(column, i)) for i in shown], True),
            *nulls,
        ]
    values = np.vstack([column.means, column.quantiles.T[: len(_QUARTILES)]])[:, shown]
    means, *quartiles = np.reshape(measure_texts(column.feature, values.ravel()), values.shape).tolist()
    return [
        Column("mean", means),
        *(Column(name, cells, group="quartiles") for name, cells in zip(_QUARTILES, quartiles, strict=True)),
        *[Column("share of total", list(map(percent, column.shares[shown])))] * column.has_total,
        *nulls,
    ]


def _floats(values: np.ndarray) -> pa.Array:
    return from_numpy(values, ~np.isnan(values))
