"""How Windows and macOS treat files, imitated on any system."""

import os

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import model_at, write

import daskkm
from daskkm.io.files import local

ROWS = np.arange(4.0)[:, None]


@pytest.fixture
def held_open(monkeypatch):
    """By name, how many more times Windows will refuse to rename a path, or to replace it."""
    refusals, replace = {}, os.replace

    def replace_unless_open(*paths):
        for name in map(os.path.basename, paths):
            if refusals.get(name):
                refusals[name] -= 1
                raise PermissionError(13, "Access is denied")
        replace(*paths)

    monkeypatch.setattr(local, "_LOCKS_OPEN_FILES", True)
    monkeypatch.setattr(local, "_PAUSES", (0, 0, 0))
    monkeypatch.setattr(os, "replace", replace_unless_open)
    monkeypatch.delattr(os, "chown", raising=False)
    return refusals


def save_model(center, path):
    model_at(center).save(path)


def save_labels(center, path):
    model_at(center).write_labels(ROWS, path, overwrite=True)


@pytest.mark.parametrize(
    ("save", "center_in"),
    [
        (save_model, lambda path: daskkm.load(path).cluster_centers_[0, 0]),
        (save_labels, lambda path: pq.read_table(path)["distance"][0].as_py()),
    ],
)
def test_an_open_file_is_waited_for_and_never_lost(tmp_path, held_open, save, center_in):
    save(1, tmp_path / "out")
    held_open["out"] = 2
    save(2, tmp_path / "out")
    assert center_in(tmp_path / "out") == 2
    held_open["out"] = 3
    with pytest.raises(PermissionError, match="open in a program"):
        save(3, tmp_path / "out")
    assert center_in(tmp_path / "out") == 2 and os.listdir(tmp_path) == ["out"]


def test_the_input_is_known_in_any_case_of_letters(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_IGNORES_CASE", True)
    write(tmp_path / "Data" / "a.parquet", {"x": [1.0]})
    for folder in ("DATA", "data/labels"):
        with pytest.raises(ValueError, match="the input"):
            model_at(0).write_labels(tmp_path / "Data", tmp_path / folder)
    assert model_at(0).write_labels(tmp_path / "Data", tmp_path / "data-labels") == 1


def test_what_file_managers_leave_is_passed_over(tmp_path):
    write(tmp_path / "data" / "a.parquet", {"x": [1.0]})
    model_at(0).write_labels(tmp_path / "data", tmp_path / "labels")
    for name in ("desktop.ini", "Thumbs.db", ".DS_Store"):
        for folder in ("data", "labels"):
            (tmp_path / folder / name).write_text("view settings")
    assert model_at(0).write_labels(tmp_path / "data", tmp_path / "labels", overwrite=True) == 1
