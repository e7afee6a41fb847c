"""Windows of GeoTIFF tiles, against rasterio."""

import numpy as np
import pytest
from rasterio import Affine

from tests.loading import load, pipeline
from tests.tiles import FINE, geotiff, random_tile, read_window, write_folder, write_parquet

PORTS = ("image", "corner", "coordinates", "clouds", "buildings_weight", "land_cover_weight")
TILES = {"use": "major_tom", "root": "d", "window": 40}
TILED = {"tiled": True, "blockxsize": 32, "blockysize": 16}
PLACE = Affine(10, 0, 300_000, 0, -10, 5_600_000)


def test_windows_equal_rasterios_in_every_layout_and_from_parquet(yard):
    packings = [{}, {"compress": "lzw"}, {"compress": "deflate"}]
    packings += [packing | {"predictor": 2} for packing in packings[1:]]
    options = [layout | packing for layout in (TILED, {"blockysize": 7}) for packing in packings]
    options += [{"endianness": "big", "compress": "lzw", "predictor": 2}, {"bigtiff": "yes"}]
    zones = ["EPSG:32633", "EPSG:32719", "EPSG:32601"]
    tiles = [random_tile(i, 108, zones[i % 3], **each) for i, each in enumerate(options)]
    for i, tile in enumerate(tiles):
        write_folder(yard.folder / f"d/L2A/1U/{i:02}/product", tile)
    write_parquet(yard.folder / "part.parquet", tiles)

    for table in (TILES, {"use": "major_tom", "files": "part.parquet", "window": 40}):
        ours = load(yard, {"d": table}, PORTS)
        assert len({tuple(corner) for corner in ours["corner"]}) == len(tiles)
        assert not any(ours["buildings_weight"] + ours["land_cover_weight"])
        for i, (top, left) in enumerate(ours["corner"]):
            theirs = read_window(yard.folder / f"d/L2A/1U/{i:02}/product", top, left, 40)
            for port, values in theirs.items():
                assert abs(ours[port][i] - values.numpy()).max() < 1e-6, (options[i], port)


def test_only_what_lies_under_the_window_is_decoded(yard):
    tile = random_tile(0, 400, compress="deflate", **TILED)
    write_folder(yard.folder / "d/a", tile)
    before = load(yard, {"d": TILES}, PORTS)
    assert (before["corner"][0] < 340).any()
    (yard.folder / "d/a/B03.tif").write_bytes(tile["B03"][:-100])
    assert (load(yard, {"d": TILES}, PORTS)["image"][0] == before["image"][0]).all()


def test_pixels_without_data_make_no_nan(yard):
    empty = geotiff(np.full((40, 40), np.nan, "float32"), "EPSG:32633", PLACE, nodata=np.nan)
    write_folder(
        yard.folder / "d/a", random_tile(0, 40) | dict.fromkeys([*FINE, "cloud_mask"], empty)
    )
    ours = load(yard, {"d": TILES}, PORTS)
    assert all(np.isfinite(values).all() for values in ours.values())
    assert not ours["image"][0][:4].any() and ours["image"][0][4:].all()


def garbled(data):
    return data[: len(data) // 2] + bytes(40) + data[len(data) // 2 + 40 :]


@pytest.mark.parametrize(
    ("band", "change", "words"),
    [
        ("B8A", None, "d/a lacks the band B8A.tif"),
        ("B02", None, "d/a lacks the band B02.tif"),
        (
            "B05",
            lambda tile: tile["B04"],
            "B05.tif has 40 x 40 pixels, but beside B02 it needs 20 x 20",
        ),
        (
            "B02",
            lambda tile: tile["B05"],
            "B02.tif has 20 x 20 pixels, fewer than the window of 40",
        ),
        ("B03", lambda tile: tile["B03"][:900], "B03.tif is damaged in its strip 0"),
        ("B03", lambda tile: garbled(tile["B03"]), "B03.tif is damaged in its strip 0"),
        ("B11", lambda tile: b"<html>", "B11.tif is no TIFF file"),
    ],
)
def test_a_bad_band_is_named(yard, band, change, words):
    tile = random_tile(0, 40, compress="deflate")
    tile = tile | {band: change(tile)} if change else {k: v for k, v in tile.items() if k != band}
    write_folder(yard.folder / "d/a", tile)
    assert words in yard.fails("eval", pipeline(yard, {"d": TILES}), status=1)
