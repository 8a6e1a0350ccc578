"""Every input becomes a source of chunks, and results go back out as files."""
