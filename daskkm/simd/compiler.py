"""Numba's compiler, with each kernel optimised once and as a whole.

Numba optimises every function and makes machine code of it, and then does both again in each caller.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from daskkm.simd.activity import announce_compiling
from daskkm.simd.cpu import HOST, IS_ARM


class PartCompiler(Compiler):
    """For a function that only kernels call."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Part(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class KernelCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Whole(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        announce_compiling()
        with _without_collections():
            return super().compile_extra(function)


class _Library(JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        if IS_ARM and HOST.has_quads:  # LLVM knows of them only if it knows the CPU's name.
            for function in module.functions:
                if not function.is_declaration:  # llvmlite's own `add` takes no attribute with a value.
                    set.add(function.attributes, f'"target-features"="{HOST.features}"')
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """The passes over the whole kernel include these."""


class _Part(_Library):
    """Stays as plain LLVM code until a kernel takes it in."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:  # LLVM would inline a routine that has only one caller.
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> "_Part":
        return self

    def set_env(self, *_: Any) -> None:
        """Numba asks this of `codegen`, for the Python objects that machine code uses."""


class _Whole(_Library):
    def finalize(self) -> None:
        self._own = {function.name for function in self.get_defined_functions()}
        # The linker takes in only what is called already, so callers go first.
        self._linking_libraries = list(dict.fromkeys(_callees_first(self)))[::-1]
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self.get_defined_functions():
            if function.name not in self._own:  # LLVM draws conclusions only from what none can replace.
                function.linkage = "internal"
        manager, builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, builder)


def _callees_first(library: Any) -> Iterator[Any]:
    for callee in dict.fromkeys(library._linking_libraries):
        if isinstance(callee, _Part):
            yield from _callees_first(callee)
        yield callee


@contextmanager
def _without_collections() -> Iterator[None]:
    """Compiling makes millions of objects, and the garbage collector would take a tenth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
