"""Numba kernels. Nothing here knows Dask or Arrow."""
