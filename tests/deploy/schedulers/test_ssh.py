import signal
import stat
import sys
from pathlib import Path

import pytest

from .hosts import wait_until
from .jobs import IDLE_DRIVER, assert_fails_with, assert_plain_lines, edited


@pytest.fixture
def config(network):
    """The shipped config, for hosts that run sshd and share no home folder."""
    ssh = network.login.home / ".ssh"
    ssh.mkdir()
    for key in (ssh / "id_ed25519", ssh / "host_key"):
        network.login.run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", key)
    (ssh / "known_hosts").write_text(f"head,node1,node2 {(ssh / 'host_key.pub').read_text()}")
    settings = [f"-oAuthorizedKeysFile={ssh}/id_ed25519.pub", "-oStrictModes=no", f"-h{ssh}/host_key"]
    for host in (network.head, *network.nodes):
        users = Path("/etc/passwd").read_text().replace(":/root:", f":{host.home}:")
        host.replace_file("/etc/passwd", users)
        host.run("mkdir", "/run/sshd")
        host.start("/usr/sbin/sshd", "-De", "-f/dev/null", *settings).wait_for("Server listening")
    return edited("ssh.yaml", network.folder, hosts="[head, node1, node2]", remote_python=sys.executable)


def assert_nothing_left(network):
    assert not network.key_files()
    wait_until(lambda: not any(host.pythons() for host in network.hosts), seconds=20)


def test_fit_with_the_shipped_config(network, config, reference):
    fit = network.login.run("daskkm", "fit", *reference.arguments, "--cluster", config)
    reference.assert_same_bits(fit.stdout, network.folder)
    assert "ssh -L 8787:127.0.0.1:8787 head" in fit.stderr
    assert "Workers: 2" in fit.stderr
    assert_plain_lines(fit.stderr)
    assert_nothing_left(network)


def test_cluster_is_private_and_sigterm_releases_it(network, config):
    driver = network.login.start("python", "-c", IDLE_DRIVER, config)
    driver.wait_for("answer: 42 from tls://")
    assert [stat.S_IMODE(file.stat().st_mode) for file in network.key_files()] == [0o600] * 3
    # Beside sshd: the scheduler, or a worker and its nanny. No dashboard.
    assert [len(host.open_ports() - {22}) for host in network.hosts] == [0, 1, 2, 2]
    fetch = "import urllib.request as web; print(web.urlopen('http://127.0.0.1:8787/status').status)"
    assert network.head.run("python", "-c", fetch).stdout == "200\n"
    driver.signal(signal.SIGTERM)
    assert driver.wait() == 143
    assert_nothing_left(network)


def test_keys_go_even_if_the_driver_is_killed(network, config):
    driver = network.login.start("python", "-c", IDLE_DRIVER, config)
    driver.wait_for("answer: 42")
    assert network.key_files()
    driver.signal(signal.SIGKILL)
    wait_until(lambda: not network.key_files(), seconds=10)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("node2]", "login]", "cannot log in to login"),
        (sys.executable, "/no/python", "/no/python"),
    ],
    ids=["host", "python"],
)
def test_mistake_gives_its_reason(network, config, reference, right, wrong, message):
    config.write_text(config.read_text().replace(right, wrong))
    fit = network.login.run("daskkm", "fit", *reference.arguments, "--cluster", config, check=False)
    assert_fails_with(fit, message)
    assert_nothing_left(network)
