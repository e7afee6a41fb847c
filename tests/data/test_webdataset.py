"""Tar shards, against the package that writes them."""

import gzip
import os
import subprocess
import tarfile

import numpy as np
import pytest
import webdataset

from tests.loading import gaps, load, pipeline
from tests.pictures import photo
from tests.shards import encoded, write_tars

SHARDS = {"use": "webdataset", "files": "s/{00000..00002}.tar"}


def sample(i):
    kind = "jpg" if i % 2 else "png"
    return {
        "__key__": f"part.{i % 2}/{'é' * 60 * (i == 3)}{i:03}",
        kind: encoded(photo(i % 5, (20 + i, 16)), "JPEG" if i % 2 else "PNG"),
        "txt": f"Caption {i},\nnaïve",
        "cls": i % 3,
        "meta.npy": np.arange(6, dtype="float32").reshape(2, 3) + i,
    }


@pytest.fixture
def shards(yard):
    write_tars(yard.folder / "s", map(sample, range(11)), 4)
    return yard.folder / "s"


def test_samples_equal_the_packages_own(yard, shards):
    theirs = webdataset.WebDataset(str(yard.folder / SHARDS["files"]), shardshuffle=False)
    theirs = list(theirs.decode("rgb8").to_tuple("__key__", "jpg;png", "txt", "cls", "meta.npy"))
    members = {"image": ["jpg", "png"], "text": "txt", "label": "cls", "meta": "meta.npy"}
    ports = ("key", "image", "text", "label", "meta")
    for _ in ("indexing", "from the cached index"):
        ours = load(yard, {"d": SHARDS | {"members": members, "max_open_files": 1}}, ports)
        assert len(ours["key"]) == len(theirs) == 11
        for i, (key, image, text, label, meta) in enumerate(theirs):
            assert (ours["key"][i], ours["text"][i], ours["label"][i]) == (key, text, label)
            assert gaps(ours["image"][i].transpose(1, 2, 0), image).max() == 0
            assert (ours["meta"][i] == meta).all()


@pytest.mark.parametrize("kind", ["gnu", "pax", "ustar"])
def test_what_tar_packs_is_read_and_litter_is_passed_over(yard, kind):
    for name in ("a", "b"):
        yard.write(f"loose/{name}.JPG", encoded(photo(), "JPEG"))
        yard.write(f"loose/{name}.txt", f"\ufeff{name}")
        yard.write(f"loose/._{name}.txt", "a resource fork")
    command = ["tar", f"--format={kind}", "--sort=name", "-cf", "x.tar", "./loose"]
    subprocess.run(command, cwd=yard.folder, check=True)
    assert load(yard, {"d": SHARDS | {"files": "x.tar"}}, ["text"])["text"] == ["a", "b"]


def test_blocks_keep_shards_together_and_few_files_stay_open(yard):
    write_tars(
        yard.folder / "s",
        ({"__key__": str(i), "cls": i, "npy": np.ones(2, "float32")} for i in range(900)),
        3,
    )
    table = {
        "use": "webdataset",
        "files": "s",
        "members": {"label": "cls", "image": "npy"},
        "max_open_files": 4,
    }
    words = [
        "run={epochs=1,workers=2}",
        'dataset.train={shuffle="blocks",epoch_size=600}',
        "optimizer.main={use='sgd',lr=0.1}",
    ]
    words += ["model.net={use='glance',classes=900,in={image='batch.image'}}"]
    words += ["loss.ce={use='cross_entropy',in={logits='net.logits',target='batch.label'}}"]
    words += ["model.seen={use='recorder',path='seen',in={id='batch.label'}}"]
    yard.train(
        pipeline(yard, {"train": table}, batch=50), *words, prefix=["prlimit", "--nofile=48"]
    )
    seen = [i for line in yard.recorded("seen") for i in line["id"]]
    assert len(set(seen)) == len(seen) == 600 and seen != sorted(seen)
    assert len({i // 3 for i in seen}) < 230


def cut_between_members(path):
    with tarfile.open(path) as tar:
        offset = tar.getmembers()[4].offset
    os.truncate(path, offset)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (
            lambda path: os.truncate(path, 5000),
            "00001.tar is truncated or damaged at or after its member",
        ),
        (cut_between_members, "00001.tar is truncated"),
        (
            lambda path: path.write_bytes(gzip.compress(path.read_bytes())),
            "00001.tar is compressed with gzip",
        ),
        (lambda path: path.write_text("<html>Not found</html>"), "00001.tar is no tar file"),
        (lambda path: path.write_text(""), "00001.tar is no tar file"),
    ],
)
def test_a_damaged_shard_is_named_although_it_was_indexed_before(yard, shards, spoil, words):
    load(yard, {"d": SHARDS}, ["key"])
    spoil(shards / "00001.tar")
    assert words in yard.fails("eval", "load.toml", status=1)


def test_a_missing_shard_and_a_missing_member_are_named(yard, shards):
    (shards / "00002.tar").unlink()
    assert "00002.tar" in yard.fails("eval", pipeline(yard, {"d": SHARDS}))
    write_tars(yard.folder / "t", [sample(0), {"__key__": "bare", "txt": "?"}], 9)
    text = yard.fails("eval", pipeline(yard, {"d": SHARDS | {"files": "t"}}), status=1)
    assert "00000.tar: bare lacks a member .jpg" in text and "it has .txt" in text
