"""`--scheduler`, on a scheduler and two workers that each have a host of their own."""

import sysconfig

import pyarrow.parquet as pq
import pytest

from .jobs import assert_fails_with

ADDRESS = "tls://head:8786"


def new_key(host, name):
    key = host.folder / name
    host.shell(f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {key} -out {key}")
    return key


def client_settings(authority, key):
    prefix = "DASK_DISTRIBUTED__COMM__"
    return {
        f"{prefix}TLS__CA_FILE": str(authority),
        f"{prefix}TLS__CLIENT__CERT": str(key),
        f"{prefix}TLS__CLIENT__KEY": str(key),
        f"{prefix}TIMEOUTS__CONNECT": "2s",
    }


class Cluster:
    def __init__(self, network):
        self.login = network.login
        self.key = new_key(network.head, "cluster.pem")
        self._tls = [f"--tls-{part}={self.key}" for part in ("ca-file", "cert", "key")]
        self.scheduler = network.head.start(
            "dask", "scheduler", "--scheduler-file=scheduler.json", *self._tls
        )
        self.scheduler.wait_for("Scheduler at")

    def add_worker(self, node, python=("python",), env=None):
        worker = node.start(*python, "-m", "dask", "worker", ADDRESS, "--nthreads=1", *self._tls, env=env)
        worker.wait_for("Registered to")

    def run(self, *arguments, scheduler=ADDRESS, env=None):
        env = client_settings(self.key, self.key) if env is None else env
        return self.login.run("daskkm", *arguments, "--scheduler", scheduler, env=env, check=False)


@pytest.fixture
def cluster(network):
    return Cluster(network)


def test_fit_over_tls_has_the_bits_of_a_local_fit(network, cluster, reference):
    for node in network.nodes:
        cluster.add_worker(node)
    fit = cluster.run("fit", *reference.arguments)
    assert "Workers: 2" in fit.stderr
    reference.assert_same_bits(fit.stdout, network.folder)

    cluster.run("predict", "model.parquet", reference.data, "-o", "predicted", scheduler="scheduler.json")
    assert pq.read_table(network.folder / "predicted").equals(reference.labels)


def test_client_without_the_credentials_is_refused(network, cluster, reference):
    assert_fails_with(cluster.run("fit", *reference.arguments, env={}), "needs TLS credentials")
    other_key = client_settings(cluster.key, new_key(network.login, "other.pem"))
    assert_fails_with(cluster.run("fit", *reference.arguments, env=other_key), "Cannot connect")
    in_the_clear = cluster.run("fit", *reference.arguments, scheduler="tcp://head:8786", env=other_key)
    assert_fails_with(in_the_clear, "Cannot connect", "tls://")
    assert "Receive client connection" not in cluster.scheduler.output


def test_data_that_one_worker_cannot_see(network, cluster, reference):
    network.nodes[1].run("mount", "-t", "tmpfs", "empty", reference.data)
    for node in network.nodes:
        cluster.add_worker(node)
    assert_fails_with(
        cluster.run("fit", *reference.arguments), "Worker tls://10.77.0.4", "only on the driver"
    )


def test_worker_without_daskkm(network, cluster, reference):
    # Without `site`, Python does not follow the link to an editable install.
    cluster.add_worker(network.nodes[0], ("python", "-S"), {"PYTHONPATH": sysconfig.get_path("purelib")})
    assert_fails_with(
        cluster.run("fit", *reference.arguments), "Worker tls://10.77.0.3", "does not have daskkm"
    )
