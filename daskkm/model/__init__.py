"""A fit's settings, the space that it clusters in, its result, and the result's file."""
