"""Parquet on web and SFTP servers, and in a store that is loose with its ETags."""

import asyncio
import os
import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path

import asyncssh
import fsspec
import numpy as np
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from helpers import rows_of, write

import daskkm
from daskkm import KMeans
from daskkm.io.files import web
from daskkm.io.parquet.inspection import inspect
from daskkm.io.parquet.source import open_parquet


class Handler(SimpleHTTPRequestHandler):
    """Serves a folder with ranges, and `get?id=1` as 1.parquet. It first answers with the queued failures."""

    def send_head(self):
        if status := self.server.failures and self.server.failures.pop(0):
            return self.send_error(status)
        if self.path.startswith("/get?id="):
            self.path = f"/{self.path[8]}.parquet"
        if "Range" not in self.headers:
            return super().send_head()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        content = Path(self.translate_path(self.path)).read_bytes()[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return BytesIO(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(web, "_PAUSES", [0] * len(web._PAUSES))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.failures, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_globs_and_folders(tmp_path, server):
    for k in (1, 2, 10):
        write(tmp_path / "data" / f"k={k}" / "a b.parquet", {"x": [float(k)]})
    for path in ("data", "data/", "data/k=*/*.parquet", "**/*.parquet"):
        assert rows_of(open_parquet(f"{server.url}/{path}", filters="k > 1")).tolist() == [[2], [10]]
    with pytest.raises(FileNotFoundError, match="No file matches"):
        open_parquet(f"{server.url}/data/*.parquet")
    write(tmp_path / "data" / "_delta_log" / "0.checkpoint.parquet", {"x": [0.0]})
    with pytest.raises(ValueError, match="Delta Lake"):
        open_parquet(f"{server.url}/data/k=1/*.parquet")


@pytest.mark.parametrize("n_rows", [10, 200_000])
def test_passing_failures_are_tried_again_and_others_are_named(tmp_path, server, n_rows):
    x = np.random.default_rng(0).random(n_rows)
    write(tmp_path / "a.parquet", {"x": x})
    server.failures += [503, 503, None] * 50
    source = open_parquet(f"{server.url}/a.parquet")
    assert source.reader_bytes and np.array_equal(rows_of(source, n_rows)[:, 0], x)
    for status, error in [(403, PermissionError), (503, OSError)]:
        for use in (source.check, partial(open_parquet, f"{server.url}/a.parquet")):
            server.failures[:] = [status] * 50
            with pytest.raises(error, match=rf"a\.parquet: HTTP {status}"):
                use()


def test_another_file_behind_a_url_is_noticed(tmp_path, server):
    path, url = write(tmp_path / "a.parquet", {"x": [1.0, 2.0]}), f"{server.url}/a.parquet"
    was, source, model = path.stat(), open_parquet(url), KMeans(1, checkpoint=tmp_path / "state")
    assert model.fit(url).cluster_centers_ == model.fit(url).cluster_centers_ == [[1.5]]
    assert write(path, {"x": [3.0, 4.0]}).stat().st_size == was.st_size
    os.utime(path, (was.st_mtime, was.st_mtime))
    with pytest.raises(ValueError, match=r"Cannot resume.*changed"):
        model.fit(url)
    os.utime(path, (1, 1))
    with pytest.raises(OSError, match="has changed"):
        source.check()


def test_queries_tell_files_apart_and_show_nowhere(tmp_path, server):
    for i in (1, 2):
        write(tmp_path / f"{i}.parquet", {"x": [float(i)]})
    base = server.url.replace("//", "//SECRET:SECRET@")
    for names in (["get?id=1&", "get?id=2&"], ["1.parquet?", "2.parquet?"]):
        urls = [f"{base}/{name}sig=SECRET{i}/k=SECRET'SECRET/_SECRET" for i, name in enumerate(names)]
        source = open_parquet(urls)
        KMeans(1).fit(source).write_labels(source, tmp_path / "labels", overwrite=True)
        labels = pq.read_table(tmp_path / "labels").to_pydict()
        assert labels["source_file"] == source.files and len(set(source.files)) == 2
        shown = [source, source.listings, source.stamps(), labels, inspect(urls)]
        for status, use in [(403, open_parquet), (404, open_parquet), (404, daskkm.load)]:
            server.failures[:] = [status] * 2
            with pytest.raises((OSError, ValueError)) as caught:
                use(urls[0])
            shown.append(traceback.format_exception(caught.value))
        server.failures.clear()
        assert "SECRET" not in repr(shown)
    assert source.files == [f"{server.url}/1.parquet", f"{server.url}/2.parquet"]


def test_an_etag_may_be_quoted_for_one_file_but_not_in_a_listing(tmp_path):
    class Blobs(MemoryFileSystem):
        protocol, store, pseudo_dirs, version = "blobs", {}, [""], "0x1"

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("blobs://"))

        def ls(self, path, detail=True, **options):
            return [entry | {"etag": self.version} for entry in super().ls(path, True)]

        def info(self, path, **options):
            return super().info(path) | {"etag": f'"{self.version}"'}

    fsspec.register_implementation("blobs", Blobs, clobber=True)
    Blobs().pipe_file("data/a.parquet", write(tmp_path / "a.parquet", {"x": [1.0]}).read_bytes())
    source = open_parquet("blobs://data")
    assert rows_of(source).tolist() == [[1]]
    Blobs.version = "0x2"
    with pytest.raises(OSError, match="has changed"):
        source.check()


@pytest.fixture
def sftp(tmp_path):
    class Logins(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return password == "SECRET"

    async def listen():
        keys = [asyncssh.generate_private_key("ssh-ed25519")]
        files = partial(asyncssh.SFTPServer, chroot=bytes(tmp_path))
        return await asyncssh.listen(
            "127.0.0.1", 0, server_factory=Logins, server_host_keys=keys, sftp_factory=files
        )

    loop = fsspec.asyn.get_loop()
    server = asyncio.run_coroutine_threadsafe(listen(), loop).result()
    yield f"sftp://user:SECRET@127.0.0.1:{server.get_port()}"
    loop.call_soon_threadsafe(server.close)


def test_labels_go_from_and_to_an_sftp_server(tmp_path, sftp):
    for i in range(4):
        write(tmp_path / "data" / f"{i}.parquet", {"x": [float(i)]})
    options = {"storage_options": {"look_for_keys": False, "allow_agent": False}}
    source, model = open_parquet(f"{sftp}/data", **options), KMeans(1).fit([[0.0]])
    for overwrite in (False, True):
        model.write_labels(source, f"{sftp}/new/labels", overwrite=overwrite, **options)
        assert sorted(os.listdir(tmp_path / "new/labels")) == ["_DASKKM_LABELS", "part-00000.parquet"]
        assert pq.read_table(tmp_path / "new/labels")["distance"].to_pylist() == [0, 1, 2, 3]
