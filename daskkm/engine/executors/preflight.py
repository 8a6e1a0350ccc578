"""Finds out, before a job starts, whether a cluster can run it."""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from daskkm.version import __version__

if TYPE_CHECKING:
    from distributed import Client


def check_workers(client: Client, probe: Callable[[], None] | None = None) -> None:
    """Raise unless the cluster has the driver's daskkm and `probe()` succeeds on every worker."""
    from distributed.protocol.pickle import dumps

    driver_version = __version__

    # Nested, so that it is pickled by value and runs where daskkm is missing. For the same reason
    # the probe stays in bytes until the version is known to match.
    async def find_fault(pickled_probe: bytes | None) -> tuple[type[Exception], str] | None:
        remedy = f"Install daskkm {driver_version}, as on the driver, on the scheduler and every worker."
        try:
            version = import_module("daskkm").__version__
        except (ImportError, AttributeError):  # A stray folder named daskkm imports, but has no version.
            return ValueError, f"does not have daskkm installed. {remedy}"
        if version != driver_version:
            return ValueError, f"has daskkm {version}. {remedy}"
        try:
            if pickled_probe is not None:
                # In a thread, so that a slow disk does not stop the worker's heartbeat.
                await asyncio.to_thread(lambda: pickle.loads(pickled_probe)())
        except ImportError as error:
            return ValueError, f"lacks a package that reading the data needs: {error}"
        except Exception as error:
            return OSError, (
                f"cannot read the data: {str(error).rstrip('.')}. The path or credentials seem to exist "
                "only on the driver: use storage that every worker can reach under the same name."
            )
        return None

    async def ask_everyone() -> tuple:
        return await asyncio.gather(
            client.run_on_scheduler(find_fault, None),
            client.run(find_fault, probe and dumps(probe), on_error="return"),
        )

    on_scheduler, on_workers = client.sync(ask_everyone)
    answers = {f"Worker {address}": on_workers[address] for address in sorted(on_workers)}
    answers["The scheduler"] = on_scheduler  # It unpickles task graphs, so it needs daskkm too.
    for name, answer in answers.items():
        # An exception in place of an answer is a worker that died meanwhile; a job survives that.
        if isinstance(answer, tuple):
            error_type, fault = answer
            raise error_type(f"{name} {fault}")
