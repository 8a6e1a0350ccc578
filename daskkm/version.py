"""The release. The driver and all workers must have the same one."""

__version__ = "0.2.0"
