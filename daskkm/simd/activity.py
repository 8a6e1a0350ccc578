"""Tells those who show progress that a kernel is being compiled. It does not import Numba."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_listeners: list[Callable[[], None]] = []


@contextmanager
def on_compiling(listener: Callable[[], None]) -> Iterator[None]:
    """Call the listener whenever this process starts to compile a kernel, in whichever thread does."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def announce_compiling() -> None:
    for listener in tuple(_listeners):
        listener()
