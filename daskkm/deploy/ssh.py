"""A scheduler and workers on other hosts, through `distributed.SSHCluster`."""

import asyncio
import logging
import secrets
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from logging.handlers import BufferingHandler

import asyncssh
from distributed import Nanny, Scheduler, Security, SpecCluster, SSHCluster, Worker
from distributed.utils import LoopRunner

from daskkm.deploy.config import ClusterConfig, Options, check_keys, parameters_of
from daskkm.deploy.defaults import (
    KEY_FILE_PREFIX,
    SCHEDULER_DASHBOARD,
    WORKER_DASHBOARD,
    security_options,
    temporary_pem,
)


@contextmanager
def start(config: ClusterConfig) -> Iterator[tuple[SpecCluster, int]]:
    options = _with_defaults(config.options)
    hosts = options["hosts"]
    with ExitStack() as stack:
        if options.pop("security", True):
            # SSHCluster puts its options on command lines, which other users can read:
            # they get the key's path, and the key itself travels apart.
            pem = temporary_pem()
            key_file = stack.enter_context(_key_file_on(hosts, options["connect_options"], pem))
            for role in ("scheduler_options", "worker_options"):
                options[role] |= {"protocol": "tls", "security": security_options(key_file)}
            options["security"] = Security(**security_options(pem))
        with _remote_output_in_errors():
            cluster = stack.enter_context(SSHCluster(**options))
        yield cluster, len(cluster.plan) * options["worker_options"].get("n_workers", 1)


def _with_defaults(given: Options) -> Options:
    check_keys({"hosts": None, **given}, {"security", *parameters_of(SSHCluster)}, "options")
    sections: dict[str, tuple[set[str], Options]] = {
        "connect_options": (
            parameters_of(asyncssh.SSHClientConnectionOptions.prepare),
            {"connect_timeout": 30},
        ),
        "scheduler_options": (
            parameters_of(Scheduler),
            {"port": 0, "dashboard_address": SCHEDULER_DASHBOARD},
        ),
        "worker_options": (
            {"n_workers", *parameters_of(Nanny, Worker)},
            {"death_timeout": 60, "dashboard_address": WORKER_DASHBOARD},
        ),
    }
    options = dict(given)
    for section, (known, defaults) in sections.items():
        check_keys(given.get(section, {}), known, f"options.{section}")
        options[section] = defaults | given.get(section, {})
    return options


@contextmanager
def _key_file_on(hosts: list[str], connect_options: Options, pem: str) -> Iterator[str]:
    """Keep a private file in the home folder on each host, and yield its name.

    A remote shell removes the file when its input ends, so it goes even if the driver is killed.
    """
    name = f"{KEY_FILE_PREFIX}{secrets.token_hex(8)}.pem"
    script = (
        f'umask 077; trap "rm -f {name}" EXIT; trap exit HUP TERM; '
        f"head -c {len(pem)} > {name} && echo written && cat"
    )
    keepers: list[asyncssh.SSHClientProcess] = []

    async def write(host: str) -> None:
        try:
            connection = await asyncssh.connect(host, **connect_options)
        except (OSError, asyncssh.Error) as error:
            raise OSError(f"cannot log in to {host}: {str(error) or 'timed out'}") from None
        keeper = await connection.create_process(shlex.join(["sh", "-c", script]))
        keepers.append(keeper)
        keeper.stdin.write(pem)
        try:
            await keeper.stdout.readuntil("written\n")
        except asyncio.IncompleteReadError:
            raise OSError(f"cannot write a TLS key on {host}: {await keeper.stderr.read()}") from None

    async def write_all() -> None:
        for host in dict.fromkeys(hosts):  # In turn: hosts may share a home folder.
            await write(host)

    async def remove(keeper: asyncssh.SSHClientProcess) -> None:
        async with keeper.channel.get_connection():  # type: ignore[attr-defined]
            keeper.stdin.write_eof()
            await keeper.wait(timeout=10)

    async def remove_all() -> None:
        await asyncio.gather(*map(remove, keepers), return_exceptions=True)  # A host may be gone.

    runner = LoopRunner()
    runner.start()
    try:
        runner.run_sync(write_all)
        yield name
    finally:
        runner.run_sync(remove_all)
        runner.stop()


@contextmanager
def _remote_output_in_errors() -> Iterator[None]:
    """SSHCluster says only "Worker failed to start", and logs the reason."""
    logger = logging.getLogger("distributed.deploy.ssh")
    output, level = BufferingHandler(capacity=10_000), logger.level
    logger.addHandler(output)
    logger.propagate = logger.isEnabledFor(logging.INFO)
    logger.setLevel(logging.INFO)
    try:
        yield
    except Exception as error:
        lines = [record.getMessage() for record in output.buffer]
        reasons = [line for line in lines if " - INFO - " not in line]
        raise OSError(f"a host answered: {reasons[-1]}" if reasons else str(error)) from error
    finally:
        logger.removeHandler(output)
        logger.propagate = True
        logger.setLevel(level)
