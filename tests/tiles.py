"""Generated tiles in Major TOM's layouts, written by GDAL. Run alone, it writes the embedded."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import rasterio
import torch
from numpy.typing import NDArray
from rasterio import Affine, warp
from rasterio.windows import Window
from torch.nn import functional

FINE, COARSE = ["B02", "B03", "B04", "B08"], ["B05", "B06", "B07", "B8A", "B11", "B12"]
LAND_CODES = [10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 100]
# Water, forest, crops and towns: WorldCover's code, and a reflectance for each band.
CODES = np.array([80, 10, 40, 50], "uint8")
SPECTRA = np.array([
    [600, 500, 300, 150, 250, 200, 180, 150, 80, 60],
    [250, 550, 300, 3200, 900, 2400, 3000, 3300, 1500, 650],
    [700, 1200, 1400, 2600, 1700, 2200, 2400, 2700, 3000, 2000],
    [1700, 1800, 2000, 2200, 2050, 2100, 2150, 2200, 2600, 2400],
])  # fmt: skip
Array = NDArray[Any]
Tile = dict[str, bytes]


def geotiff(pixels: Array, crs: str, place: Affine, **options: object) -> bytes:
    height, width = pixels.shape
    with rasterio.MemoryFile() as file:
        with file.open("GTiff", width, height, 1, crs, place, pixels.dtype, **options) as raster:
            raster.write(pixels, 1)
        return bytes(file.read())


def field(draws: np.random.Generator, side: int, cells: int) -> Array:
    coarse = torch.from_numpy(draws.normal(size=(1, 1, cells, cells)))
    return functional.interpolate(coarse, (side, side), mode="bicubic")[0, 0].numpy()


def tile_of(
    kinds: Array, draws: np.random.Generator, crs: str, place: Affine, grain: int, **options: object
) -> Tile:
    """`grain` is the deviation of each pixel's noise, which decides how well the bands compress."""
    side = len(kinds)
    cover = field(draws, side, 2 + side // 64) + draws.normal(-0.5, 1)
    mask = np.select([cover > 1, cover > 0.4, cover < -2], [1, 2, 3], 0).astype("uint8")
    light = 1 + 0.1 * field(draws, side, side // 8)
    bands = SPECTRA[kinds] * light[..., None] + draws.normal(0, grain, (side, side, 10))
    bands = (
        bands * np.array([1, 0.1, 0.6, 0.4])[mask, None] + np.array([0, 5000, 1500, 0])[mask, None]
    )
    tile = {"cloud_mask": geotiff(mask, crs, place, **options)}
    for name, band in zip(FINE + COARSE, bands.clip(1).transpose(2, 0, 1), strict=True):
        step = 1 if name in FINE else 2
        pixels = band.reshape(side // step, step, -1, step).mean((1, 3)).astype("uint16")
        tile[name] = geotiff(pixels, crs, place @ Affine.scale(step), **options)
    return tile


def random_tile(seed: int, side: int, crs: str = "EPSG:32633", **options: object) -> Tile:
    draws = np.random.default_rng(seed)
    kinds = np.digitize(field(draws, side, 2 + side // 24), [-0.7, 0, 0.7])
    place = Affine(10, 0, 300_000 + 2000 * seed, 0, -10, 5_600_000)
    return tile_of(kinds, draws, crs, place, 60, **options)


def write_folder(folder: Path, tile: Tile) -> None:
    folder.mkdir(parents=True)
    for name, contents in tile.items():
        (folder / f"{name}.tif").write_bytes(contents)


def write_parquet(path: Path, tiles: list[Tile]) -> None:
    rows = [{"product_id": f"GENERATED_{i}", **tile} for i, tile in enumerate(tiles)]
    pq.write_table(pa.Table.from_pylist(rows), path, 1, compression="zstd", write_statistics=False)


def read_window(folder: Path, top: int, left: int, side: int) -> dict[str, torch.Tensor]:
    """What rasterio makes of a window of one tile."""
    parts = {}
    for name in [*FINE, *COARSE, "cloud_mask"]:
        step = 2 if name in COARSE else 1
        with rasterio.open(folder / f"{name}.tif") as raster:
            window = Window(left // step, top // step, side // step, side // step)
            parts[name] = torch.from_numpy(raster.read(1, window=window).astype("float32"))
            if name == "B02":
                x, y = raster.transform @ (left + side / 2, top + side / 2)
                (longitude,), (latitude,) = warp.transform(raster.crs, "EPSG:4326", [x], [y])
    coarse = torch.stack([parts[name] for name in COARSE])[None]
    doubled = functional.interpolate(coarse, scale_factor=2, mode="bilinear")[0]
    angles = torch.tensor([2 * (latitude + 90), longitude + 180], dtype=torch.float64).deg2rad()
    return {
        "image": torch.cat([torch.stack([parts[name] for name in FINE]), doubled]) / 10000,
        "coordinates": (torch.stack([angles.sin(), angles.cos()], 1).flatten().float() + 1) / 2,
        "clouds": parts["cloud_mask"].long().flatten().bincount(minlength=4) / side**2,
    }


def write_embedded(folder: Path, count: int = 40, side: int = 64) -> None:
    """Tiles of one landscape, which the two rasters cover."""
    draws = np.random.default_rng(0)
    world = np.digitize(field(draws, 900, 14), [-0.7, 0, 0.7]).astype("uint8")
    degrees = Affine(2e-4, 0, 15.0, 0, -1.25e-4, 50.1)
    packed = {"compress": "deflate", "tiled": True, "blockxsize": 64, "blockysize": 64}
    for name, pixels in (("land_cover", CODES[world]), ("buildings", np.uint8(80) * (world == 3))):
        (folder / f"{name}.tif").write_bytes(geotiff(pixels, "EPSG:4326", degrees, **packed))
    tiles = []
    for number in range(count):
        place = Affine(
            10, 0, 500_400 + 1400 * (number % 8), 0, -10, 5_549_000 - 2200 * (number // 8)
        )
        kinds = np.zeros((side, side), "uint8")
        warp.reproject(
            world, kinds, degrees, src_crs="EPSG:4326", dst_transform=place, dst_crs="EPSG:32633"
        )
        tiles.append(tile_of(kinds, draws, "EPSG:32633", place, 0, compress="deflate", predictor=2))
    write_parquet(folder / "tiles.parquet", tiles)


if __name__ == "__main__":
    write_embedded(Path(__file__).resolve().parent.parent / "pipelines/data/generated-tiles")
