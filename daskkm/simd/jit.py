"""How kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit, types
from numba.extending import register_jitable

from daskkm.simd.cache import KernelCache
from daskkm.simd.compiler import KernelCompiler, PartCompiler
from daskkm.simd.sources import digest_of

# Kernels never allocate. Without reference counts, passing an array to a helper costs nothing.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INTERNAL: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": PartCompiler}

KERNELS: list[Any] = []  # those of the modules that have been imported


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    compiled = njit(nogil=True, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    with suppress(OSError, RuntimeError):  # With no source, or no writable folder, each process compiles.
        function.__qualname__ += f"_{digest_of(Path(function.__code__.co_filename))}"
        compiled._cache = KernelCache(function)
    KERNELS.append(compiled)
    return compiled


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call. It is inlined into them."""
    return _part(function, forceinline=True)


def shared(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let kernels call a function that Python calls too."""
    return register_jitable(forceinline=True, **_INTERNAL)(function)  # type: ignore[no-any-return]


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop that only kernels call. It stays a function, so it has the registers to itself."""
    return _part(function)


def _part(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Numba would compile it anew for each constant that it is called with."""
    compiled = njit(**options, **_INTERNAL)(function)
    template_for = compiled.get_call_template
    compiled.get_call_template = lambda args, named: template_for(tuple(map(types.unliteral, args)), named)
    return compiled
