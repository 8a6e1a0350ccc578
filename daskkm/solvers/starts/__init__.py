"""The centres that Lloyd's algorithm starts from."""
