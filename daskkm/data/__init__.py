"""Every source of rows becomes a Dataset; labels go back out as Parquet."""
