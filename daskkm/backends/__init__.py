"""The arithmetic on rows in memory. Nothing here knows Dask or Arrow."""
