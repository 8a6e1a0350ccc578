"""Scoring each k, and picking the best."""
