"""How kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit
from numba.extending import register_jitable

# Numba notices edits to a kernel's own file only, so the cache is named after all kernel sources.
_PACKAGE = Path(__file__).parents[1]
_TEXTS = (
    path.read_bytes() for folder in ("simd", "backends") for path in sorted((_PACKAGE / folder).rglob("*.py"))
)
_SOURCES = zlib.crc32(b"".join(text for text in _TEXTS if b"daskkm.simd" in text or b"numba" in text))

# Kernels never allocate. Without reference counts, passing an array to a helper costs nothing.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INTERNAL: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    function.__qualname__ += f"_{_SOURCES:08x}"
    compiled = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder is writable: compile in each process instead.
        compiled.enable_caching()
    return compiled


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call. It is inlined into them."""
    return njit(forceinline=True, **_INTERNAL)(function)


def shared(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let kernels call a function that Python calls too."""
    return register_jitable(forceinline=True, **_INTERNAL)(function)  # type: ignore[no-any-return]


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop that only kernels call. It stays a function, so it has the registers to itself."""
    return njit(**_INTERNAL)(function)
