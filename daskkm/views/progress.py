"""Shows how a job goes: a live bar on a terminal or in a notebook, and plain lines in a log."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from dask.callbacks import Callback

from daskkm.simd.activity import on_compiling
from daskkm.solvers.events import Event, Observer
from daskkm.sparse_rows import as_dense
from daskkm.views.bars import Status, available_canvas, live
from daskkm.views.text import printable

_SECONDS_BETWEEN_LINES = 5.0
_SMALLEST_TOL = 1e-12  # stands in for tol=0 on the bar's log scale


class Watcher(Observer):
    """Keeps a job's status for a bar to draw, or logs it."""

    def __init__(
        self, warn: Callable[[str], None], callback: Callable[[Event], Any] | None, tol: float, mode: str
    ) -> None:
        self._warn, self._callback, self._tol, self._mode = warn, callback, tol, mode
        self.status = Status("Starting")
        self._first_shift: float | None = None
        self._logged: dict[str, float] = {}
        self._has_compiled = False

    def phase(self, text: str) -> None:
        self._first_shift = None
        self._show(Status(printable(text)))

    def iteration(self, event: Event) -> None:
        if self._mode != "quiet":
            restart = f" of start {event.restart + 1}" if event.restart else ""
            goal = f" (tol {self._tol:g})" if self._tol else ""
            state = f"inertia {event.inertia:.6g}, shift {event.shift:.1e}{goal}"
            self._show(Status(f"Iteration {event.iteration}{restart}: {state}", self._nearness(event.shift)))
        if self._callback:
            self._callback(event._replace(centers=as_dense(event.centers)))

    def warn(self, text: str) -> None:
        self._warn(text)

    def compiling(self) -> None:
        """The line outlasts the bar, since it explains why this run is slow and the next is not."""
        if self._mode != "quiet" and not self._has_compiled:
            self._has_compiled = True
            print("Compiling kernels for this CPU; later runs reuse them", file=sys.stderr, flush=True)

    @contextmanager
    def counting_tasks(self, text: str) -> Iterator[None]:
        """A phase that is one Dask graph. Only local schedulers report tasks; a cluster has its dashboard."""

        def count(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
            n_done = len(state["finished"])
            n_left = sum(len(state[kind]) for kind in ("ready", "waiting", "running"))
            self.status = Status(text, n_done / (n_done + n_left))

        self.phase(text)
        with Callback(posttask=count) if self._mode == "bar" else nullcontext():
            yield

    def _nearness(self, shift: float) -> float | None:
        """How far the shift has come towards `tol`, on a log scale, as that is how it falls."""
        tol = max(self._tol, _SMALLEST_TOL)
        if not math.isfinite(shift):
            return None
        if shift <= tol:
            return 1.0
        self._first_shift = self._first_shift or shift
        nearness = math.log(self._first_shift / shift) / math.log(self._first_shift / tol)
        return max(nearness, self.status.done or 0.0)

    def _show(self, status: Status) -> None:
        self.status = status
        # Lines that begin alike, such as iterations, are logged only now and then.
        kind, now = status.text.partition(" ")[0], time.monotonic()
        is_due = now - self._logged.get(kind, -math.inf) > _SECONDS_BETWEEN_LINES
        # A resume changes what the run means, so it is worth a line that outlasts the bar.
        if is_due and (self._mode == "log" or (self._mode == "bar" and kind == "Resuming")):
            self._logged[kind] = now
            print(status.text, file=sys.stderr, flush=True)


@contextmanager
def watching(
    progress: bool | str,
    warn: Callable[[str], None],
    callback: Callable[[Event], Any] | None = None,
    tol: float = 0,
) -> Iterator[Watcher]:
    """An observer for one job. With progress=True and no terminal, it logs lines to standard error."""
    if progress not in ("auto", True, False):
        raise ValueError(f'progress must be "auto", True or False; got {progress!r}.')
    if not (callback is None or callable(callback)):
        raise ValueError(f"callback must be a function; got {callback!r}.")
    canvas = available_canvas() if progress else None
    watcher = Watcher(warn, callback, tol, "bar" if canvas else "log" if progress is True else "quiet")
    bar = live(canvas, lambda: watcher.status) if canvas else nullcontext()
    with bar, on_compiling(watcher.compiling):
        yield watcher
