"""TFRecord and .npy files from other writers."""

import gzip
import os

import numpy as np
import pytest
import tfrecord

from tests.loading import load, pipeline
from tests.shards import write_records

LATENTS = np.random.default_rng(0).normal(size=(7, 4, 3, 2)).astype("float32")
LABELS = [3, 0, 999, 5, 128, 1, 2]
RECORDS = {"use": "tfrecord", "files": "r", "classes": 1000}
ARRAYS = {"use": "npy", "images": "x.npy", "labels": "y.npy", "classes": 1000}


@pytest.fixture
def shard(yard):
    write_records(yard.folder / "r/a.tfrecord", LATENTS[:3], LABELS[:3])
    write_records(yard.folder / "r/b.tfrecord", LATENTS[3:], LABELS[3:])
    return yard.folder / "r/b.tfrecord"


def assert_read(yard, table, latents=LATENTS):
    found = load(yard, {"d": table}, ("image", "label"))
    assert (np.stack(found["image"]) == latents).all() and found["label"] == LABELS


def test_serialised_tensors_are_read(yard, shard):
    assert_read(yard, RECORDS)


def test_lists_of_numbers_and_text_are_read(yard):
    writer = tfrecord.TFRecordWriter(str(yard.folder / "a.tfrecord"))
    writer.write(
        {"f": ([0.5, -2], "float"), "i": ([-1, 2**40], "int"), "t": ("né".encode(), "byte")}
    )
    writer.close()
    table = {
        "use": "tfrecord",
        "files": "a.tfrecord",
        "features": {name: name for name in "fit"},
        "texts": "t",
    }
    found = load(yard, {"d": table}, "fit")
    assert [found["f"][0].tolist(), found["i"][0].tolist(), found["t"]] == [
        [0.5, -2],
        [-1, 2**40],
        ["né"],
    ]


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path, at: flip(path, at + 60), "b.tfrecord at offset {}: the record is damaged"),
        (
            lambda path, at: flip(path, at + 1),
            "b.tfrecord: the length of the record at offset {} is damaged",
        ),
        (
            lambda path, at: os.truncate(path, at + 20),
            "b.tfrecord is truncated in the record at offset {}",
        ),
        (
            lambda path, at: path.write_bytes(gzip.compress(path.read_bytes())),
            "b.tfrecord is compressed with gzip",
        ),
    ],
)
def test_a_damaged_record_is_named_with_shard_and_offset(yard, shard, spoil, words):
    second = int.from_bytes(shard.read_bytes()[:8], "little") + 16
    spoil(shard, second)
    assert words.format(second) in yard.fails("eval", pipeline(yard, {"d": RECORDS}), status=1)


def test_a_wrong_label_shape_or_feature_is_explained(yard, shard):
    def fault(table):
        return yard.fails("eval", pipeline(yard, {"d": table}), status=1)

    assert "its label 999 is out of the range 0 to 9" in fault(RECORDS | {"classes": 10})
    assert "no feature 'z', only 'x' 'y'" in fault(RECORDS | {"features": {"image": "z"}})
    write_records(shard, [LATENTS[0].T], [1])
    assert (
        "b.tfrecord at offset 0: its image is float32 [2, 3, 4], and not of the shape [4, 3, 2]"
        in fault(RECORDS)
    )


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f2", "<f8"])
def test_arrays_are_read_in_any_type_and_byte_order(yard, dtype):
    np.save(yard.folder / "x.npy", LATENTS.astype(dtype))
    np.save(yard.folder / "y.npy", np.array(LABELS, ">u2"))
    assert_read(yard, ARRAYS, LATENTS.astype(dtype))


def test_a_file_for_each_sample_is_read(yard):
    for folder, rows in (("x", LATENTS), ("y", np.array(LABELS))):
        (yard.folder / folder).mkdir()
        for i, row in enumerate(rows):
            np.save(yard.folder / folder / f"{i}.npy", row[None])
    assert_read(yard, ARRAYS | {"images": "x", "labels": "y", "per_file": True})


def test_arrays_that_would_be_misread_are_refused(yard):
    file = pipeline(yard, {"d": ARRAYS})
    np.save(yard.folder / "y.npy", LABELS)
    for array, status, words in (
        (LATENTS.astype(object), 1, "x.npy: it holds no plain numbers"),
        (LATENTS[1:], 2, "7 labels for 6 images"),
    ):
        np.save(yard.folder / "x.npy", array)
        assert words in yard.fails("eval", file, status=status)
    os.truncate(yard.folder / "x.npy", 300)
    assert "x.npy: it is truncated" in yard.fails("eval", file, status=1)
