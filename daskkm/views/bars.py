"""A live bar that draws itself from a thread of its own, so that a job only has to say where it is."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from html import escape
from typing import NamedTuple

_PATIENCE = 0.4  # seconds: a job that ends sooner shows nothing
_SECONDS_PER_FRAME = 0.125


class Status(NamedTuple):
    text: str
    done: float | None = None  # from 0 to 1, if it is known


Draw = Callable[[Status, str], None]  # with the time that has passed
Canvas = Callable[[], AbstractContextManager[Draw]]


def available_canvas() -> Canvas | None:
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _notebook
    return _terminal if sys.stderr is not None and sys.stderr.isatty() else None


@contextmanager
def live(canvas: Canvas, status: Callable[[], Status]) -> Iterator[None]:
    started, finished = time.monotonic(), threading.Event()

    def animate() -> None:
        if finished.wait(_PATIENCE):
            return
        with canvas() as draw:
            while not finished.is_set():
                minutes, seconds = divmod(int(time.monotonic() - started), 60)
                draw(status(), f"{minutes}:{seconds:02}")
                finished.wait(_SECONDS_PER_FRAME)

    painter = threading.Thread(target=animate, name="daskkm-progress", daemon=True)
    painter.start()
    try:
        yield
    finally:
        finished.set()
        painter.join()


@contextmanager
def _terminal() -> Iterator[Draw]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    console = Console(stderr=True)

    def draw(status: Status, elapsed: str) -> None:
        width = min(28, console.width // 5)
        bar = ProgressBar(1, status.done or 0, width, pulse=status.done is None, complete_style="cyan")
        text = Text.assemble((elapsed, "dim"), " ", status.text, no_wrap=True)
        text.truncate(max(1, console.width - width - 2), overflow="ellipsis")
        line = Table.grid(padding=(0, 1))
        line.add_row(bar, text)
        screen.update(line, refresh=True)

    # What is printed meanwhile goes above the bar, unless it is bound for a file or a pipe.
    with Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as screen:
        yield draw


@contextmanager
def _notebook() -> Iterator[Draw]:
    """A plain <progress> element that is updated in place, which needs no widgets."""
    from IPython.display import display

    handle = display({"text/plain": ""}, raw=True, display_id=True)

    def draw(status: Status, elapsed: str) -> None:
        value = "" if status.done is None else f' value="{status.done:.3f}"'
        bar = f'<progress{value} style="width: 16em; vertical-align: middle"></progress>'
        text = f"{elapsed} {status.text}"
        handle.update({"text/html": f"{bar} <code>{escape(text)}</code>", "text/plain": text}, raw=True)

    try:
        yield draw
    finally:
        handle.update({"text/plain": ""}, raw=True)
