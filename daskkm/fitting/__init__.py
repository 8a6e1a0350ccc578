"""The driver: seeding, swaps, the Lloyd loop and the choice of k."""
