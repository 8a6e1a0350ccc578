"""What every back end shares, since the same bits depend on it: distances, sums and row hashes."""
