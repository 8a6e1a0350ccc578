"""A fit that is stopped anywhere resumes to the same bits."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import oracle
import pytest

from daskkm import KMeans
from daskkm.engine.rows import ShardedRows

ROWS = oracle.blobs(100_000, 3, 6, 2.0)


@pytest.fixture
def reductions(monkeypatch):
    """Counts the engine's reductions, and interrupts the one numbered `stop_at`."""
    state, reduce = {"count": 0, "stop_at": None}, ShardedRows.map

    def counted(self, *args):
        state["count"] += 1
        if state["count"] == state["stop_at"]:
            raise KeyboardInterrupt
        return reduce(self, *args)

    monkeypatch.setattr(ShardedRows, "map", counted)
    return state


@pytest.mark.parametrize(
    "options", [{}, {"init": "random", "n_init": 2, "scale": "standard", "outliers": "exclude"}]
)
def test_interrupted_at_twenty_moments(tmp_path, reductions, options):
    rows, options = ROWS.copy(), options | {"missing": "drop"}
    rows[::30, 1] = np.nan
    data = oracle.write_parquet(tmp_path / "rows.parquet", rows)
    expected = oracle.bits(KMeans(9, random_state=0, **options).fit(data))
    total = reductions["count"]
    for moment in np.unique(np.linspace(1, total, 20).astype(int)):
        model = KMeans(9, random_state=0, checkpoint=tmp_path / f"{moment}.npz", **options)
        reductions.update(count=0, stop_at=moment)
        with pytest.raises(KeyboardInterrupt):
            model.fit(data)
        assert oracle.bits(model.fit(data)) == expected
        assert reductions["count"] <= total + 6  # Little is done twice.


def test_no_opening_pass_is_made_twice(tmp_path, reductions):
    rows = np.where(np.arange(len(ROWS))[:, None] % 4, ROWS, np.nan)
    data = oracle.write_parquet(tmp_path / "rows.parquet", rows)
    options = {"init": ROWS[:3], "scale": "standard", "outliers": "exclude", "missing": "drop"}
    expected = oracle.bits(KMeans(3, **options).fit(data))
    total = reductions["count"]
    for moment in range(1, 6):
        model = KMeans(3, checkpoint=tmp_path / f"{moment}.npz", **options)
        reductions.update(count=0, stop_at=moment)
        with pytest.raises(KeyboardInterrupt):
            model.fit(data)
        assert oracle.bits(model.fit(data)) == expected
        assert reductions["count"] == total + 1  # the one that was interrupted


def test_an_unseeded_fit_resumes_with_its_seed(tmp_path):
    first = KMeans(9, checkpoint=tmp_path / "state").fit(ROWS)
    again = KMeans(9, checkpoint=tmp_path / "state").fit(ROWS)
    assert (again.seed_, oracle.bits(again)) == (first.seed_, oracle.bits(first))
    np.testing.assert_array_equal(again.labels_, first.labels_)


@pytest.mark.posix
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_the_same_command_resumes_after_a_signal(tmp_path, signal_name):
    data, checkpoint = oracle.write_parquet(tmp_path / "rows.parquet", ROWS), tmp_path / "state"
    arguments = ["fit", data, "-k", "9", "--seed", "0", "--tol", "1e-6", "--checkpoint", checkpoint, "--json"]
    # The first run saves at every step, and dawdles, so that the signal finds it in mid-fit.
    slowed = """
import time
from daskkm.cli import main
from daskkm.solvers import checkpoint
checkpoint.SECONDS_BETWEEN_SAVES, save = 0, checkpoint.Checkpoint.save
checkpoint.Checkpoint.save = lambda self: (save(self), time.sleep(0.05))
main()
"""
    with subprocess.Popen(
        [sys.executable, "-c", slowed, *arguments], stderr=subprocess.PIPE, text=True
    ) as first:
        while not checkpoint.exists() and first.poll() is None:
            time.sleep(0.01)
        time.sleep(0.3)
        first.send_signal(signal.Signals[signal_name])
        assert "Traceback" not in first.stderr.read()
    assert first.returncode != 0

    second = subprocess.run(
        [sys.executable, "-m", "daskkm", *arguments], capture_output=True, text=True, check=True
    )
    assert "Resuming" in second.stderr
    assert (
        json.loads(second.stdout)["centers"]
        == KMeans(9, random_state=0, tol=1e-6).fit(ROWS).cluster_centers_.tolist()
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_clusters": 4}, "n_clusters was 3, and is now 4"),
        ({"random_state": 1}, "random_state was 0"),
        ({"scale": "standard"}, "scale was None"),
        ({"init": ROWS[1:4]}, "init"),
    ],
)
def test_changed_settings_are_refused_by_name(tmp_path, change, message):
    model = KMeans(3, init=ROWS[:3], random_state=0, checkpoint=tmp_path / "state").fit(ROWS[:500])
    before = model.checkpoint.read_bytes()
    with pytest.raises(ValueError, match=f"Cannot resume.*{message}"):
        model.set_params(**change).fit(ROWS[:500])
    assert model.checkpoint.read_bytes() == before


def test_changed_data_is_refused(tmp_path):
    model = KMeans(3, checkpoint=tmp_path / "array").fit(ROWS)
    with pytest.raises(ValueError, match="the data has changed"):
        model.fit(ROWS[::-1])

    data = oracle.write_parquet(tmp_path / "rows.parquet", ROWS)
    model = KMeans(3, checkpoint=tmp_path / "file").fit(data)
    os.replace(oracle.write_parquet(tmp_path / "new", ROWS[::-1]), data)
    with pytest.raises(ValueError, match=r"rows\.parquet has been changed"):
        model.fit(data)


def test_another_file_is_not_taken_for_a_checkpoint(tmp_path):
    (tmp_path / "notes").write_text("Precious")
    with pytest.raises(ValueError, match="not a daskkm checkpoint"):
        KMeans(3, checkpoint=tmp_path / "notes").fit(ROWS)
    assert (tmp_path / "notes").read_text() == "Precious"

    np.savez(tmp_path / "newer.npz", daskkm_checkpoint=json.dumps({"format_version": 99}))
    with pytest.raises(ValueError, match="version 99"):
        KMeans(3, checkpoint=tmp_path / "newer.npz").fit(ROWS)


def test_a_file_replaced_mid_fit_is_an_error(tmp_path):
    data = oracle.write_parquet(tmp_path / "rows.parquet", ROWS)

    def replace(event):
        os.replace(oracle.write_parquet(tmp_path / "new", ROWS + 1), data)

    with pytest.raises(OSError, match=r"rows\.parquet has changed"):
        KMeans(3, callback=replace).fit(data)


def test_a_damaged_checkpoint_is_refused_or_harmless(tmp_path):
    model = KMeans(3, random_state=0, checkpoint=tmp_path / "state")
    expected, whole, refused = oracle.bits(model.fit(ROWS[:200])), model.checkpoint.read_bytes(), 0
    for position in range(0, len(whole), 37):
        model.checkpoint.write_bytes(
            whole[:position] + bytes([whole[position] ^ 0x41]) + whole[position + 1 :]
        )
        try:
            assert oracle.bits(model.fit(ROWS[:200])) == expected
        except ValueError as error:
            assert "state is damaged" in str(error)
            refused += 1
    assert refused > 50


def test_an_edited_checkpoint_is_refused(tmp_path):
    model = KMeans(3, checkpoint=tmp_path / "state.npz").fit(ROWS[:200])
    arrays = dict(np.load(model.checkpoint))
    np.savez(model.checkpoint, **{name: a[:1] if a.ndim == 2 else a for name, a in arrays.items()})
    with pytest.raises(ValueError, match="is damaged"):
        model.fit(ROWS[:200])
