"""Compiling, for other CPUs, the kernels that this process has run."""

import os
import pickle
import subprocess
import sys
from importlib import import_module

from daskkm.simd.cpu import Cpu
from daskkm.simd.jit import KERNELS


def compile_for(cpu: Cpu) -> None:
    """Numba fixes its CPU as it is imported, so another process does it. That one runs none of the code."""
    wanted = [(kernel.__module__, kernel.__name__, kernel.signatures) for kernel in KERNELS]
    environment = os.environ | {"NUMBA_CPU_NAME": cpu.name, "NUMBA_CPU_FEATURES": cpu.features}
    subprocess.run([sys.executable, "-m", __name__], input=pickle.dumps(wanted), env=environment, check=True)


if __name__ == "__main__":
    for module, name, signatures in pickle.load(sys.stdin.buffer):
        for signature in signatures:
            getattr(import_module(module), name).compile(signature)
