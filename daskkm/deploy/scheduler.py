"""Connects to a scheduler that someone else started."""

import json
import re
import time
from pathlib import Path

import dask
from dask.utils import parse_timedelta
from distributed import Client, Security

from daskkm.deploy.config import Say

_TLS_SETTINGS = "Dask's settings distributed.comm.tls.ca-file, .client.cert and .client.key"


def connect_client(address_or_file: str, say: Say) -> Client:
    is_address = re.fullmatch(r"\w+://.+|[^/]+:\d+", address_or_file)
    address = address_or_file if is_address else _address_in(Path(address_or_file), say)
    security = Security()  # From Dask's configuration.
    credentials = security.get_tls_config_for_role("client")
    uses_tls = address.startswith("tls://")
    if uses_tls and not (credentials["ca_file"] and credentials["cert"]):
        raise ValueError(f"The scheduler at {address} needs TLS credentials: give them in {_TLS_SETTINGS}.")
    say(f"Connecting to {address}")
    try:
        return Client(address, security=security)
    except (OSError, RuntimeError, ValueError) as error:
        advice = f"accepts {_TLS_SETTINGS}" if uses_tls else "whether its address starts with tls://"
        raise OSError(
            f"Cannot connect to the scheduler at {address}: {error}. Check that it is running, and {advice}."
        ) from None


def _address_in(scheduler_file: Path, say: Say) -> str:
    """Wait for the file as long as for a connection: a script may have only just started the scheduler."""
    seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    deadline = time.monotonic() + seconds
    if not scheduler_file.exists():
        say(f"Waiting up to {seconds:g} s for the scheduler file {scheduler_file}")
    while not (scheduler_file.exists() and scheduler_file.stat().st_size):
        if time.monotonic() > deadline:
            raise FileNotFoundError(
                f"{scheduler_file} is neither a scheduler file nor an address such as tls://host:8786."
            )
        time.sleep(0.1)
    try:
        return json.loads(scheduler_file.read_bytes())["address"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(
            f"{scheduler_file} was not written by `dask scheduler --scheduler-file`. "
            "For a cluster's config file, use --cluster."
        ) from None
