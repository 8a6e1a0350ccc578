"""Shows how a job goes: a live bar on a terminal or in a notebook, and plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from daskkm.fitting.fit import Event, Observer

_SECONDS_BETWEEN_LINES = 5.0


class _Relay(Observer):
    def __init__(self, warn: Callable[[str], None], callback: Callable[[Event], Any] | None) -> None:
        self._warn, self._callback = warn, callback
        self.show: Callable[[str, Event | None], None] = lambda text, event: None

    def phase(self, text: str) -> None:
        self.show(text, None)

    def iteration(self, event: Event) -> None:
        self.show(f"Iteration {event.iteration}: inertia {event.inertia:.6g}, shift {event.shift:.1e}", event)
        if self._callback:
            self._callback(event)

    def warn(self, text: str) -> None:
        self._warn(text)


@contextmanager
def watching(
    progress: bool | str,
    warn: Callable[[str], None],
    callback: Callable[[Event], Any] | None = None,
    tol: float = 0,
) -> Iterator[Observer]:
    """An observer for one job. With progress=True and no terminal, it logs lines to standard error."""
    if progress not in ("auto", True, False):
        raise ValueError(f'progress must be "auto", True or False; got {progress!r}.')
    if not (callback is None or callable(callback)):
        raise ValueError(f"callback must be a function; got {callback!r}.")
    relay = _Relay(warn, callback)
    if progress and ("ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())):
        with _live_bar(tol) as relay.show:
            yield relay
    else:
        if progress is True:
            relay.show = _log_lines()
        yield relay


def _log_lines() -> Callable[[str, Event | None], None]:
    last = -_SECONDS_BETWEEN_LINES

    def show(text: str, event: Event | None) -> None:
        nonlocal last
        if event is None or time.monotonic() - last > _SECONDS_BETWEEN_LINES:
            print(text, file=sys.stderr, flush=True)
            last = time.monotonic() if event else last

    return show


@contextmanager
def _live_bar(tol: float) -> Iterator[Callable[[str, Event | None], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda text, event: bar.update(task, description=text)
