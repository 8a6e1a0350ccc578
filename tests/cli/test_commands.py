import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskkm
from daskkm.cli.app import run


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in a folder that holds rows.parquet."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    a, b = np.random.default_rng(0).normal(np.array([[0, 0], [10, 0], [0, 10]] * 200)).T
    pq.write_table(pa.table({"id": range(600), "a": a, "b": b}), "rows.parquet")
    return lambda words, *more: Result(run([*words.split(), *map(str, more)]), *capsys.readouterr())


def python(code, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([sys.executable, "-c", code], text=True, check=False, **options)


FIT = "fit rows.parquet --columns a,b -k 3 --seed 0"


def test_fit_predict_and_report(cli):
    fit = cli(f"{FIT} -o model.parquet --labels first --keep id --json").json
    assert (fit["n_rows"], fit["features"], fit["sizes"]) == (600, ["a", "b"], [200] * 3)
    assert cli("predict model.parquet rows.parquet -o second --keep id --json").json["n_rows"] == 600
    assert pq.read_table("first").equals(pq.read_table("second"))
    assert cli("report model.parquet -o report.html --data rows.parquet --keep id").status == 0
    assert "Exemplars" in Path("report.html").read_text()
    assert cli("report model.parquet -o report.html").status == 0
    assert "Exemplars" not in Path("report.html").read_text()


def test_repeated_options_add_up(cli):
    conditions = "--where", "id < 100 or id >= 500", "--where", "id >= 50"
    words = "fit rows.parquet -k 3 --columns a --columns b --labels out --keep id --keep a --json"
    fit = cli(words, *conditions).json
    assert (fit["n_rows"], fit["features"]) == (150, ["a", "b"])
    assert pq.read_table("out").column_names[:2] == ["id", "a"]


def test_a_model_saved_beside_its_data_is_not_data(cli):
    command = "fit . --columns a,b -k 3 --seed 0 -o model.parquet --json"
    assert cli(command).json == cli(command).json
    assert cli("fit model.parquet --columns center -k 2 --json").json["n_rows"] == 3


def test_new_rows_may_have_gaps_that_the_fitted_ones_did_not(cli):
    cli(f"{FIT} -o model.parquet")
    pq.write_table(pa.table({"a": [0.0, None], "b": [0.0, 1.0]}), "gaps.parquet")
    assert "--missing drop" in cli("predict model.parquet gaps.parquet -o labels").err
    assert cli("predict model.parquet gaps.parquet -o labels --missing drop").status == 0
    label = daskkm.load("model.parquet").predict([[0, 0]])[0]
    assert pq.read_table("labels")["cluster"].to_pylist() == [label, None]
    lenient = daskkm.load("model.parquet").set_params(missing="drop")
    assert lenient.predict("gaps.parquet").compute().tolist() == [label, -1]


def test_resuming_is_logged(cli):
    first, second = (cli(f"{FIT} --checkpoint state --json") for _ in range(2))
    assert "Resuming from" in second.err and "Resuming" not in first.err
    assert second.json["centers"] == first.json["centers"]


def test_select_k(cli):
    found = cli("select-k rows.parquet --columns a,b -k 1:6 --json").json
    assert found["best_k"] == 3 and found["scores"][0]["silhouette"] is None
    assert "Best k: 3" in cli("select-k rows.parquet --columns a,b -k 2,3,4").out


def test_inspect(cli):
    pq.write_table(pa.table({"x": [np.inf, None, 1.0], "day": np.arange(3).astype("M8[D]")}), "odd.parquet")
    x, day = cli("inspect odd.parquet --json").json["columns"]
    assert (x["nulls"], x["min"], x["max"], day["max"]) == (1, 1, None, "1970-01-03")
    assert "--columns a,b" in cli("inspect rows.parquet").out


@pytest.mark.parametrize(("k", "n_features"), [(3, 1), (3, 8), (200, 768)])
@pytest.mark.parametrize("width", [30, 80, 200])
def test_tables_fit_the_terminal(cli, monkeypatch, k, n_features, width):
    vectors = np.random.default_rng(0).normal(size=400 * n_features)
    pq.write_table(pa.table({"v": pa.FixedSizeListArray.from_arrays(vectors, n_features)}), "v.parquet")
    monkeypatch.setenv("COLUMNS", str(width))
    table = cli(f"fit v.parquet -k {k} --init random").out.split("\n\n")[1].splitlines()
    assert max(map(len, table)) <= width and "…" not in "".join(table)
    assert sum(line[:7].strip().isdigit() for line in table) == min(k, 40)


def test_hostile_names_stay_text(cli, monkeypatch):
    names = ["<script>", "[bold]", "[/x]", "$x^$", "=1+1", ":smile:", "\x1b[2J"]
    pq.write_table(pa.table({name: np.arange(9.0) for name in names}), "names.parquet")
    monkeypatch.setenv("COLUMNS", "250")
    for command in (
        "fit names.parquet -k 2",
        "inspect names.parquet",
        "fit names.parquet -k 2 --columns zzz",
    ):
        printed = "".join(cli(command)[1:])
        assert all(name.replace("\x1b", "\\x1b") in printed for name in names) and "\x1b" not in printed


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit rows.parquet -k 3", "--columns a,b"),
        ("fit rows.csv -k 3 --columns c", "no column"),
        ("fit absent.parquet -k 3", "absent.parquet"),
        ("fit rows.parquet -k 3 --columns A", "Did you mean 'a'"),
        (f"{FIT} -k 0", "1 or more"),
        (f"{FIT} -k 601", "fewer rows than clusters"),
        (f"{FIT} --memory-limit plenty", "such as 500MB"),
        (f"{FIT} --memory-limit 1e999", "such as 500MB"),
        (f"{FIT} --memory-limit 1kB", "Allow more memory"),
        (f"{FIT} --scale minmax", "scale must be one of"),
        (f"{FIT} --keep id", "needs --labels"),
        (f"{FIT} -o rows.parquet", "not replaced"),
        (f"{FIT} -o rows.csv", "not replaced"),
        (f"{FIT} -o out/model.parquet --labels out", "its own place"),
        (f"{FIT} -o state --checkpoint ./state", "its own place"),
        ("report model.parquet -o rows.csv", "not replaced"),
        ("predict model.parquet rows.parquet -o labels --missing skip", "missing must be one of"),
        ("select-k rows.parquet --columns a -k 2-9", "such as 2:20"),
        ("predict rows.parquet rows.parquet -o labels", "not a daskkm model"),
        ("report model.parquet -o model.parquet", "not replaced"),
        ("report model.parquet --keep id", "need --data"),
        ("demo -o .", "did not write"),
    ],
)
def test_a_mistake_gives_a_short_message(cli, command, message):
    Path("rows.csv").write_text("a,b\n1,2\n3,4\n")
    cli(f"{FIT} -o model.parquet")
    status, out, err = cli(command)
    assert status in (1, 2) and out == ""
    assert message in err and len(err.splitlines()) <= 5


def test_ctrl_c(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("daskkm.views.progress.Watcher.iteration", interrupt)
    status, _, err = cli(f"{FIT} -o model.parquet")
    assert status == 130 and err.endswith("Interrupted.\n") and not Path("model.parquet").exists()


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_broken_pipe(cli, options):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["daskkm", "inspect", "rows.parquet", *options]
    result = python(f"import sys, daskkm.cli; sys.argv = {arguments}; daskkm.cli.main()", stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, "Reading\n")


@pytest.mark.parametrize(
    ("command", "heavy"),
    [
        ("--help", {"numpy", "dask", "pyarrow", "numba"}),
        (f"{FIT} -o model.parquet --labels labels", {"sklearn", "matplotlib", "pandas", "distributed"}),
    ],
)
def test_commands_import_only_what_they_need(cli, command, heavy):
    code = f"import sys, daskkm.cli.app as a; assert not a.run({command.split()}); print(*sys.modules)"
    result = python(code)
    assert result.returncode == 0 and not heavy & set(result.stdout.splitlines()[-1].split())


def test_version(cli):
    assert cli("--version") == (0, f"daskkm {daskkm.__version__}\n", "")


def test_demo_can_be_run_again(cli):
    first, second = (cli("demo --rows 2000") for _ in range(2))
    assert first == second and "6 clusters of 2,000 rows" in first.out
    assert "trip_id" in Path("daskkm-demo/report.html").read_text()


def test_no_public_file_gives_a_traceback(cli, public_data):
    for path in sorted(public_data.rglob("*")):
        for command in ("inspect", "inspect --json", "fit -k 2", "fit -k 2 --columns all --missing drop"):
            status, out, err = cli(command, path)
            assert out if status == 0 else "Error: " in err, (command, path)


def test_taxi_job_in_two_commands(cli, public_data):
    january, february, march = sorted((public_data / "wild/taxi").glob("*.parquet"))
    options = "--columns trip_distance,fare_amount,tip_amount --scale standard --outliers exclude"
    fit = cli(f"fit -k 6 --seed 0 -o taxi.parquet {options}", january, february)
    assert "beyond the outlier fence" in fit.out and "variance" not in fit.out
    assert cli("predict taxi.parquet -o labels", march).status == 0
    labels = pq.read_table("labels")
    assert len(labels) == pq.read_metadata(march).num_rows
    assert set(labels["cluster"].to_pylist()) == set(range(6))
    assert 0 < sum(labels["outlier"].to_pylist()) < len(labels) / 100


def test_predict_tells_of_missing_rows_and_outliers(cli):
    cli(f"{FIT} -o model.parquet --outliers exclude --missing drop")
    pq.write_table(pa.table({"a": [0.0, None, 1e6, -1e6], "b": [0.0] * 4}), "new.parquet")
    printed = cli("predict model.parquet new.parquet -o labels").out
    assert "1 row with a missing value" in printed and "2 rows beyond the outlier fence" in printed
    found = cli("predict model.parquet new.parquet -o labels --overwrite --json").json
    assert found == {"n_rows": 4, "n_missing": 1, "n_outliers": 2, "labels": "labels"}
