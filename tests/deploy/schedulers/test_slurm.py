import signal
import stat

import pytest

from .hosts import wait_until
from .jobs import CONFIGS, IDLE_DRIVER, assert_fails_with, assert_plain_lines, edited

# The nodes claim to be large, so that the shipped files run as they are.
SLURM_CONF = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=/run/state
SlurmdSpoolDir={folder}/spool-%n
AuthInfo=cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=node[1-2] CPUs=8 RealMemory=40000
PartitionName=compute Nodes=ALL Default=YES State=UP
"""


@pytest.fixture
def login(network):
    """The login host of a SLURM cluster with two nodes."""
    conf, key = network.folder / "slurm.conf", network.folder / "munge.key"
    conf.write_text(SLURM_CONF.format(folder=network.folder))
    network.head.run("mungekey", "--create", f"--keyfile={key}")
    for host in network.hosts:
        host.env["SLURM_CONF"] = str(conf)
        host.run("mkdir", "/run/munge", "/run/state")
        files = [f"--{kind}-file=/run/munge/{kind}" for kind in ("pid", "seed", "log")]
        host.run("munged", "--force", f"--key-file={key}", *files)
    network.head.start("slurmctld", "-D").wait_for("Running as primary controller")
    for node in network.nodes:
        node.start("slurmd", "-D")
    wait_until(lambda: network.login.shell("sinfo --noheader --format='%D %t'") == "2 idle\n")
    return network.login


def assert_nothing_left(network):
    # Well within the minute after which workers without a scheduler end by themselves.
    wait_until(lambda: not network.login.shell("squeue --noheader"), seconds=20)
    wait_until(lambda: not any(node.pythons() for node in network.nodes), seconds=5)
    assert not network.key_files()


def test_fit_with_the_shipped_config(network, login, reference):
    config = edited("slurm.yaml", network.folder, n_workers=2)
    fit = login.run("daskkm", "fit", *reference.arguments, "--cluster", config)
    reference.assert_same_bits(fit.stdout, network.folder)
    assert "Dashboard: http://127.0.0.1:8787/status" in fit.stderr
    assert "Workers: 2, threads: 16" in fit.stderr
    assert_plain_lines(fit.stderr)
    assert_nothing_left(network)


def test_cluster_is_private_and_sigterm_releases_it(network, login):
    driver = login.start("python", "-c", IDLE_DRIVER, edited("slurm.yaml", network.folder, n_workers=1))
    driver.wait_for("answer: 42 from tls://")
    (key_file,) = network.key_files()
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    assert len(login.open_ports()) == 1  # The scheduler, and not its dashboard.
    assert sum(len(node.open_ports() - {6818}) for node in network.nodes) == 2  # A worker and its nanny.
    driver.signal(signal.SIGTERM)
    assert driver.wait() == 143
    assert_nothing_left(network)


def test_interrupt_cancels_jobs_that_are_still_queued(network, login):
    driver = login.start("python", "-c", IDLE_DRIVER, CONFIGS / "slurm.yaml")
    driver.wait_for("2 of 4")
    assert "PENDING" in login.shell("squeue --format=%T")
    driver.signal(signal.SIGINT)
    assert driver.wait() != 0
    assert_nothing_left(network)


def test_refused_job_gives_slurms_reason(network, login, reference):
    config = edited("slurm.yaml", network.folder, queue="nowhere")
    fit = login.run("daskkm", "fit", *reference.arguments, "--cluster", config, check=False)
    assert_fails_with(fit, "invalid partition specified: nowhere")
    assert_nothing_left(network)


def test_sbatch_script_resumes_when_requeued(network, login, reference):
    job = login.run("sbatch", "--parsable", CONFIGS / "fit.sbatch", *reference.arguments).stdout.strip()
    log_file = network.folder / f"daskkm-{job}.log"
    wait_until(lambda: log_file.exists() and "Iteration" in log_file.read_text())
    login.run("scontrol", "requeue", job)
    wait_until(lambda: not login.shell("squeue --noheader"), seconds=120)

    log = log_file.read_text()
    assert "JobState=COMPLETED" in login.shell(f"scontrol show job {job}"), log
    assert log.count("Connecting to tls://") == 2
    assert "Resuming" in log
    assert_plain_lines(log)
    reference.assert_same_bits(log[log.index("{") : log.rindex("}") + 1], network.folder)
    assert_nothing_left(network)
