"""CSV files. DuckDB parses each once, into a scratch copy that is then read as any Parquet is."""
