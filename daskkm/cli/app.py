"""Puts the commands together, and ends a failed one with a message in place of a traceback."""

import errno
import os
import signal
import sys
from typing import Annotated

from typer import Exit, Option, Typer

from daskkm.cli import clustering, compiling, demo, exploring, sampling, updating
from daskkm.cli.jobs import say
from daskkm.deploy.signals import TERMINATIONS
from daskkm.version import __version__

app = Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    demo.demo,
    exploring.inspect,
    clustering.fit,
    clustering.predict,
    clustering.select_k,
    sampling.sample,
    updating.partial_fit,
    updating.rename,
    updating.reorder,
    exploring.describe,
    exploring.report,
):
    app.command()(command)
app.command("compile")(compiling.compile_kernels)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"daskkm {__version__}")
        raise Exit


@app.callback()
def _daskkm(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """k-means for data of any size, on Dask."""


def run(arguments: list[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        app(arguments, prog_name="daskkm")
    except SystemExit as end:
        if end.code == 128 + signal.SIGINT:
            say("Interrupted.")
        return int(end.code or 0)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        say(f"Error: {error}")
    except MemoryError:
        say("Error: Out of memory. Try a lower --memory-limit, or fewer clusters.")
    return 1


def main() -> None:
    # Unwind on SIGTERM as on Ctrl-C, so that the checkpoint is saved and workers are released.
    for number in TERMINATIONS:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # Not every encoding has σ.
    status = run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError as error:  # The reader has left, as `head` does. Python would complain again on exit.
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows says the latter.
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    sys.exit(status)
