import gc
import json
import re
from datetime import date
from html import escape, unescape
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from IPython.core.formatters import DisplayFormatter
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from daskkm import KMeans
from daskkm.views import notebook


def trips(n=900):
    rng, far = np.random.default_rng(0), np.arange(n) % 3 == 0
    return pd.DataFrame(
        {
            "km": rng.normal(np.where(far, 30, 3)),
            "tip": rng.normal(np.where(far, 9, 1)),
            "payment": np.where(far, "card", "cash"),
            "at": pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.uniform(0, 10, n), "D"),
        }
    )


def words(path):
    return " ".join(
        unescape(re.sub("<style>.*?</style>|<.*?>", " ", path.read_text("utf-8"), flags=re.S)).split()
    )


def test_tells_of_each_cluster_by_name_beside_all_rows(tmp_path):
    trips().to_parquet(data := tmp_path / "march.parquet")
    model = KMeans(2, features=["km", "tip"], random_state=0).fit(data).rename(["<b>city", "airport"])
    model.report(path := tmp_path / "report.html", data, columns=["payment", "at"], title="<i>Trips")
    for text in (
        f"<i>Trips Data the 900 rows of march.parquet, last changed on {date.today()}",
        "Period 2024-03-01 to 2024-03-10",
        "Drift none",
        "airport (cluster 1) 300 rows · 33.3% Its rows have high km and tip, and payment “card” more often",
        "km, mean 29.9 12.0",
        "payment: card 100.0% 33.3%",
        "<b>city (cluster 0)",
    ):
        assert text in words(path)

    model.report(path, trips().eval("km = km * 1000"))
    assert words(path).index("'km' has shifted") < words(path).index("At a glance")
    model.report(path)
    assert "drift" not in words(path).lower() and "march.parquet" in words(path)


def test_embeddings_lead_with_texts_and_have_centres_among_their_rows(tmp_path):
    rng, topic = np.random.default_rng(0), np.arange(600) % 3
    vectors = rng.normal(np.eye(64)[topic] * 5)
    texts = pa.table({"v": vectors.tolist(), "id": ["#"] * 600, "text": [f"on topic {i}" for i in topic]})
    model = KMeans(3, features=["v"], metric="cosine", random_state=0).fit(texts)
    model.report(path := tmp_path / "report.html", texts, keep=["id", "text"])
    assert len(re.findall(r"Cluster \d 200 rows · 33.3% on topic \d", words(path))) == 3
    assert "v[" not in words(path) and "Plot of the profiles" not in path.read_text("utf-8")

    points, centers = model.plot(texts, ax=Figure().subplots()).collections
    means = pd.DataFrame(points.get_offsets()).groupby(model.labels_).mean()
    assert_allclose(centers.get_offsets(), means, atol=0.01)


def test_a_handful_of_wild_rows_is_noted_and_does_not_squeeze_the_plot():
    rows = trips(9000)[["km", "tip"]]
    rows.loc[:2, "tip"] = 500
    model = KMeans(3, random_state=0).fit(rows)
    (note,) = json.loads(model.summary().schema.metadata[b"notes"])
    assert re.match(r"Just 3 rows \(cluster 2\) .* 'tip'.*--outliers exclude", note)
    rows.loc[3, "tip"] = 100
    ax = model.plot(rows, ax=Figure().subplots())
    assert ax.get_ylim()[1] < 20 and "wild rows and 1 far row" in ax.get_title("left")


@pytest.mark.filterwarnings("error")
def test_very_narrow_columns_are_described_as_any_others():
    rows = trips()[["km", "tip"]]
    plain, narrow = (
        KMeans(2, scale="standard", random_state=0).fit(rows * [1, unit]) for unit in (1, 1e-157)
    )
    assert narrow.summary()["traits"] == plain.summary()["traits"]
    assert narrow.summary(rows * [1, 1e-157])["traits"] == plain.summary(rows)["traits"]
    assert not narrow.drift(rows * [1, 1e-157]).drifted and narrow.drift(rows * [1, 1e-155]).columns == [
        "tip"
    ]


def test_a_model_of_centres_alone_has_a_report(tmp_path):
    model = KMeans.from_centers(np.eye(3))
    for rows in (None, np.eye(3)):
        model.report(path := tmp_path / "report.html", rows)
        assert "Cluster 2" in words(path) and "nan" not in words(path)


@pytest.fixture
def as_html(monkeypatch):
    shell = SimpleNamespace(display_formatter=DisplayFormatter())
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)
    return shell.display_formatter.formatters["text/html"]


def test_jupyter_draws_our_arrow_tables_and_no_others(as_html):
    as_html.for_type(pa.Table, lambda table: "theirs")
    model = KMeans(2, features=["km"], random_state=0).fit(trips()).rename(["<b>city", "airport"])
    drift = model.drift(trips())
    tables = [model.summary(), model.summary(trips(), ["tip"]), model.exemplars(trips()), drift.table]
    for page in [*map(as_html, tables), as_html(drift)]:
        assert "<table>" in page and escape("<b>city") in page and "sheet long" not in page
    assert {type(table) for table in tables} == {pa.Table} and as_html(tables[0].slice(1)) == "theirs"
    del tables
    gc.collect()
    assert not notebook._sheets_by_table


def test_a_wide_table_goes_on_below_itself():
    rows = pd.DataFrame(np.eye(12)).add_prefix("a_rather_long_name_")
    page = KMeans(2, random_state=0).fit(rows)._repr_html_()
    assert page.count("<th>cluster</th>") == page.count("<table>") > 2
    assert all(page.count(f"<th>{name}</th>") == 1 for name in rows)


def test_a_column_gone_null_is_reported_and_is_no_error(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 2)), columns=["km", "fare"])
    model = KMeans(2, random_state=0).fit(rows)
    gappy = rows.assign(fare=rows.fare.where(rows.km > 0))
    model.report(tmp_path / "report.html", gappy)
    assert model.drift(gappy).notes[0] in unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
