"""Runs a step over all rows and reduces the results, on threads or on a cluster."""
