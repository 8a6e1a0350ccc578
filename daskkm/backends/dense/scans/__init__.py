"""Nearest centres by rounded scans, with the bounds that make them exact."""
