"""What users stored with a release opens in every later one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskkm
from daskkm import KMeans

STORED = Path(__file__).parent
EXPECTED = json.loads((STORED / "expected.json").read_text())
OPTIONS = {"scale": "standard", "outliers": "exclude", "missing": "drop", "random_state": 0}


def rows(n_rows, n_features):
    """From whole numbers alone, since a random generator's stream may change."""
    i, j = np.arange(n_rows)[:, None], np.arange(n_features)
    return (i % 5) * ((j * 7) % 11 - 5.0) + ((i * 2654435761 + j * 40503) * (i + j + 1) % 1009) / 256


def table(n_rows):
    x = rows(n_rows, 4)
    x[3, 0], x[7, 1] = np.nan, 1e6
    return pa.table({"a": x[:, 0], "b": x[:, 1], "v": x[:, 2:].tolist()})


def assert_is_the_stored_model(model):
    assert model.cluster_centers_.tolist() == EXPECTED["centers"]
    assert (model.inertia_, model.cluster_sizes_.tolist()) == (EXPECTED["inertia"], EXPECTED["sizes"])
    assert (model.n_missing_, model.n_outliers_) == (1, 1)
    assert model.predict(table(12).select(["v", "b", "a"])).tolist() == EXPECTED["labels"]


def test_a_model_opens_whole(tmp_path):
    model = daskkm.load(STORED / "model.parquet")
    assert_is_the_stored_model(model)
    assert OPTIONS.items() <= model.get_params().items()
    model.save(shutil.copy(STORED / "model.parquet", tmp_path))
    assert_is_the_stored_model(daskkm.load(tmp_path / "model.parquet"))


def test_a_finished_checkpoint_gives_its_model(tmp_path):
    checkpoint = shutil.copy(STORED / "finished.checkpoint", tmp_path)
    assert_is_the_stored_model(KMeans(5, checkpoint=checkpoint, **OPTIONS).fit(table(400)))


@pytest.mark.parametrize(
    ("moment", "n_features", "init"),
    [
        ("before-any-centres", 3, "auto"),
        ("in-the-narrow-search", 3, "auto"),
        ("in-the-wide-search", 16, "auto"),
        ("in-the-iterations", 3, "random"),
    ],
)
def test_an_interrupted_checkpoint_resumes(tmp_path, moment, n_features, init):
    checkpoint = shutil.copy(STORED / f"{moment}.checkpoint", tmp_path)
    model = KMeans(7, init=init, checkpoint=checkpoint).fit(rows(20_000, n_features))
    assert model.seed_ == 0
    assert model.inertia_ == pytest.approx(EXPECTED[moment], rel=0.01 if init == "auto" else 0)


def test_a_label_folder_is_known_and_has_todays_columns(tmp_path):
    folder = shutil.copytree(STORED / "labels", tmp_path / "labels")
    stored = pq.read_table(folder)
    daskkm.load(STORED / "model.parquet").write_labels(table(12), folder, overwrite=True)
    assert pq.read_table(folder).equals(stored)
