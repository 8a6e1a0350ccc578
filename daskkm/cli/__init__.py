"""The command line. Heavy modules are imported inside the commands, so that --help answers at once."""

from daskkm.cli.app import main

__all__ = ["main"]
