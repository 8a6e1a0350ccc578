"""A comparison of new rows with the fitted ones, as an Arrow table, a sheet and JSON."""

from typing import Any

import numpy as np
import pyarrow as pa

from daskkm.apply.drift import Comparison
from daskkm.io.columns.arrow import from_numpy
from daskkm.model.moments import mean_costs
from daskkm.views.drift_notes import drift_notes, drifted_columns
from daskkm.views.insights import as_distances
from daskkm.views.sheets import Column, Sheet, cluster_columns
from daskkm.views.tables import cluster_arrays
from daskkm.views.text import counted, numbers, percent


def drift_table(found: Comparison) -> pa.Table:
    figures = {name: from_numpy(values, ~np.isnan(values)) for name, values in _figures(found).items()}
    return pa.table(
        cluster_arrays(found.model, np.arange(len(found.sizes))) | figures | {"drifted": _flags(found)}
    )


def drift_sheet(found: Comparison, most_rows: int) -> Sheet:
    figures, flags, k = _figures(found), _flags(found), len(found.sizes)
    changes = np.nan_to_num(np.abs(figures["share_now"] - figures["share_then"]))
    shown = np.sort(np.lexsort((-changes, ~flags))[:most_rows])
    distances = numbers([*figures["distance_then"][shown], *figures["distance_now"][shown]], exact=False)
    columns = [
        *cluster_columns(found.model, shown),
        Column("share then", list(map(percent, figures["share_then"][shown]))),
        Column("share now", list(map(percent, figures["share_now"][shown]))),
        Column("distance then", distances[: len(shown)], group="distances"),
        Column("distance now", distances[len(shown) :], group="distances"),
        *[Column("", ["changed" * flag for flag in flags[shown].tolist()], True)] * bool(flags.any()),
    ]
    shares = {"with gaps": found.missing, "outliers": found.outliers, "with unseen values": found.unseen}
    return Sheet(
        "The data has drifted" if found.findings else "No drift",
        [
            f"{counted(found.n_rows, 'row')} against the {found.model.n_rows:,} that were fitted",
            *(f"{percent(s.now)} {what} (then {percent(s.then)})" for what, s in shares.items() if any(s)),
        ],
        columns,
        drift_notes(found),
        f"These are the {len(shown):,} most changed of {k:,} clusters." if len(shown) < k else "",
        shown.tolist(),
        fallbacks=[{"distances"}],
    )


def drift_json(found: Comparison) -> dict[str, Any]:
    return {
        "drifted": bool(found.findings),
        "columns": drifted_columns(found),
        "notes": drift_notes(found),
        **{name: getattr(found, name)._asdict() for name in ("missing", "outliers", "unseen")},
        "clusters": drift_table(found).to_pylist(),
    }


def _figures(found: Comparison) -> dict[str, np.ndarray]:
    model = found.model
    return {
        "share_then": model.sizes / model.n_rows,
        "share_now": found.sizes / (found.sizes.sum() or np.nan),
        "distance_then": as_distances(model, mean_costs(model)),
        "distance_now": as_distances(model, found.costs),
    }


def _flags(found: Comparison) -> np.ndarray:
    return np.isin(np.arange(len(found.sizes)), [f.place for f in found.findings if f.kind == "share"])
