"""Measures memory from outside the code that uses it."""

import threading
from collections.abc import Callable
from typing import Any

import psutil


def peak_growth(call: Callable[[], Any]) -> tuple[int, Any]:
    """By how many bytes the process's resident memory rose during the call, sampled every 2 ms."""
    process, done = psutil.Process(), threading.Event()
    before = peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.002):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = call()
    finally:
        done.set()
        watcher.join()
    return peak - before, result
