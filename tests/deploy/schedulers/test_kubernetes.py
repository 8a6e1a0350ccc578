"""No Kubernetes runs here: the manifest meets its schema, and its commands work between hosts."""

import re
import shutil
from importlib.metadata import distribution

import jsonschema
import pyarrow.parquet as pq
import pytest
import yaml

from .hosts import ADDRESSES
from .jobs import CONFIGS

CRD = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskjob.yaml"


@pytest.fixture
def manifest():
    return yaml.safe_load((CONFIGS / "kubernetes/daskjob.yaml").read_text())


def closed(schema):
    """The schema with unknown fields refused, as by `kubectl apply`."""
    if isinstance(schema, list):
        return [closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {key: closed(value) for key, value in schema.items()} | (
        {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    )


def test_manifest_validates_against_the_operators_crd(manifest):
    crd = yaml.safe_load(distribution("dask-kubernetes").locate_file(CRD).read_text())["spec"]
    (version,) = crd["versions"]
    assert manifest["apiVersion"] == f"{crd['group']}/{version['name']}"
    assert manifest["kind"] == crd["names"]["kind"]
    validator = jsonschema.Draft4Validator(closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"]))
    validator.validate(manifest["spec"])

    manifest["spec"]["job"]["spec"]["containers"][0]["volumeMount"] = []
    assert not validator.is_valid(manifest["spec"])


def start_pod(host, pod):
    """Run a pod's command as the kubelet would, with its volumes in the shared folder."""
    (container,) = pod["spec"]["containers"]
    env = {"DASK_WORKER_NAME": host.name} | {item["name"]: item["value"] for item in container.get("env", [])}

    def resolved(text):
        for mount in container["volumeMounts"]:
            text = re.sub(rf"(^|=){mount['mountPath']}/", rf"\1{host.folder / mount['name']}/", text)
        return re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], text)

    command = map(resolved, container["command"] + container["args"])
    return host.start(*command, env={name: resolved(value) for name, value in env.items()})


def test_commands_of_the_manifest_run_a_fit(network, manifest, reference):
    shutil.copytree(reference.data, network.folder / "data/input")
    make_key = re.search("openssl .*", (CONFIGS / "kubernetes/daskjob.yaml").read_text())[0]
    network.login.shell(f"mkdir tls; cd tls; {make_key}")
    service = f"{ADDRESSES['head']} {manifest['metadata']['name']}-scheduler"
    for host in network.hosts:
        host.shell(f"echo {service} >> /etc/hosts")  # The host's own copy.

    cluster = manifest["spec"]["cluster"]["spec"]
    driver = start_pod(network.login, manifest["spec"]["job"])
    for node in network.nodes:
        start_pod(node, cluster["worker"])
    start_pod(network.head, cluster["scheduler"])
    assert driver.wait() == 0, driver.output
    assert pq.read_table(network.folder / "data/labels").num_rows == reference.labels.num_rows
    assert network.head.open_ports() == {8786}
