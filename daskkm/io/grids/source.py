"""An image or a cube as a source. Its rows are in row-major order, however it is stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from dask import is_dask_collection
from dask.task_spec import Task, TaskRef

from daskkm.io import arrays, stored_arrays
from daskkm.io.chunks import ChunkGraph, MapEach, map_in_turn, unique_name
from daskkm.io.columns import numbers
from daskkm.io.grids.boxes import Box, Lengths, Shape, band_lengths, boxes_of, shape_of, tile_lengths
from daskkm.io.grids.pixels import Grid, LoadedBox, StoredBox
from daskkm.io.source import Request, Source, positional_names

if TYPE_CHECKING:
    import dask.array as da

_PIECE_BYTES, _LARGEST_BAND_BYTES = 2**22, 2**26

BoxFunction = Callable[[Callable[[], LoadedBox]], np.ndarray]  # It is given the means to load its box.


@dataclass(eq=False)
class Image:
    array: Any
    grid: Grid
    tile: Shape  # what is stored or computed as one
    pixel_bytes: int  # as it is read
    labelled: Any  # the DataArray, if it is one
    counts: list[int] | None = None  # of each band's pixels with data


def open_grid(x: Any, feature_axis: int | str, nodata: float | None) -> GridSource:
    """See `daskkm.read_array` for the arguments."""
    if hasattr(x, "data_vars"):
        raise ValueError("Pass one DataArray: dataset['name'], or dataset.to_dataarray() for all variables.")
    if not isinstance(nodata, Real | None):
        raise ValueError(f"nodata must be a number, NaN or None; got {nodata!r}.")
    labelled = x if hasattr(x, "get_axis_num") and hasattr(x, "coords") else None
    array = x if labelled is None else x.variable if x.chunks is None else x.data
    if not (hasattr(array, "shape") and hasattr(array, "dtype")):
        array = numbers.numeric_array(array, "The array")
    numbers.refuse_sparse(getattr(array, "_meta", array), "x")
    numbers.check_numeric(dtype := np.dtype(array.dtype), "The array")
    if len(array.shape) < 2 or not all(size > 0 for size in array.shape):
        raise ValueError(
            f"Expected an axis of features and at least one more, all of known size above 0; got the shape "
            f"{array.shape}. For one band, add an axis: x[..., None]."
        )
    axis = _axis_number(feature_axis, len(array.shape), getattr(labelled, "dims", ()))
    stored = array.chunksize if is_dask_collection(array) else stored_arrays.tile_shape(array)
    shape, tile = (tuple(np.delete(sizes, axis).tolist()) for sizes in (array.shape, stored))
    is_masked = numbers.is_masked(type(getattr(array, "_meta", array)))
    # A Python number is compared in the array's own type, so 0.1 finds a float32 0.1.
    marks: list[float] = [] if nodata is None else [np.asarray(nodata).item()]
    pixel_bytes = array.shape[axis] * (8 if is_masked else dtype.itemsize)
    pieces = tile_lengths(shape, tile, _PIECE_BYTES // pixel_bytes, prod(shape))
    grid = Grid(
        shape, axis, array.shape[axis], numbers.float_type(dtype), (*marks, *[np.nan] * is_masked), pieces
    )
    return GridSource(Image(array, grid, tile, pixel_bytes, labelled), Request())


def _axis_number(axis: int | str, n_axes: int, names: tuple[Any, ...]) -> int:
    if axis in names:
        return names.index(axis)
    if not (isinstance(axis, Integral) and -n_axes <= int(axis) < n_axes):
        named = f", or one of {names}" if names else ""
        raise ValueError(
            f"feature_axis must be a number from {-n_axes} to {n_axes - 1}{named}; got {axis!r}."
        )
    return int(axis) % n_axes


class GridSource(Source):
    named = False
    data: Image
    grid_shape: Shape

    def __init__(self, data: Image, request: Request) -> None:
        arrays.refuse_names(request)
        super().__init__(data, request)
        self.grid_shape, self._is_dask = data.grid.shape, is_dask_collection(data.array)
        self.in_memory = not (self._is_dask or stored_arrays.can_be_sent(data.array))
        enough, most = (max(1, size // data.pixel_bytes) for size in (_PIECE_BYTES, _LARGEST_BAND_BYTES))
        self._bands = band_lengths(self.grid_shape, data.tile, enough, most)
        self._weights = None
        if request.weight is not None:
            weights = numbers.numeric_array(request.weight, "sample_weight")
            if weights.ndim and weights.shape != self.grid_shape:
                raise ValueError(f"sample_weight.shape == {weights.shape}, expected {self.grid_shape}.")
            self._weights = np.broadcast_to(weights, self.grid_shape)

    @property
    def feature_names(self) -> list[str]:
        return positional_names(self.data.grid.n_features)

    @property
    def dtype(self) -> np.dtype:
        return self.data.grid.dtype

    @property
    def n_rows(self) -> int | None:
        if not self.data.grid.nodata:
            return prod(self.grid_shape)
        return None if self.data.counts is None else sum(self.data.counts)

    @property
    def reader_bytes(self) -> int:
        """A band with its masks, and a piece: as it is stored, decoded and copied."""
        band, piece = (prod(map(max, lengths)) for lengths in (self._bands, self.data.grid.pieces))
        return (band + 3 * piece * (not self._is_dask)) * self.data.pixel_bytes + 3 * band

    def chunks(self, map_each: MapEach = map_in_turn) -> ChunkGraph:
        array, grid, boxes = self.data.array, self.data.grid, boxes_of(self._bands)
        if self._is_dask:
            blocks, name = self._rechunked(self._bands).to_delayed().ravel(), unique_name("rows")
            makers = (partial(LoadedBox.of_block, grid, box, self._weights_in(box)) for box in boxes)
            tasks = [Task((name, i), make, TaskRef(blocks[i].key)) for i, make in enumerate(makers)]
            graph = dict(blocks[0].dask) | {task.key: task for task in tasks}
            lengths = None if grid.nodata else [prod(shape_of(box)) for box in boxes]
            return ChunkGraph(graph, [task.ref() for task in tasks], lengths)
        bands = [StoredBox(grid, array, box, self._weights_in(box)) for box in boxes]
        if not grid.nodata:
            return ChunkGraph.of(bands)
        if self.data.counts is None:
            self.check()
            map_bands = map_in_turn if self.in_memory else map_each
            self.data.counts = map_bands("count", partial(grid.count_in, array), boxes)
        if not any(self.data.counts):
            raise ValueError("No pixel of the array has data: each has the no-data value in some feature.")
        counted = zip(bands, self.data.counts, strict=True)
        return ChunkGraph.of([replace(band, count=count) for band, count in counted if count])

    def check(self) -> None:
        stored_arrays.check_reachable(self.data.array)

    def map_boxes(self, function: BoxFunction, empty: np.ndarray, most_pixels: int) -> da.Array:
        """A lazy result for each pixel, in chunks that follow the array's tiles."""
        import dask.array as da
        from dask.highlevelgraph import HighLevelGraph

        array, grid, name = self.data.array, self.data.grid, unique_name("label")
        lengths = tile_lengths(grid.shape, self.data.tile, _PIECE_BYTES // self.data.pixel_bytes, most_pixels)
        keys = [(name, *index, *[0] * (empty.ndim - 1)) for index in np.ndindex(*map(len, lengths))]
        inputs: list[Any] = [self._rechunked(lengths)] if self._is_dask else []
        layer: dict[Any, Task] = {}
        for key, box in zip(keys, boxes_of(lengths), strict=True):
            if self._is_dask:
                index = list(key[1 : 1 + len(box)])
                index.insert(grid.feature_axis, 0)
                block = TaskRef((inputs[0].name, *index))
                layer[key] = Task(key, partial(_of_block, function, grid, box), block)
            else:
                layer[key] = Task(key, partial(function, StoredBox(grid, array, box).load))
        graph = HighLevelGraph.from_collections(name, layer, inputs)
        chunks = (*lengths, *((size,) for size in empty.shape[1:]))
        return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), empty.dtype))

    def in_own_form(self, results: Any) -> Any:
        """With the dimensions and coordinates of a DataArray, if the input is one."""
        if (labelled := self.data.labelled) is None:
            return results
        import xarray

        of_features = labelled.dims[self.data.grid.feature_axis]
        dims = [dim for dim in labelled.dims if dim != of_features]
        along = [name for name, coordinate in labelled.coords.items() if of_features in coordinate.dims]
        is_labels = results.dtype.kind == "i"
        return xarray.DataArray(
            results,
            labelled.drop_vars(along).coords,
            [*dims, "rank" if is_labels else "cluster"][: results.ndim],
            "cluster" if is_labels else "distance",
        )

    def _rechunked(self, lengths: Lengths) -> da.Array:
        axis = self.data.grid.feature_axis
        return self.data.array.rechunk((*lengths[:axis], -1, *lengths[axis:]), method="tasks")

    def _weights_in(self, box: Box) -> np.ndarray | None:
        return None if self._weights is None else self._weights[box]


def _of_block(function: BoxFunction, grid: Grid, box: Box, block: Any) -> np.ndarray:
    return function(partial(LoadedBox.of_block, grid, box, None, block))
