"""What the CPU offers to kernels."""

import platform
from typing import Any, NamedTuple

from numba import config
from numba.core.codegen import get_host_cpu_features
from numpy._core._multiarray_umath import __cpu_features__

_config: Any = config  # Numba's settings are made at run time.

IS_ARM = platform.machine().lower() in ("aarch64", "arm64")


class Cpu(NamedTuple):
    name: str  # as LLVM knows it
    features: str  # such as "+avx2,-avx512f"

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def lanes(self) -> int:
        """Float32 values in a register, or in two narrower ones."""
        return 16 if self.has("avx512bw") else 8

    @property
    def has_pairs(self) -> bool:
        """Whether it multiplies and adds pairs of int16 at least as fast as float32."""
        return IS_ARM or self.has("avx2")

    @property
    def has_quads(self) -> bool:
        """Whether one instruction multiplies and adds fours of int8."""
        return self.has("dotprod" if IS_ARM else "avx512vnni" if self.lanes == 16 else "avxvnni")

    def can_run_code_for(self, other: "Cpu") -> bool:
        """Python code lays out data for the host's vectors, so those must be the same too."""
        same = (self.lanes, self.has_pairs, self.has_quads) == (other.lanes, other.has_pairs, other.has_quads)
        return same and all(self.has(feature[1:]) for feature in other.features.split(","))


def _host() -> Cpu:
    features = _config.CPU_FEATURES
    if features is None:
        features = get_host_cpu_features()
        if IS_ARM and __cpu_features__.get("ASIMDDP"):  # LLVM does not look for this one.
            features = f"{features},+neon,+dotprod".lstrip(",")
    return Cpu(_config.CPU_NAME or "host", features)


HOST = _host()

_V3 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
_V4 = f"{_V3},+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"

# Code for a family runs on any of its members, so an image can be compiled without knowing its machines.
FAMILIES = (
    {"NEON with dot products": Cpu("generic", "+neon,+dotprod")}
    if IS_ARM
    else {
        "AVX2": Cpu("x86-64-v3", _V3),
        "AVX2 with VNNI": Cpu("x86-64-v3", f"{_V3},+avxvnni"),
        "AVX-512": Cpu("x86-64-v4", _V4),
        "AVX-512 with VNNI": Cpu("x86-64-v4", f"{_V4},+avx512vnni"),
    }
)
