"""Ways to cut a grid into boxes that respect the tiles in which it is stored."""

from __future__ import annotations

from itertools import accumulate, pairwise, product
from math import prod

Shape = tuple[int, ...]
Box = tuple[slice, ...]
Lengths = tuple[tuple[int, ...], ...]  # along each axis, as Dask gives its chunks


def shape_of(box: Box) -> Shape:
    return tuple(span.stop - span.start for span in box)


def boxes_of(lengths: Lengths) -> list[Box]:
    """In row-major order."""
    spans = ([slice(*ends) for ends in pairwise(accumulate(along, initial=0))] for along in lengths)
    return list(product(*spans))


def band_lengths(shape: Shape, tile: Shape, enough: int, most: int) -> Lengths:
    """Boxes that are each a run of the flattened grid: of whole tiles, unless that passes `most` pixels."""
    axis = next(axis for axis in range(len(shape)) if prod(shape[axis + 1 :]) <= most)
    inner, size = prod(shape[axis + 1 :]), shape[axis]
    wholes = _cut(size, tile[axis] * max(1, enough // (inner * tile[axis])))
    parts = (_cut(whole, -(-whole // -(-whole // (most // inner)))) for whole in wholes)
    along = tuple(length for lengths in parts for length in lengths)
    return (*((1,) * size for size in shape[:axis]), along, *((size,) for size in shape[axis + 1 :]))


def tile_lengths(shape: Shape, tile: Shape, enough: int, most: int) -> Lengths:
    """Boxes of one size: small tiles joined up to `enough` pixels, and large ones cut down to `most`."""
    sizes = list(map(min, shape, tile))
    for axis in reversed(range(len(shape))):
        sizes[axis] = min(shape[axis], sizes[axis] * max(1, min(enough, most) // prod(sizes)))
    for axis in range(len(shape)):
        while prod(sizes) > most and sizes[axis] > 1:
            sizes[axis] = -(-sizes[axis] // 2)
    return tuple(map(_cut, shape, sizes))


def parts_of(box: Box, lengths: Lengths) -> list[Box]:
    """The box, cut where the boxes of these lengths meet."""
    inner = (
        [end for end in accumulate(along) if span.start < end < span.stop]
        for span, along in zip(box, lengths, strict=True)
    )
    spans = (
        [slice(*ends) for ends in pairwise([span.start, *cuts, span.stop])]
        for span, cuts in zip(box, inner, strict=True)
    )
    return list(product(*spans))


def _cut(size: int, step: int) -> tuple[int, ...]:
    return tuple(min(step, size - first) for first in range(0, size, step))
