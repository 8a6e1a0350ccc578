"""Clusters of sparse rows are told by their top terms."""

import json

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import sparse_topics, write
from typer.testing import CliRunner

import daskkm
from daskkm import KMeans
from daskkm.cli.app import app
from daskkm.io.columns.sparse_vectors import vector_column
from daskkm.io.sparse import as_sparse_rows

X, TOPICS = sparse_topics(2000, 300, 4)
TERMS = [f"<b>{i}" for i in range(300)]


@pytest.fixture(scope="module", params=["euclidean", "cosine"])
def model(request):
    return KMeans(4, metric=request.param, random_state=0).fit(X).name_terms(TERMS)


def test_top_terms_are_the_greatest_in_each_centre(model, tmp_path):
    expected = [
        [TERMS[i] for i in np.argsort(-center, kind="stable")[:10]] for center in model.cluster_centers_
    ]
    model.save(tmp_path / "model.parquet")
    assert daskkm.load(tmp_path / "model.parquet").summary()["top_terms"].to_pylist() == expected
    assert model.summary(X)["top_terms"].to_pylist() == [*expected, []]
    assert model.summary(X.toarray())["size"].to_pylist() == [*model.cluster_sizes_, 2000]
    assert model.top_terms(3) == [terms[:3] for terms in expected]
    assert expected[0][0].replace("<b>", "&lt;b&gt;") in model._repr_html_()


def test_a_term_that_all_clusters_share_is_no_trait():
    rows = sp.hstack([np.full((2000, 1), 2.0), X[:, 1:]], "csr")
    summary = KMeans(4, random_state=0).fit(rows).name_terms(["the", *TERMS[1:]]).summary().to_pylist()
    assert all(row["top_terms"][0] == "the" and row["traits"].startswith("<b>") for row in summary)


def test_a_term_orders_the_clusters():
    model = KMeans(4, random_state=0).fit(X).name_terms(TERMS)
    for by, column in ("<b>21", 21), ("x5", 5):
        assert (np.diff(model.reorder(by).cluster_centers_[:, column]) >= 0).all()
    with pytest.raises(ValueError, match="no feature 'x300'"):
        model.reorder("x300")


def test_narrow_rows_have_terms_too():
    model = KMeans(2, random_state=0).fit(sp.csr_array([[3, 0, 1], [3, 0, 1], [0, 5, 0]]))
    assert model.name_terms(["a", "b", "c"]).summary()["top_terms"].to_pylist() == [["a", "c"], ["b"]]
    for terms, message in (["a"], "1 terms, but the rows have 3"), ({"a": 0, "b": 1, "c": 2}, "in the order"):
        with pytest.raises(ValueError, match=message):
            model.name_terms(terms)


def test_exemplars_stay_sparse(model):
    first = model.exemplars(X, 1).to_pylist()[0]
    row = X[first["source_row"]]
    assert (first["features"]["indices"], first["features"]["values"]) == (list(row.indices), list(row.data))
    assert first["top_terms"][0] == TERMS[row.argmax()]
    assert len(model.sample(X, 2)) == 8


def test_drift(model):
    fresh, topics = sparse_topics(2000, 300, 4, seed=1)
    assert not model.drift(fresh).drifted
    notes = " ".join(model.drift(fresh[topics > 0]).notes)
    assert "has vanished" in notes and "'<b>1" in notes


def test_the_command_line_and_the_report(tmp_path):
    columns = {"v": vector_column(as_sparse_rows(X)), "text": [f"about {topic}" for topic in TOPICS]}
    data, path, page = (
        write(tmp_path / "rows.parquet", columns),
        tmp_path / "model.parquet",
        tmp_path / "a.html",
    )
    (tmp_path / "terms.txt").write_text("\n".join(TERMS) + "\n")

    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
        return result.stdout

    fitted = json.loads(run("fit", data, "-k", 4, "--terms", tmp_path / "terms.txt", "-o", path, "--json"))
    term = fitted["top_terms"][0][0]
    assert term in TERMS and term in run("describe", path, data)
    run("report", path, "--data", data, "--keep", "text", "-o", page)
    assert f"Its top terms are “{term.replace('<b>', '&lt;b&gt;')}”" in page.read_text()
    assert "<b>1" not in page.read_text() and "about 0" in page.read_text()


def test_a_model_with_very_many_bytes_of_terms_opens(tmp_path):
    terms = [term * 60_000 for term in TERMS]
    for _ in range(2):  # The second must know the first for a model.
        KMeans(2, random_state=0).fit(X).name_terms(terms).save(tmp_path / "model.parquet")
    assert set(daskkm.load(tmp_path / "model.parquet").top_terms(1)[0]) <= set(terms)
