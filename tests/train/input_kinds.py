"""A pipeline for each kind of input, with a file that stays readable if one byte is edited."""

import io
import json
import shutil

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from safetensors.numpy import save
from tokenizers import Tokenizer, models

from tests.harness import BUILD
from tests.parity.steps import overlay
from tests.pictures import photo
from tests.shards import encoded, write_records, write_tars
from tests.tiles import random_tile, write_folder

# Each file holds these bytes somewhere, and the test edits one of them.
FILLING = b"d" * 256
TEXT = FILLING.decode()
FLOATS = np.frombuffer(FILLING, "float32")
# Decoders stop at the end of an image, so what follows it can change freely.
IMAGE = encoded(photo(1, (8, 8)), "PNG") + FILLING

BASE = {
    "run": {"steps": 4, "batch_size": 2, "threads": 1, "validate": ["val"]},
    "dataset.train": {"use": "mix", "sources": ["val"]},
    "dataset.val": {"use": "synthetic", "size": 2},
    "model.net": {"use": "blind"},
    "loss.fit": {"use": "mse", "in": {"prediction": "net.y", "target": "net.y"}},
    "optimizer.main": {"use": "sgd", "lr": 0.1},
    "callback.saboteur": {"use": "saboteur"},
}


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def tokenizer(yard):
    vocabulary = {"d": 0, "<|endoftext|>": 1, TEXT + "!": 2}
    yard.write("t/tokenizer.json", Tokenizer(models.BPE(vocabulary, [])).to_str())
    yard.write("t/tokenizer_config.json", json.dumps({"eos_token": "<|endoftext|>", "note": TEXT}))
    yard.write("book.txt", TEXT)
    return {"use": "text", "files": "book.txt", "length": 8, "tokenizer": "t"}


def write_parquet(yard):
    table = pa.table({"text": [TEXT, "b"]})
    parquet.write_table(
        table, yard.folder / "a.parquet", compression="none", write_statistics=False
    )
    return {"use": "parquet", "files": "a.parquet"}


def write_tile(yard):
    tile = random_tile(0, 40)
    write_folder(yard.folder / "d/a", tile | {"B03": tile["B03"] + FILLING})
    return {"use": "major_tom", "root": "d", "window": 8}


def write_shards(yard):
    write_tars(yard.folder / "d", [{"__key__": "a", "png": IMAGE, "txt": "A"}], 9)
    return {"use": "webdataset", "files": "d"}


def write_tfrecord(yard):
    """Only its checksums can tell, since the record that the pipeline reads is another."""
    write_records(yard.folder / "d/a.tfrecord", [FLOATS * 0, FLOATS], [0, 1])
    return {"use": "tfrecord", "files": "d/a.tfrecord", "limit": 1}


def files(contents, /, **table):
    def write(yard):
        for name, data in contents.items():
            yard.write(name, data)
        return table

    return write


IMAGE_ROWS = {"a.png": IMAGE, "rows.csv": f"image,text\na.png,{TEXT}\n"}
JSON_ROWS = {"a.png": IMAGE, "rows.jsonl": json.dumps({"image": "a.png", "text": TEXT})}
NOTES = {
    "images": [{"id": 1, "file_name": "a.png"}],
    "annotations": [{"image_id": 1, "category_id": 0}],
    "categories": [{"id": 0, "name": "Apis"}],
}
IDX = b"\0\0\x08\x02" + (4).to_bytes(4, "big") + (64).to_bytes(4, "big") + FILLING
CIFAR = {"c/cifar-100-binary/train.bin": b"\1\1" + FILLING * 12}
BYTES = {"tokenizer": "builtin:bytes", "length": 8}

# For each kind: the file to edit, and a function that writes the files and gives the dataset.
DATA = {
    "idx": ("x", files({"x": IDX}, use="idx", images="x")),
    "npy": ("d/a.npy", files({"d/a.npy": npy(FLOATS.reshape(4, 16))}, use="npy", images="d")),
    "cifar": (*CIFAR, files(CIFAR, use="cifar100", path="c")),
    "image folder": ("d/x/a.png", files({"d/x/a.png": IMAGE}, use="image_folder", root="d")),
    "table": ("rows.csv", files(IMAGE_ROWS, use="table", path="rows.csv")),
    "image of a table": ("a.png", files(IMAGE_ROWS, use="table", path="rows.csv")),
    "json": ("rows.jsonl", files(JSON_ROWS, use="json", files="*.jsonl")),
    "image of a row": ("a.png", files(JSON_ROWS, use="json", files="*.jsonl", images="image")),
    "inaturalist": (
        "a.png",
        files(
            {"a.png": IMAGE, "a.json": json.dumps(NOTES)}, use="inaturalist", annotations="a.json"
        ),
    ),
    "parquet": ("a.parquet", write_parquet),
    "webdataset": ("d/00000.tar", write_shards),
    "tfrecord": ("d/a.tfrecord", write_tfrecord),
    "tiles": ("d/a/B03.tif", write_tile),
    "text": ("d/a.txt", files({"d/a.txt": TEXT}, use="text", files="d", **BYTES)),
    "tokenizer": ("t/tokenizer.json", tokenizer),
    "template": ("t/tokenizer_config.json", tokenizer),
}


def weights(yard):
    yard.write("w.safetensors", save({"weight": FLOATS}))
    return "w.safetensors", "model.net", {"model.net.weights": "w.safetensors"}


def plugin(yard):
    path = yard.write("mine/tagged.so", b"")
    shutil.copy(BUILD / "tests/abi/matching.so", path)
    path.write_bytes(path.read_bytes() + FILLING)
    return path, "callback.mine", {"plugins.paths": ["mine"], "callback.mine.use": "tagged"}


def python(yard):
    """The edit is in a module that the pipeline's own module imports."""
    yard.write("helper.py", f"NOTE = '{TEXT}'\n")
    yard.write("mine.py", "import helper\ndef loss(y):\n    return y.square()\n")
    loss = {"use": "python", "target": "mine:loss", "in": {"y": "net.y"}}
    return "helper.py", "loss.mine", {"loss.mine": loss}


OTHERS = {"weights": weights, "plugin": plugin, "python": python}
KINDS = [*DATA, *OTHERS]


def prepare(yard, kind):
    """Gives the pipeline's files, the file to edit, and the stage that reads it."""
    if kind in DATA:
        path, stage, tables = DATA[kind][0], "dataset.val", {"dataset.val": DATA[kind][1](yard)}
    else:
        path, stage, tables = OTHERS[kind](yard)
    return [overlay(yard, BASE, "base.toml"), overlay(yard, tables)], yard.folder / path, stage
