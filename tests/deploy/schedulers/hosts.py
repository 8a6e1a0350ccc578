"""Small pretend machines: Linux namespaces on a bridge that has no way out."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

ADDRESSES = {"login": "10.77.0.1", "head": "10.77.0.2", "node1": "10.77.0.3", "node2": "10.77.0.4"}
PATH = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.1)
    return result


class Process:
    """A command that runs in the background on a host."""

    def __init__(self, command, env, log):
        self._log = log
        with log.open("w") as output:
            self._nsenter = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.output or self._nsenter.poll() is not None)
        assert text in self.output

    def signal(self, number):
        (command,) = psutil.Process(self._nsenter.pid).children()
        command.send_signal(number)

    def wait(self):
        return self._nsenter.wait(timeout=90)


class Host:
    """Its own network, name, /run and processes. They all end with it, even if the tests are killed."""

    def __init__(self, name, folder):
        self.name, self.folder, self.home = name, folder, folder / name
        self.home.mkdir()
        self.env = {"PATH": PATH, "HOME": str(self.home), "LANG": "C.UTF-8"}
        # Process 1 reaps orphans, and lasts as long as its input.
        namespaces = ["--net", "--uts", "--mount-proc", "--pid", "--fork", "--kill-child"]
        self._unshare = subprocess.Popen(
            ["unshare", *namespaces, "env", "--ignore-signal=CHLD", "cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        os.write(self._unshare.stdin.fileno(), b".")
        assert self._unshare.stdout.read(1) == b".", "these checks need root"
        self.pid = psutil.Process(self._unshare.pid).children()[0].pid
        self._n_started = 0
        self.shell(f"hostname {name} && ip link set lo up && mount -t tmpfs -o mode=755 run /run")

    def run(self, *command, env=None, check=True):
        result = subprocess.run(
            self._enter(command),
            env=self.env | (env or {}),
            input="",
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert result.returncode == 0 or not check, result.stderr
        return result

    def shell(self, script):
        return self.run("sh", "-ec", script).stdout

    def start(self, *command, env=None):
        self._n_started += 1
        log = self.folder / f"{self.name}-{self._n_started}.log"
        return Process(self._enter(command), self.env | (env or {}), log)

    def replace_file(self, path, text):
        """Give this host alone its own version of a system file."""
        own = self.home / Path(path).name
        own.write_text(text)
        self.run("mount", "--bind", own, path)

    def pythons(self):
        """The command lines of the Python processes on this host."""
        commands = []
        for process in Path(f"/proc/{self.pid}/root/proc").glob("[0-9]*"):
            with suppress(OSError):
                if "python" in (process / "exe").readlink().name:
                    commands.append((process / "cmdline").read_text())
        return commands

    def open_ports(self):
        """The TCP ports that other hosts can reach."""
        listeners = [line.split()[3].rsplit(":", 1) for line in self.shell("ss -Hltn").splitlines()]
        return {int(port) for address, port in listeners if address != "127.0.0.1"}

    def close(self):
        self._unshare.communicate(timeout=30)

    def _enter(self, command):
        namespaces = ["--net", "--uts", "--mount", "--pid"]
        return ["nsenter", f"--target={self.pid}", *namespaces, f"--wd={self.folder}", *map(str, command)]


class Network:
    """The hosts of ADDRESSES. They work in one shared folder, and each has its own home."""

    def __init__(self, folder):
        self.folder = folder
        self._switch = Host("switch", folder)
        self._switch.shell("ip link add lan type bridge && ip link set lan up")
        self.hosts = [self._add(name, address) for name, address in ADDRESSES.items()]
        self.login, self.head, *self.nodes = self.hosts

    def _add(self, name, address):
        host = Host(name, self.folder)
        cable = f"{name} netns {self._switch.pid} type veth peer eth0 netns {host.pid}"
        subprocess.run(["ip", "link", "add", *cable.split()], env={"PATH": PATH}, check=True)
        self._switch.shell(f"ip link set {name} master lan up")
        # Dask finds a host's own address through the default route.
        host.shell(
            f"ip address add {address}/24 dev eth0; ip link set eth0 up; ip route add default dev eth0"
        )
        names = "".join(f"{ip} {other}\n" for other, ip in ADDRESSES.items())
        host.replace_file("/etc/hosts", f"127.0.0.1 localhost\n{names}")
        return host

    def key_files(self):
        return list(self.folder.rglob(".daskkm-tls-*"))

    def close(self):
        for host in [*self.hosts, self._switch]:
            host.close()
