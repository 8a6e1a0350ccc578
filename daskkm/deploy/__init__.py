"""Starts Dask's own clusters with safe defaults, or joins a running one."""
