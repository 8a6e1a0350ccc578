"""Where tasks run: on threads, or on the workers of a cluster."""
