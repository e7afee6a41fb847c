"""TIFF, BMP and GIF, deep and many-channel images, arrays, and folders that lose nothing."""

import numpy as np
import pytest
import rasterio
from PIL import Image

from tests.loading import gaps, load, pictures, pipeline, save
from tests.pictures import photo

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SAVED = [("BMP", mode, {}) for mode in ("1", "L", "P", "RGB")]
SAVED += [("GIF", "P", {}), ("GIF", "L", {"interlace": False})]
SAVED += [("TIFF", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA", "CMYK")]
SAVED += [("TIFF", "RGB", {"compression": c}) for c in ("tiff_lzw", "packbits", "jpeg")]
SAVED += [("TIFF", "1", {"compression": "group4"})]


def write_tiff(yard, name, bands, **options):
    (yard.folder / name).parent.mkdir(exist_ok=True)
    count, height, width = bands.shape
    shape = {"count": count, "height": height, "width": width, "dtype": bands.dtype}
    with rasterio.open(yard.folder / name, "w", "GTiff", **shape, **options) as file:
        file.write(bands)


def test_tiff_bmp_and_gif_give_the_pixels_of_pillow(yard):
    files = [
        save(yard, f"p/{i:02}.{kind}", photo(size=(37, 29)).convert(mode), kind, **options)
        for i, (kind, mode, options) in enumerate(SAVED)
    ]
    for file, ours in zip(files, pictures(yard, "p", [[]]), strict=True):
        assert gaps(ours, Image.open(file).convert("RGB")).max() <= 1, file


def test_deep_images_keep_their_values_on_request_and_warn_otherwise(yard):
    deep = np.random.default_rng(0).integers(4096, size=(5, 20, 35), dtype="uint16")
    save(yard, "grey/a.png", Image.fromarray(deep[0]))
    write_tiff(yard, "bands/a.tif", deep, interleave="band", compress="deflate")
    write_tiff(yard, "bands/b.tif", deep, tiled=True, blockxsize=16, blockysize=16)
    write_tiff(yard, "bands/c.tif", deep.astype("float32"), endianness="big")
    folder = {"use": "image_folder", "labels": False, "full_depth": True, "white": 4095}
    datasets = {"a": {"root": "grey", "channels": 1}, "b": {"root": "bands", "channels": 5}}
    seen = load(yard, {name: folder | own for name, own in datasets.items()})["image"]
    for ours, theirs in zip(seen, [deep[:1], deep, deep, deep], strict=True):
        np.testing.assert_allclose(ours * 4095, theirs, atol=1e-3)
    assert "full_depth" not in yard.log

    pictures(yard, "grey", [[]])
    assert "full_depth" in yard.log
    file = pipeline(yard, {"val": folder | {"root": "bands"}})
    assert "it has 5 channels" in yard.fails("eval", file, status=1)


def test_every_layout_that_numpy_saves_for_numbers(yard):
    values = np.arange(24).reshape(2, 1, 3, 4)
    types = ["i1", "u1", "<i2", ">u2", ">i4", "<u4", "<i8", ">u8", "<f2", ">f4", "<f8", "g"]
    arrays = [
        order(values.astype(kind)) for kind in types for order in (np.array, np.asfortranarray)
    ]
    for number, array in enumerate(arrays):
        np.save(yard.folder / f"{number}.npy", array)
    datasets = {f"d{i}": {"use": "npy", "images": f"{i}.npy"} for i in range(len(arrays))}
    np.testing.assert_array_equal(load(yard, datasets, batch=2)["image"], [values] * len(arrays))


def test_a_folder_follows_links_and_names_what_it_passes_over(yard):
    for name in ("root/a/0.png", "elsewhere/1.png", "single.png"):
        save(yard, name, photo(size=(4, 4)))
    (yard.folder / "root/b").symlink_to("../elsewhere")
    (yard.folder / "root/a/linked.png").symlink_to("../../single.png")
    yard.write("root/a/notes.txt", "Not a picture.")
    seen = load(yard, {"val": {"use": "image_folder", "root": "root"}}, ["label"])
    assert seen["label"] == [0, 0, 1]
    assert "(1): a/notes.txt" in yard.log
    (yard.folder / "root/a/gone").symlink_to("nowhere")
    assert "root/a/gone: No such file" in yard.fails("eval", "load.toml", status=1)


def test_parts_are_found_in_an_unpacked_archive(yard):
    for name in ("seg_train/seg_train/cat", "seg_train/seg_train/dog", "seg_test/seg_test/cat"):
        save(yard, f"root/archive/{name}/0.png", photo(size=(4, 4)))
    table = {"use": "image_folder", "root": "root", "part": "train"}
    assert load(yard, {"val": table}, ["label"])["label"] == [0, 1]
    assert "2 classes: 'cat' (1), 'dog' (1)" in yard.log and "seg_test" in yard.log
    file = pipeline(yard, {"val": table | {"root": "root/archive/seg_test/seg_test"}})
    assert "has only the class 'cat'" in yard.fails("eval", file)
