"""How kernels are written and compiled. All use of Numba's private parts is here."""
