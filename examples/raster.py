"""Turn a satellite-like scene in Zarr into a map of land cover, also in Zarr. Neither is ever loaded whole.

Usage: python raster.py [SIDE]. The scene has SIDE × SIDE pixels in four bands. It needs the zarr extra.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.array as da
import numpy as np
import zarr

import daskkm

SIDE = int(sys.argv[1]) if len(sys.argv) > 1 else 4000
NODATA = 0
COVERS = {  # reflectance × 10,000 in blue, green, red and near infrared
    "water": [500, 600, 400, 300],
    "forest": [400, 700, 500, 3200],
    "soil": [1200, 1600, 2100, 2600],
}


def make_scene(path: Path) -> None:
    """Rings of water, forest and soil, with one corner that the satellite did not see."""
    y, x = (da.linspace(-1, 1, SIDE, chunks=512)[at] for at in (np.s_[:, None], np.s_[None, :]))
    cover = da.digitize(da.hypot(x, y), np.array([0.4, 0.9]))
    bands = da.stack([da.choose(cover, band) for band in zip(*COVERS.values(), strict=True)])
    noise = da.random.default_rng(0).integers(-200, 200, bands.shape, chunks=bands.chunks)
    da.where(x + y > 1.5, NODATA, bands + noise).astype(np.uint16).to_zarr(path)


with TemporaryDirectory() as scratch:
    make_scene(Path(scratch, "scene.zarr"))

    scene = daskkm.read_array(Path(scratch, "scene.zarr"), feature_axis=0, nodata=NODATA)
    model = daskkm.KMeans(3, memory_limit="500MB", random_state=0).fit(scene)
    model.labels_.astype(np.int8).to_zarr(Path(scratch, "cover.zarr"))

    cover = zarr.open_array(Path(scratch, "cover.zarr"))
    print(f"A map of {cover.shape[0]:,} × {cover.shape[1]:,} pixels")
    places = {"middle": (SIDE // 2, SIDE // 2), "ring": (SIDE // 2, SIDE // 5), "first corner": (0, 0)}
    for place, pixel in places.items():
        center = model.cluster_centers_[cover[pixel]]
        nearest = min(COVERS, key=lambda name: np.linalg.norm(center - COVERS[name]))
        print(f"The {place} is {nearest}: cluster {cover[pixel]}, centre {center.round()}")
    print(f"The last corner has no data: {cover[-1, -1]}")
