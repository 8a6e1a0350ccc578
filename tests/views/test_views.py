import json
import re
import sys
import time
from base64 import b64decode
from html import escape
from io import StringIO
from xml.etree import ElementTree

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import get_task_stream
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from daskkm import KMeans, read_parquet
from daskkm.solvers.events import Event
from daskkm.views.progress import watching
from daskkm.views.text import numbers

HOSTILE = ["<script>", "[bold]", "$x^$", "=1+1", "\x1b[31mred"]


def blobs(centers, n_rows=600, spread=1.0):
    centers = np.array(centers, float)
    return np.random.default_rng(0).normal(centers[np.arange(n_rows) % len(centers)], spread)


def named(rows, names):
    return pa.table(dict(zip(names, rows.T, strict=True)))


def fitted(rows, k, sample_weight=None, **options):
    return KMeans(k, random_state=0, **options).fit(rows, sample_weight=sample_weight)


def notes(model):
    return " ".join(json.loads(model.summary().schema.metadata[b"notes"]))


def test_summary_matches_a_recomputation():
    rows, weights = blobs([[0, 0], [20, 0], [0, 20]]), np.linspace(1, 2, 600)
    model = fitted(named(rows, "ab"), 3, weights)
    summary = model.summary()
    assert summary.column_names == ["cluster", "size", "weight", "share", "spread", "a", "b", "traits"]
    for row in summary.to_pylist():
        own = model.labels_ == row["cluster"]
        center = np.average(rows[own], axis=0, weights=weights[own])
        spread = np.average(((rows[own] - center) ** 2).sum(axis=1), weights=weights[own]) ** 0.5
        expected = [own.sum(), weights[own].sum(), weights[own].sum() / weights.sum(), spread, *center]
        assert_allclose(list(row.values())[1:-1], expected)
    assert summary["traits"][model.predict([[20, 0]])[0]].as_py() == "a +1.4σ, b -0.7σ"


def test_summary_keeps_vectors_whole_and_users_names_apart():
    rows = blobs([[0] * 5, [9] * 5])
    table = named(rows[:, :2], ["size", "size_"]).append_column("v", pa.array(rows[:, 2:].tolist()))
    model = fitted(table, 2)
    summary = model.summary()
    assert summary.column_names == ["cluster", "size", "share", "spread", "size__", "size_", "v", "traits"]
    assert summary["v"].to_pylist() == model.cluster_centers_[:, 2:].tolist()
    assert fitted(blobs([[0] * 100, [1] * 100]), 2).summary()["center"].type.list_size == 100


@pytest.mark.filterwarnings("ignore:The data has only")
def test_an_empty_cluster_has_no_spread_or_traits(tmp_path):
    model = fitted(np.repeat([[0.0, 1, 7], [5, 2, 7]], 10, axis=0), 3)
    assert [(row["spread"], row["traits"]) for row in model.summary().to_pylist() if not row["size"]] == [
        (None, "")
    ]
    model.report(tmp_path / "report.html")
    assert "nan" not in model._repr_html_()


def test_summary_says_what_was_left_out():
    rows = blobs([[0, 0], [9, 9]], 1000)
    rows[:3, 0], rows[3:5, 1] = np.nan, 1e6
    model = fitted(rows, 2, missing="drop", outliers="exclude")
    expected = (
        "Left out 5 of 1,000 rows: 3 with a null, NaN or infinite value and 2 beyond the outlier fence."
    )
    assert notes(model) == expected and expected in model._repr_html_()


def test_names_a_column_that_drowns_the_others():
    table = named(blobs([[30, 5e4], [60, 5e4]], spread=[3, 2e4]), ["age", "income"])
    assert re.search("'income' holds 100.0%.*--scale standard", notes(fitted(table, 4)))
    assert notes(fitted(table, 4, scale="standard")) == ""


@pytest.mark.parametrize("scale", [None, "standard"])
def test_names_a_handful_of_far_rows(scale):
    rows = blobs([[0, 0, 0], [9, 9, 9]], 20_000)
    rows[:4, 1] = 1e5
    assert re.search("'b'.* 4 rows.*--outliers exclude", notes(fitted(named(rows, "abc"), 3, scale=scale)))


@pytest.mark.parametrize(
    "centers", [[[0, 0], [1000, 0]], [[0], [1000]], [[0, 0, 0]] * 30 + [[500, 0, 0]], [[0, 0], [9, 9]]]
)
def test_ordinary_separated_data_gets_no_note(centers):
    assert notes(fitted(blobs(centers, 3000), 2)) == ""


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1e8 + 0.25, 1e8 + 0.75], ["100,000,000.250", "100,000,000.750"]),
        ([4.987, 5.5, 1e37], ["4.99", "5.5", "1e+37"]),
        ([0.0, np.nan], ["0.00", "–"]),
    ],
)
def test_numbers_can_be_told_apart(values, expected):
    assert numbers(values) == expected


def nearest_rows(model, rows, n):
    labels, distances = model.predict(rows), model.transform(rows).min(axis=1)
    by_distance = np.argsort(distances, kind="stable")
    return [i for cluster in range(model.n_clusters) for i in by_distance[labels[by_distance] == cluster][:n]]


@pytest.fixture
def tied(tmp_path):
    """Rows with many ties and one NaN, also as 12 files of 100 rows."""
    rows = blobs([[0, 0], [8, 0], [0, 8]], 1200).round()
    rows[5, 0] = np.nan
    table = named(rows, "ab").append_column("id", pa.array(range(1200)))
    for part in range(12):
        pq.write_table(table.slice(part * 100, 100), tmp_path / f"part.{part}.parquet")
    return fitted(table.select(["a", "b"]), 3, missing="drop"), rows, table


def test_exemplars_are_the_same_from_any_source(tied, tmp_path):
    model, rows, table = tied
    expected = nearest_rows(model, rows, 70)
    for source in (rows, da.from_array(rows, chunks=(50, 2))):
        assert model.exemplars(source, 70)["source_row"].to_pylist() == expected
    frame = dd.from_pandas(table.to_pandas(), npartitions=20)
    for source in (table, frame, tmp_path):
        found = model.exemplars(source, 70, keep=["id"])
        assert found["id"].to_pylist() == expected
        assert found["a"].to_pylist() == rows[expected, 0].tolist()


def test_exemplars_on_a_cluster_name_their_file_and_row(tied, tmp_path, client):
    model, rows, _ = tied
    found = model.exemplars(read_parquet(tmp_path, filters="id >= 250"), 4, keep=["id"]).to_pylist()
    assert [row["id"] - 250 for row in found] == nearest_rows(model, rows[250:], 4)
    for row in found:
        assert row["source_file"].endswith(f"part.{row['id'] // 100}.parquet")
        assert row["source_row"] == row["id"] % 100


def test_exemplars_pass_over_rows_that_a_fit_leaves_out():
    model = fitted(blobs([[0], [9]]), 2, missing="drop", outliers="exclude")
    assert model.exemplars([[1e6], [np.nan], [1.0]], 5)["source_row"].to_pylist() == [2]
    with pytest.raises(ValueError, match="no rows"):
        model.exemplars([[np.nan]])
    with pytest.raises(ValueError, match="n must be"):
        model.exemplars([[1.0]], 0)


def test_dashboard_tasks_are_named_by_phase(tmp_path, client):
    pq.write_table(named(blobs([[0, 0], [9, 9]], 50_000), "ab"), tmp_path / "rows.parquet")
    with get_task_stream() as stream:
        fitted(tmp_path / "rows.parquet", 2).write_labels(tmp_path / "rows.parquet", tmp_path / "labels")
    names = {re.search("[a-z]+", str(task["key"]))[0] for task in stream.data}
    assert {"read", "assign", "label"} <= names


def test_two_dimensions_are_plotted_as_they_are(tied, tmp_path):
    model, rows, _ = tied
    points, centers = model.plot(rows, ax=Figure().subplots()).collections
    assert_allclose(points.get_offsets(), np.delete(rows, 5, axis=0))
    assert_allclose(centers.get_offsets(), model.cluster_centers_)
    assert "centres only" in model.plot(ax=Figure().subplots()).get_title("left")
    from_files = fitted(read_parquet(tmp_path, ["a", "b"]), 3, missing="drop")
    assert "1,199 rows" in from_files.plot(ax=Figure().subplots()).get_title("left")
    with pytest.raises(ValueError, match="kind must be one of"):
        model.plot(kind="pie")


@pytest.mark.parametrize(
    ("k", "n_features", "plots"),
    [(1, 3, "clusters"), (3, 1, "clusters profiles sizes convergence"), (200, 768, "clusters sizes")],
)
def test_report_is_one_self_contained_page_without_plots_of_two_points(k, n_features, plots, tmp_path):
    rows = np.random.default_rng(0).normal(size=(400, n_features))
    fitted(rows, k, init="random").report(tmp_path / "report.html", rows)
    page = (tmp_path / "report.html").read_text()
    assert re.findall('Plot of the (.*?)" src="data:image/svg', page) == plots.split() and "Exemplars" in page
    assert not re.search("https?://|<script|<link", page)


def test_hostile_names_stay_text_in_pages_and_plots(tmp_path):
    path = tmp_path / "<b>.parquet"
    pq.write_table(named(blobs([[0] * 5, [9] * 5]), HOSTILE), path)
    model = fitted(path, 2)
    model.report(tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text()
    spelt = [name.replace("\x1b", "\\x1b") for name in HOSTILE]
    for page in (report, model._repr_html_(), read_parquet(path)._repr_html_()):
        assert all(escape(name) in page for name in spelt)
        assert not re.search("<script|<b>|\x1b", page) and "mathjax_ignore" in page
    profiles = ElementTree.fromstring(b64decode(re.findall('base64,([^"]*)', report)[1]))
    assert set(spelt) <= set(profiles.itertext())

    flat = fitted(read_parquet(path, ["$x^$", "<script>"]), 2).plot(ax=Figure().subplots())
    flat.figure.draw_without_rendering()
    assert flat.get_xlabel() == "$x^$"


def test_only_a_fitted_model_has_a_display_of_its_own():
    assert "sk-" in KMeans(2)._repr_mimebundle_()["text/html"]
    assert "2 clusters of 600 rows" in fitted(blobs([[0], [9]]), 2)._repr_mimebundle_()["text/html"]


def test_missing_matplotlib_names_the_extra(monkeypatch):
    model = fitted(blobs([[0], [9]]), 2)
    for name in [name for name in sys.modules if name.startswith("daskkm.views.plots")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ModuleNotFoundError, match=re.escape('pip install ".[plot]"')):
        model.plot()


class Terminal(StringIO):
    def isatty(self):
        return True


def test_bar_appears_only_for_a_slow_job_and_nears_tol(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with watching("auto", print) as watcher:
        watcher.phase("Reading")
    assert terminal.getvalue() == ""

    with watching("auto", print, tol=1e-4) as watcher:
        for iteration, shift in enumerate([1, 1e-2, 1e-1], 1):
            watcher.iteration(Event(iteration, None, 5.0, shift, 0))
        deadline = time.monotonic() + 10
        while "Iteration 3" not in terminal.getvalue() and time.monotonic() < deadline:
            time.sleep(0.05)
    assert "Iteration 3" in terminal.getvalue() and watcher.status.done == pytest.approx(0.5)


def test_without_a_terminal_only_progress_true_logs(capsys):
    rows = blobs([[0], [9]])
    fitted(rows, 8)
    assert capsys.readouterr().err == ""
    fitted(rows, 8, init="random", tol=0, progress=True)
    assert 3 <= len(capsys.readouterr().err.splitlines()) <= 6


def test_every_figure_of_a_report_says_which_rows_it_describes(tmp_path):
    pq.write_table(named(blobs([[0, 0], [9, 9]], 50), "ab"), tmp_path / "april.parquet")
    fitted(named(blobs([[0, 0], [9, 9]]), "ab"), 4, init="random").report(
        tmp_path / "report.html", tmp_path / "april.parquet"
    )
    page = (tmp_path / "report.html").read_text()
    clusters, profiles, sizes, convergence = (
        b64decode(svg).decode() for svg in re.findall('base64,([^"]*)', page)
    )
    assert "from the 50 rows of april.parquet" in clusters and "among the 50 rows of april.parquet" in page
    assert "600 fitted rows" in profiles and "600 fitted rows" in sizes and "The fit converged" in convergence
    assert "the rows that the model was fitted on" in page
