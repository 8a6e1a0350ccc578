"""What keeps the clusters that daskkm starts private: loopback dashboards and a temporary TLS key."""

from distributed import Security

from daskkm.deploy.config import Options

# Dask's own default is every interface. If the port is taken, the scheduler picks another.
SCHEDULER_DASHBOARD = "127.0.0.1:8787"
WORKER_DASHBOARD = "127.0.0.1:0"
KEY_FILE_PREFIX = ".daskkm-tls-"


def temporary_pem() -> str:
    """A new private key and its self-signed certificate, which is also its own authority."""
    security = Security.temporary()
    return security.tls_client_key + security.tls_client_cert


def security_options(pem: str) -> Options:
    """Arguments of `Security` that give every role the one credential: a file's path, or its text."""
    roles = ("client", "scheduler", "worker")
    return {
        "require_encryption": True,
        "tls_ca_file": pem,
        **{f"tls_{role}_{part}": pem for role in roles for part in ("cert", "key")},
    }
