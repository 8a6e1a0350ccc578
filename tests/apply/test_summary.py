import json
import math
from collections import Counter

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from daskkm import KMeans
from daskkm.apply import column_tallies
from daskkm.backends.exact.binned_sums import BinnedSums
from daskkm.backends.exact.histograms import Histogram

FEATURES = {"x": "number", "fare": "log", "kind": "category"}
COLUMNS = {"tip": None, "fare": None, "payment": None, "code": "category", "at": None, "took": None}


@pytest.fixture(scope="module")
def trips():
    rng, n = np.random.default_rng(0), 3000
    group = rng.integers(3, size=n)
    frame = pd.DataFrame(
        {
            "x": rng.normal(8 * group),
            "fare": rng.lognormal(group, 0.3).round(1),
            "kind": rng.choice(["a", "b"], n),
            "tip": np.where(rng.random(n) < 0.1, np.nan, rng.normal(group - 0.5)),
            "payment": np.where(
                rng.random(n) < 0.05, None, np.where(rng.random(n) < group / 2, "card", "cash")
            ),
            "code": rng.integers(4, size=n) * (group > 0),
            "at": pd.Timestamp("2024-01-01", tz="Asia/Tokyo")
            + pd.to_timedelta(rng.integers(10**7, size=n), "s"),
            "took": pd.to_timedelta(rng.integers(3600, size=n), "s"),
        }
    )
    frame.loc[:4, "x"], frame.loc[5:6, "x"] = np.nan, 1e6
    return frame


@pytest.fixture(scope="module")
def model(trips):
    return KMeans(3, features=FEATURES, missing="drop", outliers="exclude", random_state=0).fit(trips)


def grouped(model, frame):
    """By cluster, with all rows once more as the last group."""
    labelled = frame.assign(cluster=model.predict(frame)).query("cluster >= 0")
    return pd.concat([labelled, labelled.assign(cluster=model.n_clusters)]).groupby("cluster")


def test_agrees_with_pandas(model, trips):
    found, groups = model.summary(trips, COLUMNS), grouped(model, trips)
    assert found["cluster"].to_pylist() == [0, 1, 2, None]
    assert_array_equal(found["size"], groups.size())
    assert_allclose(found["share"], groups.size() / 2995)
    for name in ("tip", "fare"):
        assert_allclose(found[name], groups[name].mean(), rtol=1e-13)
        assert_allclose(found[f"{name}_share"], groups[name].sum() / groups[name].sum().iloc[-1])
        for suffix, level in {"q1": 0.25, "median": 0.5, "q3": 0.75}.items():
            assert_allclose(found[f"{name}_{suffix}"], groups[name].quantile(level), rtol=1e-13)
    for name in ("at", "took"):
        assert found[f"{name}_median"].to_pylist() == groups[name].median().tolist()
        assert (found[name].to_pandas() - groups[name].mean()).abs().max() <= pd.Timedelta("1s")
    for name in COLUMNS:
        assert_array_equal(found[f"{name}_nulls"], groups.size() - groups[name].count())
    for name in ("payment", "code"):
        for listed, (_, values) in zip(found[f"{name}_counts"].to_pylist(), groups[name], strict=True):
            expected = Counter(None if pd.isna(value) else str(value) for value in values)
            assert {entry["value"]: entry["count"] for entry in listed} == expected
    assert found["payment"][model.predict(trips.query("x > 15 and x < 17"))[0]].as_py().startswith("card (9")
    assert "took_share" in found.column_names and "at_share" not in found.column_names


def test_centres_leave_out_what_the_fit_did(model, trips):
    found, fitted = model.summary(trips), model.summary()
    for name in ("spread", "x", "fare"):
        assert_allclose(found[name][:-1], fitted[name], rtol=1e-3)
    assert found["x"][-1].as_py() == pytest.approx(trips.x[7:].mean())
    facts = {key.decode(): json.loads(value) for key, value in found.schema.metadata.items()}
    assert (facts["n_rows"], facts["n_missing"], facts["n_outliers"], len(facts["notes"])) == (2995, 5, 2, 2)


def test_an_empty_cluster_has_no_figures(model, trips):
    rows = model.rename(["p", "q", "r"]).summary(trips.query("x < 3"), ["tip", "payment"]).to_pylist()
    model.rename([None] * 3)
    assert [row["name"] for row in rows] == ["p", "q", "r", None]
    empty = [row for row in rows if not row["size"]]
    assert len(empty) == 2
    assert {row[name] for row in empty for name in ("spread", "x", "kind", "tip", "tip_q1", "payment")} == {
        None
    }


@pytest.fixture
def crowded(monkeypatch):
    """Fewer bins and counters than the columns have values."""
    for name, most in {"_FEWEST_BINS": 400, "_FEWEST_COUNTS": 200}.items():
        monkeypatch.setattr(column_tallies, name, most)


def test_same_bits_from_any_chunks_with_more_values_than_fit(model, trips, crowded, tmp_path, client):
    frame = trips.assign(
        word=np.random.default_rng(0).zipf(1.2, len(trips)).astype(str), id=trips.index.astype(str)
    )
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=170)
    columns = [*COLUMNS, "word", "id"]
    found, groups = model.summary(frame, columns), grouped(model, frame)
    for data in (
        tmp_path / "rows.parquet",
        dd.from_pandas(frame.sort_values("tip"), 11, sort=False),
        frame[::-1],
    ):
        assert model.summary(data, columns).equals(found, check_metadata=True)
    assert_allclose(found["tip_median"], groups["tip"].median(), atol=0.05)
    for listed, (_, words) in zip(found["word_counts"].to_pylist(), groups["word"], strict=True):
        assert [entry["count"] for entry in listed[:2]] == words.value_counts().tolist()[:2]
    assert found["id"].null_count == 4 and b"'id' has no value" in found.schema.metadata[b"notes"]


def test_reads_each_partition_once(model, trips):
    reads = []

    def load(i):
        reads.append(i)
        return trips[i::3]

    for call in (lambda data: model.summary(data, COLUMNS), model.drift):
        reads.clear()
        call(dd.from_map(load, range(3), meta=trips[:0]))
        assert sorted(reads) == [0, 1, 2]


def test_users_columns_keep_their_names(model, trips):
    found = model.summary(trips.assign(size=1, tip_median=2), ["size", "tip", "tip_median"]).to_pylist()[-1]
    assert (found["size"], found["size_"], found["tip_median"]) == (2995, 1, 2)
    assert found["tip_median_"] == trips.tip[5:].median()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["tipp"], "tipp.*tip"),
        ({"tip": "log"}, '"number" or "category"'),
        ({"payment": "number"}, "'payment'.* cannot be described as a number"),
        (["v"], "'v' is list.* cannot be described"),
    ],
)
def test_refuses_what_cannot_be_described(model, trips, columns, message):
    with pytest.raises(ValueError, match=message):
        model.summary(pa.table(trips).append_column("v", pa.array([[1]] * len(trips))), columns)


def test_columns_need_rows_that_have_names(model):
    with pytest.raises(ValueError, match="needs X"):
        model.summary(columns=["tip"])
    with pytest.raises(ValueError, match="no named columns"):
        KMeans(1).fit(np.eye(2)).summary(np.eye(2), ["x0"])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=40), st.integers(0, 40))
def test_sums_and_bins_ignore_order_at_any_magnitude(values, cut):
    def tallied(*parts):
        sums, bins = BinnedSums.zeros(1, 1), []
        for part in map(np.array, filter(None, parts)):
            own, groups = BinnedSums.zeros(1, 1), np.zeros(len(part), np.int32)
            own.add(groups, part[:, None])
            sums, bins = sums.merge(own), [Histogram.joined([*bins, Histogram.of(groups, part)], 8)]
        return sums.means(np.array([len(values)])).item(), bins[0].quantiles(
            1, np.array([0, 0.5, 1])
        ).tolist()

    mean, ((least, median, greatest),) = whole = tallied(values)
    assert tallied(values[cut:][::-1], values[:cut]) == whole
    assert mean == pytest.approx(
        math.fsum(values) / len(values), 1e-14, 1e-20 * max(map(abs, values)) + 1e-323
    )
    assert (least, greatest) == (min(values), max(values)) and least <= median <= greatest
