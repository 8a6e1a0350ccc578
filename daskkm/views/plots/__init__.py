"""Plots on matplotlib axes. Nothing outside this package imports matplotlib."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError:
    raise ModuleNotFoundError(
        'Plots and reports need matplotlib. In a clone of daskkm, run: pip install ".[plot]"',
        name="matplotlib",
    ) from None
