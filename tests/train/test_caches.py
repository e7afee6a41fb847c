"""Damaged caches, and faults of the machine."""

import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.harness import SYNTHETIC
from tests.loading import load, pipeline
from tests.texts import BOOK
from tests.train.input_kinds import DATA

DAMAGE = {
    "zeroed": lambda data: data[: len(data) // 3] + bytes(len(data) - len(data) // 3),
    "one bit": lambda data: bytes([data[0] ^ 1]) + data[1:],
    "truncated": lambda data: data[: len(data) // 2],
}


def spilling(yard):
    rows = pa.table({"text": [f"row {i:060}" for i in range(40_000)]})
    parquet.write_table(rows, yard.folder / "rows.parquet", row_group_size=20_000)
    return {"use": "parquet", "files": "rows.parquet", "memory_mb": 1, "split": 0.0005}


def test_no_damaged_entry_of_the_cache_is_read(yard):
    yard.env["TRAINYARD_CACHE"] = str(yard.folder / "cache")
    yard.write("book.txt", BOOK.read_bytes()[:3000])
    tokens = {"use": "text", "files": "book.txt", "tokenizer": "builtin:bytes", "length": 500}
    tokenize = {
        "transforms": [{"use": "tokenize", "tokenizer": "builtin:bytes"}],
        "collator": "pad",
    }
    sets = {
        "tokens": tokens,
        "rows": spilling(yard) | tokenize,
        "shards": DATA["webdataset"][1](yard) | tokenize,
    }

    def read():
        return [ids.tolist() for ids in load(yard, sets, ("ids",))["ids"]]

    sound = read()
    for damage in DAMAGE.values():
        entries = list((yard.folder / "cache").iterdir())
        assert len(entries) >= 4
        # First the large ones alone, whose checksums are entries of their own.
        for chosen in ([path for path in entries if path.stat().st_size > 2000], entries):
            for path in chosen:
                path.write_bytes(damage(path.read_bytes()))
            assert read() == sound
            assert chosen is entries or "in the cache is damaged, and is made again" in yard.log


def test_a_full_cache_is_named_and_costs_no_sample(yard):
    file = pipeline(yard, {"rows": spilling(yard) | {"max_bad_samples": 100}}, ("text",))
    text = yard.fails("eval", file, prefix=["prlimit", "--fsize=500000"], status=1)
    assert "TRAINYARD_CACHE" in text and "ulimit -f" in text and "passed over" not in text


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("no-memory", "ran out of memory"),
        ("no-tensor", "ran out of memory"),
        ("no-room", "The disk or your quota on it is full"),
    ],
)
def test_a_fault_of_the_machine_is_no_bad_sample(yard, fault, words):
    command = ["run", SYNTHETIC, "dataset.train={transforms=['snare'],max_bad_samples=9}"]
    text = yard.fails(*command, env={"PROBE_SAMPLE_FAULT": f"{fault}@7"}, status=1)
    assert words in text and "passed over" not in text and "max_bad_samples" not in text
    assert "passed over" in yard(*command, env={"PROBE_SAMPLE_FAULT": "throw@7"}).stderr
