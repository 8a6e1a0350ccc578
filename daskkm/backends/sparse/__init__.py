"""The back end for sparse rows. Its centres and totals are sparse too."""
