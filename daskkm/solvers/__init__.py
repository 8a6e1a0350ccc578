"""The driver's side of a fit: preparing the rows, starts, Lloyd's loop, choosing k and checkpoints."""
