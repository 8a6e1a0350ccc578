"""The direction in which points vary most, for cutting a set of centres in two."""

import numpy as np


def unit_offsets(centers: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """From the middle, as float32 that is at most 1 in size."""
    offsets = centers - np.median(centers[:: 1 + len(centers) // 64], axis=0)
    offsets *= scales
    offsets /= max(offsets.max(), -offsets.min()) or 1.0
    return offsets.astype(np.float32)


def along_main_axis(points: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
    """Each point's position, by power iteration. Unlike matmul, einsum wakes no BLAS threads."""
    offsets = points - points.mean(axis=0)
    axis = offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()] if guess is None else guess
    for _ in range(3):
        positions = np.einsum("ij,j->i", offsets, axis / (np.sqrt(np.einsum("j,j->", axis, axis)) or 1.0))
        axis = np.einsum("i,ij->j", positions, offsets) / (np.abs(positions).sum() or 1.0)
    return np.asarray(positions)
