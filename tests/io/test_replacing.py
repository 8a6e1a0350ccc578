"""Outputs leave special files alone, and are as private as what they replace."""

import os
import socket
import stat

import numpy as np
import pytest

from daskkm import KMeans
from daskkm.io.files.atomic import replacing
from daskkm.io.output.destination import Destination

pytestmark = pytest.mark.posix

ROWS = np.arange(20.0).reshape(10, 2)


@pytest.fixture(scope="module")
def model():
    return KMeans(2, random_state=0).fit(ROWS)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("name", ["fifo", "socket", "link"])
def test_special_files_are_left_alone(tmp_path, monkeypatch, model, name):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("fifo")
    os.symlink("fifo", "link")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    before = os.lstat(name)
    for use in (
        model.save,
        lambda path: model.write_labels(ROWS, path, overwrite=True),
        lambda path: KMeans(2, checkpoint=path).fit(ROWS),
    ):
        with pytest.raises(FileExistsError, match=r"not a regular file|is a file"):
            use(name)
    assert os.lstat(name)[:2] == before[:2]
    assert sorted(os.listdir()) == ["fifo", "link", "socket"]


@pytest.mark.parametrize("bits", [0o600, 0o640, 0o666])
def test_a_file_keeps_its_mode_and_its_draft_is_private(tmp_path, model, bits):
    path = tmp_path / "model.parquet"
    path.touch()
    path.chmod(bits)
    (tmp_path / "link").symlink_to(path)
    model.save(tmp_path / "link")
    assert mode(path) == bits and (tmp_path / "link").is_symlink()
    with replacing(path) as draft:
        assert mode(draft.fileno()) == 0o600


def test_a_new_file_follows_the_umask(tmp_path, model):
    (tmp_path / "plain").touch()
    model.save(tmp_path / "model.parquet")
    assert mode(tmp_path / "model.parquet") == mode(tmp_path / "plain")


def test_labels_keep_their_modes_and_are_staged_in_private(tmp_path, model):
    folder = tmp_path / "labels"
    model.write_labels(ROWS, folder)
    folder.chmod(0o750)
    (folder / "part-00000.parquet").chmod(0o600)
    model.write_labels(ROWS, folder, overwrite=True)
    assert (mode(folder), mode(folder / "part-00000.parquet")) == (0o750, 0o600)
    with Destination(folder, None).staging() as staging:
        assert mode(staging) == 0o700
    os.mkfifo(folder / "part-00001.parquet")
    with pytest.raises(FileExistsError, match="did not write"):
        model.write_labels(ROWS, folder, overwrite=True)
