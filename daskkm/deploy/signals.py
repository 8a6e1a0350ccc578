"""Lets a cluster be released in good order when a signal arrives."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

Handler = Callable[[int, FrameType | None], None]

# Requests to stop, other than Ctrl-C. Windows cannot send SIGTERM, and has Ctrl-Break in its place.
TERMINATIONS = [getattr(signal, name) for name in ("SIGTERM", "SIGBREAK") if hasattr(signal, name)]


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Raise SystemExit on SIGTERM, which by default ends Python with no clean-up."""
    unhandled = [number for number in TERMINATIONS if signal.getsignal(number) is signal.SIG_DFL]
    with _handling(unhandled, lambda number, _: sys.exit(128 + number)):
        yield


@contextmanager
def signals_postponed() -> Iterator[None]:
    """Deliver SIGINT or SIGTERM after the block: a cluster half started or half closed leaks workers.

    A second signal ends the wait. Handlers are restored even if the block replaces them, as
    importing dask-jobqueue does.
    """
    received: list[int] = []

    def postpone(number: int, _: FrameType | None) -> None:
        received.append(number)
        if len(received) > 1:
            sys.exit(128 + number)

    try:
        with _handling([signal.SIGINT, *TERMINATIONS], postpone):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextmanager
def _handling(numbers: list[signal.Signals], handler: Handler) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # No other thread gets signals.
        numbers = []
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous_handler in previous.items():
            signal.signal(number, previous_handler)
