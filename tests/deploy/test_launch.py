"""Cluster launchers, on loopback. tests/deploy/schedulers runs them on real schedulers."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml
from distributed import Client, LocalCluster, get_client

import daskkm
from daskkm.deploy.launch import connect
from daskkm.deploy.signals import signals_postponed
from daskkm.engine.executors.preflight import check_workers

CONFIGS = Path(__file__).parents[2] / "cluster_configs"


def connect_to(lines=None, **choice):
    say = print if lines is None else lines.append
    return connect(**{"workers": None, "scheduler": None, "cluster_file": None, **choice}, say=say)


def test_no_choice_imports_no_distributed():
    script = (
        "import sys; from daskkm.deploy.launch import connect\n"
        "with connect(workers=None, scheduler=None, cluster_file=None, say=print):\n"
        "    print('distributed' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"workers": 2, "scheduler": "127.0.0.1:1"}, "only one of"),
        ({"workers": 0}, "--workers must be a whole number"),
        ({"cluster_file": Path("absent.yaml")}, "absent.yaml: No such file"),
        ({"scheduler": "tls://127.0.0.1:1"}, "needs TLS credentials"),
        ({"scheduler": str(CONFIGS / "local.yaml")}, "use --cluster"),
    ],
)
def test_mistaken_choice(choice, message):
    with pytest.raises((ValueError, OSError), match=message), connect_to(**choice):
        pass


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "'type' is missing"),
        ("type: [local", "not valid YAML.*line 1"),
        ("type: slrum", "'type' must be one of"),
        ("{type: local, timout: 5}", "'timout'. Did you mean 'timeout'"),
        ("{type: local, timeout: soon}", "'timeout' must be a duration"),
        ("{type: slurm, n_workers: 8}", "'n_workers'.*go under 'options'"),
        ("{type: local, options: {n_worker: 2}}", "'options.n_worker'. Did you mean 'n_workers'"),
        ("{type: local, options: {memory_limit: lots}}", "'options.memory_limit' must be a size"),
        ("{type: slurm, options: {walltime: 12:00:00}}", "'options.walltime' must be a time in quotes"),
        ("{type: slurm, options: {cores: 1, memory: 32}}", "'options.memory' must be a size"),
        ("{type: slurm, options: {memory: 1GB}}", "cores and memory"),
        ("{type: pbs, options: {job_script_prologue: ls}}", "'options.job_script_prologue' must be a list"),
        ("{type: pbs, options: {scheduler_options: {prot: 1}}}", "'options.scheduler_options.prot'"),
        ("{type: ssh}", "'options.hosts' must be a list"),
        ("{type: ssh, options: {hosts: [a, b], connect_options: {user: me}}}", "Did you mean 'username'"),
        ("{type: ssh, options: {hosts: [a, b], worker_options: {nthreads: 0}}}", "worker_options.nthreads"),
    ],
)
def test_mistake_in_a_config_names_the_key(tmp_path, text, message):
    path = tmp_path / "cluster.yaml"
    path.write_text(text)
    with pytest.raises(ValueError, match=f"cluster.yaml.*{message}"), daskkm.cluster(path):
        pass


def test_local_config_stays_on_loopback_and_an_error_releases_it(capfd):
    lines = []
    with pytest.raises(ZeroDivisionError), daskkm.cluster(CONFIGS / "local.yaml", say=lines.append) as client:
        assert get_client() is client
        workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
        sockets = [each for process in [psutil.Process(), *workers] for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        client.submit(divmod, 1, 0).result()
    assert len(workers) == 2
    assert not any(worker.is_running() for worker in workers)
    assert re.fullmatch(r"Dashboard: http://127.0.0.1:\d+/status", lines[0])
    assert lines[-1].startswith("Workers: 2")
    assert capfd.readouterr().err == ""


DRIVER = """
import os, sys, threading, time
from daskkm.deploy.launch import connect
with connect(workers=1, scheduler=None, cluster_file=None, say=str) as client:
    (worker,) = client.run(os.getpid).values()
    future = client.submit(abs, 1, resources={"never": 1})
    threading.Timer(0.2, print, [worker], {"flush": True}).start()
    try:
        client.gather([future])
    except KeyboardInterrupt:
        future.release()
        time.sleep(0.5)  # Time to save a checkpoint, and for a worker to complain.
        sys.exit(130)
"""


@pytest.mark.posix
@pytest.mark.parametrize(("send", "number"), [("kill", signal.SIGTERM), ("killpg", signal.SIGINT)])
def test_signal_releases_workers_quietly(send, number):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", DRIVER], start_new_session=True, **pipes) as driver:
        worker = int(driver.stdout.readline())
        getattr(os, send)(driver.pid, number)  # A terminal sends Ctrl-C to the whole group.
        assert driver.communicate(timeout=20) == ("", "")
    assert driver.returncode == 128 + number
    assert not psutil.pid_exists(worker)


def test_signal_waits_for_a_cluster_to_start_or_close():
    steps = []
    with pytest.raises(KeyboardInterrupt), signals_postponed():
        signal.raise_signal(signal.SIGINT)
        steps.append("finished")
    assert steps == ["finished"]


def test_pbs_config_submits_a_right_script_and_cancels_it_at_the_time_limit(tmp_path, monkeypatch):
    for name, body in {"qsub": 'cat "$1" > job.sh; echo 7.server', "qdel": 'echo "$1" >> cancelled'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    config = yaml.safe_load((CONFIGS / "pbs.yaml").read_text()) | {"timeout": "300 ms"}
    config["options"] |= {"n_workers": 1, "scheduler_options": {"host": "127.0.0.1"}}
    Path("pbs.yaml").write_text(yaml.dump(config))

    lines, on_interrupt = [], signal.getsignal(signal.SIGINT)
    with pytest.raises(TimeoutError, match="0 of 1 workers"), daskkm.cluster("pbs.yaml", say=lines.append):
        pass

    script = Path("job.sh").read_text().splitlines()
    assert [line.removeprefix("#PBS ") for line in script if line.startswith("#PBS")] == [
        "-N daskkm",
        "-q compute",
        "-l select=1:ncpus=8:mem=30GB",
        "-l walltime=02:00:00",
        "-e daskkm-logs/",
        "-o daskkm-logs/",
    ]
    assert script[-1].startswith(f"{sys.executable} -m distributed.cli.dask_worker tls://127.0.0.1:")
    for part in ("--nthreads 8", "--memory-limit 29.80GiB", "--dashboard-address 127.0.0.1:0"):
        assert part in script[-1]
    assert f"--tls-key {tmp_path}/.daskkm-tls-" in script[-1]
    assert lines[-1].startswith("Waiting up to")
    assert Path("cancelled").read_text() == "7\n"
    assert not list(tmp_path.glob(".daskkm-tls-*"))
    assert signal.getsignal(signal.SIGINT) is on_interrupt


def test_scheduler_by_address_or_file_is_left_running(two_workers, tmp_path):
    file = tmp_path / "scheduler.json"
    file.write_text(json.dumps({"address": two_workers.scheduler_address}))
    for scheduler in (two_workers.scheduler_address.removeprefix("tcp://"), str(file)):
        lines = []
        with connect_to(lines, scheduler=scheduler):
            assert get_client().submit(abs, -1).result() == 1
        assert lines[-1].startswith("Workers: 2")


def test_wait_on_a_scheduler_has_a_time_limit(two_workers, monkeypatch):
    monkeypatch.setenv("DASKKM_MIN_WORKERS", "3")
    monkeypatch.setenv("DASKKM_TIMEOUT", "100ms")
    with pytest.raises(TimeoutError, match="2 of 3"), connect_to(scheduler=two_workers.scheduler_address):
        pass


def test_preflight_names_the_worker_that_cannot_read(client):
    blind = max(client.run(os.getpid).items())

    def probe():
        if os.getpid() == blind[1]:
            raise PermissionError("no key for the bucket")

    check_workers(client)
    with pytest.raises(OSError, match=f"{blind[0]} .*no key for the bucket.*only on the driver"):
        check_workers(client, probe)


def test_preflight_compares_versions(client, monkeypatch):
    installed = daskkm.__version__
    monkeypatch.setattr("daskkm.engine.executors.preflight.__version__", "99")
    with pytest.raises(ValueError, match=f"Worker tcp://.* has daskkm {installed}. Install daskkm 99"):
        check_workers(client)


def test_preflight_checks_the_scheduler(monkeypatch):
    options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        monkeypatch.setitem(sys.modules, "daskkm", None)
        with pytest.raises(ValueError, match="The scheduler does not have daskkm"):
            check_workers(client)


def test_preflight_outlives_a_dying_worker(tmp_path):
    def die():
        (tmp_path / "died").touch()
        os._exit(1)

    with connect_to(workers=1) as client:
        check_workers(client, die)
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("processes", [True, False])
def test_local_workers_as_processes_or_not(tmp_path, processes):
    (tmp_path / "local.yaml").write_text(
        yaml.dump({"type": "local", "options": {"processes": processes, "n_workers": 1}})
    )
    with daskkm.cluster(tmp_path / "local.yaml", say=str) as client:
        assert (client.submit(os.getpid).result() != os.getpid()) == processes


def test_a_script_without_a_main_guard_gets_one_message(tmp_path):
    (tmp_path / "script.py").write_text(
        f"import daskkm\nwith daskkm.cluster({str(CONFIGS / 'local.yaml')!r}): pass"
    )
    errors = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=60
    ).stderr
    assert errors.count("Traceback") == 1 and 'if __name__ == "__main__":' in errors.splitlines()[-1]
