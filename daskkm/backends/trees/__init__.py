"""Trees of centres: their shape, the descent of rows through them, and bisection."""
