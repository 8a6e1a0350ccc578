"""Compiled kernels on disk, one file for each kernel, signature and CPU.

Numba's own cache numbers its files through an index. Two processes that fill it at once can take the same
number, and from then on one runs the other's code. Here a file's name says all that its contents depend on.
"""

import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

from daskkm.simd.cpu import FAMILIES, HOST

_config: Any = numba.config  # Numba's settings are made at run time.


class _Files(IndexDataCacheFile):
    def load(self, key: Any) -> Any:
        signature, (system, *_), code = key
        kin = [(signature, (system, *cpu), code) for cpu in FAMILIES.values() if HOST.can_run_code_for(cpu)]
        for candidate in (key, *kin):
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                return self._load_data(self._name_of(candidate))

    def save(self, key: Any, data: Any) -> None:
        os.makedirs(self._cache_path, exist_ok=True)
        self._save_data(self._name_of(key), data)

    def _name_of(self, key: Any) -> str:
        """The key has the signature, and the CPU's name and features."""
        digest = hashlib.sha256(repr((key, numba.__version__)).encode()).hexdigest()[:16]
        return f"{self._index_name.removesuffix('.nbi')}.{digest}.nbc"


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        if _config.CACHE_DIR:  # Names say all, so copies of the package at other paths can share the files.
            self._cache_path = os.path.join(_config.CACHE_DIR, "daskkm")
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, None)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        signature, (system, cpu_name, _), code = super()._index_key(sig, codegen)
        return signature, (system, cpu_name, HOST.features), code

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import all that it knows how to compile, in a third of a warm start's time."""
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # With a full disk, the next process compiles again.
            super().save_overload(sig, data)
