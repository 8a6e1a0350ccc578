"""Suites for a model on later data: drift's false alarms and its catches, and summaries against pandas."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.data import FOLDER, SEED
from benchmarks.harness import in_process, timed, verdict
from benchmarks.resources import peak_growth

Draw = Callable[[int], pd.DataFrame]

_FEATURES = {"fare": "log", "distance": "log", "tip": "number", "payment": "category", "pickup": "hour"}
_TAXI_NAMES = ["fare_amount", "trip_distance", "tip_amount", "payment_type", "lpep_pickup_datetime"]
_FAULTS: dict[str, tuple[str, Callable[[pd.DataFrame], Any]]] = {
    "fares in cents": ("fare", lambda rows: rows.fare * 100),
    "miles as kilometres": ("distance", lambda rows: rows.distance * 1.609),
    "tips gone null": ("tip", lambda rows: np.nan),
    "a new payment in 2%": ("payment", lambda rows: np.where(rows.index % 50, rows.payment, 9)),
}
_SUMMARY_ROWS, _LIMIT_MB = 10_000_000, 150


def _made_up(rng: np.random.Generator, n_rows: int) -> pd.DataFrame:
    group = rng.choice(4, n_rows, p=[0.45, 0.3, 0.15, 0.1])
    fare, payment = rng.lognormal(1.8 + 0.6 * group, 0.3).round(1), np.minimum(rng.zipf(3, n_rows), 5)
    return pd.DataFrame(
        {
            "fare": fare,
            "distance": rng.lognormal(0.7 * group, 0.4),
            "tip": (payment == 1) * fare * rng.gamma(4, 0.05, n_rows),
            "payment": payment,
            "pickup": rng.normal(15 * 3600, 4 * 3600, n_rows).astype("M8[s]"),
        }
    )


def _check_drift(name: str, draw: Draw, **options: Any) -> None:
    import daskkm

    model = daskkm.KMeans(6, features=_FEATURES, scale="standard", random_state=0, **options).fit(
        draw(70_000)
    )
    print(f"\n## {name}, {options or 'defaults'}", flush=True)
    alarms = [notes for n in np.geomspace(500, 1e6, 100).astype(int) if (notes := model.drift(draw(n)).notes)]
    print(*alarms, sep="\n", end="\n" * bool(alarms))
    verdict("false alarms in 100 fresh samples of 500 to 1,000,000 rows", len(alarms), at_most=0)
    for n_rows in (500, 5_000, 1_000_000):
        rows = draw(n_rows)
        named = {
            fault: column in model.drift(rows.assign(**{column: change})).columns
            for fault, (column, change) in _FAULTS.items()
        }
        notes = model.drift(rows[model.predict(rows) != 3]).notes
        named["a cluster gone"] = any(note.startswith("Cluster 3 has vanished") for note in notes)
        missed = "".join(f"; not {fault}" for fault, is_named in named.items() if not is_named)
        verdict(f"faults named in {n_rows:,} rows{missed}", sum(named.values()), at_least=len(named))


def drift(data: Path | None = None) -> None:
    """Drift on fresh samples and on broken ones: made up and, with --data, drawn from taxi trips."""
    rng = np.random.default_rng(SEED)
    _check_drift("made-up trips", lambda n: _made_up(rng, n))
    if data:
        taxi = pd.read_parquet(data / "wild" / "taxi" / "tlc_green_2023-01.parquet", columns=_TAXI_NAMES)
        taxi.columns = list(_FEATURES)
        _check_drift(
            "taxi trips",
            lambda n: taxi.sample(n, replace=True, random_state=rng, ignore_index=True),
            outliers="exclude",
        )


def _summarize(path: Path, with_pandas: bool) -> tuple[int, float, np.ndarray]:
    """pandas gets its labels from daskkm too, so only reading and grouping differ."""
    import daskkm

    first = _made_up(np.random.default_rng(SEED), 50_000)
    model = daskkm.KMeans(8, features=_FEATURES, scale="standard", random_state=0).fit(first)

    def ours(rows: Any) -> np.ndarray:
        table = model.set_params(memory_limit=f"{_LIMIT_MB}MB").summary(rows, ["tip", "distance", "payment"])
        names = [name + suffix for name in ("tip", "distance") for suffix in ("", "_q1", "_median", "_q3")]
        return table.select(names).to_pandas().to_numpy()[:-1]

    def theirs(rows: Any) -> np.ndarray:
        frame = pd.read_parquet(rows) if rows is path else rows
        groups = frame.groupby(model.predict(frame))
        groups.payment.value_counts()
        each = [
            (groups[name].mean(), groups[name].quantile([0.25, 0.5, 0.75]).unstack())
            for name in ("tip", "distance")
        ]
        return np.column_stack([part for parts in each for part in parts])

    (call := theirs if with_pandas else ours)(first)
    growth, (seconds, figures) = peak_growth(lambda: timed(lambda: call(path)))
    return growth, seconds, figures


def summaries() -> None:
    """A summary of ten million rows in Parquet, under a memory limit, against pandas' groupby."""
    if not (path := FOLDER / f"trips-{_SUMMARY_ROWS}.parquet").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        rows = _made_up(np.random.default_rng(SEED), _SUMMARY_ROWS)
        rows.to_parquet(path.with_suffix(".draft"), row_group_size=2**18)
        path.with_suffix(".draft").rename(path)
    ours, theirs = (in_process(_summarize, path, with_pandas) for with_pandas in (False, True))
    for name, (growth, seconds, _) in {"daskkm": ours, "pandas": theirs}.items():
        print(f"{name:<8}{seconds:6.2f} s{growth / 1e6:8.0f} MB")
    errors = np.abs(ours[2] - theirs[2]) / np.maximum(np.abs(theirs[2]), 1e-300)
    verdict("greatest relative error of a mean", errors[:, ::4].max(), at_most=1e-12)
    verdict("greatest relative error of a quartile", errors.max(), at_most=1e-3)
    verdict("memory against the limit", ours[0] / 1e6 / _LIMIT_MB, at_most=1)
