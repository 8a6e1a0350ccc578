import hashlib
import json

import numpy as np
import oracle
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.spatial.distance import cdist

import daskkm
from daskkm import KMeans

ROWS = oracle.blobs(500, 3, 4)


def rewrite(path, changes):
    table = pq.read_table(path)
    text = json.dumps(json.loads(table.schema.metadata[b"daskkm.model"]) | changes).encode()
    arrays = [np.array(table[name].to_pylist()) for name in ("size", "weight", "inertia", "center")]
    digest = hashlib.sha256(text + b"".join(array.tobytes() for array in arrays)).hexdigest()
    pq.write_table(table.replace_schema_metadata({"daskkm.model": text, "daskkm.sha256": digest}), path)


@pytest.fixture
def saved(tmp_path):
    KMeans(4, random_state=0).fit(ROWS).save(tmp_path / "model.parquet")
    return tmp_path / "model.parquet"


@pytest.mark.parametrize(
    "options", [{}, {"scale": "standard", "outliers": "exclude", "missing": "drop"}, {"metric": "cosine"}]
)
def test_a_model_comes_back_whole(tmp_path, options):
    table = pa.table(dict(zip("abc", ROWS.T, strict=True)))
    model = KMeans(4, random_state=3, **options).fit(table)
    model.save(tmp_path / "model.parquet")
    loaded = daskkm.load(tmp_path / "model.parquet")
    assert oracle.bits(loaded) == oracle.bits(model)
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.transform(table.select([2, 0, 1])), model.transform(table))
    assert pq.read_table(tmp_path / "model.parquet")["center"].to_pylist() == model.cluster_centers_.tolist()
    with pytest.raises(AttributeError, match="predict"):
        _ = loaded.labels_


def test_a_function_is_not_stored_but_asked_for(tmp_path):
    model = KMeans(4, metric=cdist, random_state=0).fit(ROWS)
    model.save(tmp_path / "model.parquet")
    with pytest.raises(ValueError, match="metric=function"):
        daskkm.load(tmp_path / "model.parquet")
    np.testing.assert_array_equal(
        daskkm.load(tmp_path / "model.parquet", metric=cdist).predict(ROWS), model.labels_
    )


def test_damage_is_an_error_or_harmless(saved):
    whole, expected, refused = saved.read_bytes(), oracle.bits(daskkm.load(saved)), 0
    for position in range(0, len(whole), 13):
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        try:
            assert oracle.bits(daskkm.load(saved)) == expected
        except ValueError as error:
            assert saved.name in str(error)
            refused += 1
    assert refused > 50
    saved.write_bytes(whole[:-20])
    with pytest.raises(ValueError, match="damaged"):
        daskkm.load(saved)


@pytest.mark.parametrize(
    "nonsense",
    [
        {"features": ["a", "b"]},
        {"features": "abc"},
        {"means": [0, 0, 0]},
        {"means": [0], "deviations": [1]},
        {"means": [0, 0, 0], "deviations": [1, 0, 1]},
        {"fence": [[0], [1]]},
        {"spreads": None},
        {"history": [[1]]},
        {"settings": {}},
        {"n_passes": "many"},
        {"schema": [{"column": "x0", "kind": "number"}]},
        {"schema": [{"column": f"x{i}", "kind": "category"} for i in range(3)]},
        {"medians": [0]},
        {"feature_weights": [1, 0, 1]},
    ],
)
def test_nonsense_under_a_valid_checksum_is_refused(saved, nonsense):
    rewrite(saved, nonsense)
    with pytest.raises(ValueError, match="is damaged") as caught:
        daskkm.load(saved)
    assert "checksum" not in str(caught.value)


def test_version_1_finds_its_vectors_by_their_names(saved):
    expected = daskkm.load(saved).predict(ROWS)
    rewrite(saved, {"format_version": 1, "schema": None, "named": True, "features": ["v[0]", "v[1]", "w[1]"]})
    for columns in ({"v": list(ROWS[:, :2])}, {"v[0]": ROWS[:, 0], "v[1]": ROWS[:, 1]}):
        labels = daskkm.load(saved).predict(pa.table(columns | {"w[1]": ROWS[:, 2]}))
        np.testing.assert_array_equal(labels, expected)


def test_a_newer_format_asks_for_an_upgrade(saved):
    table = pq.read_table(saved)
    facts = json.loads(table.schema.metadata[b"daskkm.model"]) | {"format_version": 99}
    pq.write_table(table.replace_schema_metadata({b"daskkm.model": json.dumps(facts)}), saved)
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        daskkm.load(saved)


def test_data_is_neither_loaded_as_a_model_nor_replaced_by_one(tmp_path, saved):
    data = oracle.write_parquet(tmp_path / "data.parquet", ROWS)
    with pytest.raises(ValueError, match="not a daskkm model"):
        daskkm.load(data)
    with pytest.raises(FileExistsError, match="not a daskkm model"):
        daskkm.load(saved).save(data)
    assert pq.read_table(data).num_rows == len(ROWS)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    before = saved.read_bytes()

    def fail(table, file):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(pq, "write_table", fail)
    with pytest.raises(OSError, match="No space"):
        KMeans(2).fit(ROWS).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
