"""Progress, tables, plots and HTML."""
