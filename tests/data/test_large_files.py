"""Files that are large enough to be read in pieces, and through indexes in the cache."""

import gzip
import io
import random
import signal
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.harness import wait_for
from tests.loading import load, pipeline

ROWS = 9000


def text_of(row):
    """Its characters of several bytes, quotes and brackets fall on the borders of pieces."""
    return f'{row}: é€😀 "],[{{\\' * (row % 61) + "."


TABLE = pd.DataFrame({"label": range(ROWS), "text": map(text_of, range(ROWS))})
LINES = TABLE.to_json(orient="records", lines=True, force_ascii=False)
CSV = TABLE.to_csv(index=False)


def packed(text, codec):
    return pa.compress(text.encode(), codec, asbytes=True)


def as_parquet():
    file = io.BytesIO()
    TABLE.to_parquet(file, compression=None, row_group_size=5000)
    return file.getvalue()


FILES = {
    "a.jsonl": LINES.encode,
    "mark-and-crlf.jsonl": lambda: LINES.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr.jsonl": lambda: LINES.replace("\n", "\r").encode(),
    "utf-16.jsonl": lambda: LINES.encode("utf-16"),
    "joined.jsonl.gz": lambda: (
        gzip.compress(LINES.encode()[:999], 0) + gzip.compress(LINES.encode()[999:], 0)
    ),
    "a.jsonl.zst": lambda: packed(LINES, "zstd"),
    "one-line.json": lambda: TABLE.to_json(orient="records").encode(),
    "indented.json": lambda: TABLE.to_json(orient="records", indent=2, force_ascii=False).encode(),
    "a.csv": CSV.encode,
    "crlf.csv.gz": lambda: packed(CSV.replace("\n", "\r\n"), "gzip"),
    "utf-16.csv": lambda: CSV.encode("utf-16"),
    "a.parquet": as_parquet,
}


def cached_files(yard):
    return {
        path: path.stat().st_mtime_ns
        for path in yard.folder.glob(".cache/trainyard/*")
        if path.stat().st_size > 1e5
    }


def test_every_form_gives_the_same_rows_and_is_indexed_once(yard):
    datasets = {}
    for number, (name, contents) in enumerate(FILES.items()):
        yard.write(name, contents())
        for use in ["rows", "json"] if ".json" in name else ["rows"]:
            datasets[f"{use}{number}"] = {"use": use, "files": name, "split": [0, 0.003]}
    for start in range(2):
        before = cached_files(yard)
        got = load(yard, datasets, ["label", "text"])
        labels = [int(label) for label in got["label"]]
        assert labels == labels[:27] * len(datasets) and max(labels) > 0.8 * ROWS
        assert got["text"] == [text_of(label) for label in labels]
        assert (cached_files(yard) == before) == (start == 1)


def test_an_index_follows_the_file_and_the_columns_that_are_asked_for(yard):
    dataset = {"d": {"use": "rows", "files": "a.csv", "limit": 2}}
    yard.write("a.csv", CSV)
    assert load(yard, dataset, ["label"])["label"] == [0, 1]
    assert load(yard, dataset, ["text"])["text"] == [text_of(0), text_of(1)]
    yard.write("a.csv", CSV.replace("\n0,", "\n7,", 1))
    assert load(yard, dataset, ["label"])["label"] == [7, 1]
    for path in cached_files(yard):
        path.write_bytes(path.read_bytes()[:-100])
    assert load(yard, dataset, ["label"])["label"] == [7, 1] and "is made again" in yard.log
    yard.write("no-folder", "")
    assert load(yard, dataset, ["label"], env={"TRAINYARD_CACHE": "no-folder/cache"})["label"] == [
        7,
        1,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"a": 1},\n{"a": 2}\n{"a": 3}]', "after line 2: a comma is missing"),
        ('[{"a": 1},\n]', "after line 1: it has a comma too many"),
        ('[{"a": 1},\n{"a": "b}\n]', "after line 2: a string is not closed"),
        ('[{"a": 1},\n{"a": [2', "after line 2: the file ends before it does"),
        ('[{"a": 1}]\n[{"a": 2}]', "after line 1: more text follows its end"),
    ],
)
def test_a_broken_array_is_named_by_its_line(yard, text, message):
    yard.write("a.json", text)
    file = pipeline(yard, {"d": {"use": "json", "files": "a.json"}}, ["a"])
    assert f"a.json: the array is broken {message}" in yard.fails("eval", file, status=1)


GLANCE = """
run = { steps = 50, batch_size = 4, workers = 0 }
dataset.train = { use = "json", files = "a.jsonl", max_bad_samples = 1000 }
model.net = { use = "glance", classes = 2, in = { image = "batch.label" } }
loss.mean = { use = "mean", in = { value = "net.logits" } }
optimizer.main = { use = "sgd", lr = 0 }
callback.saboteur.use = "saboteur"
"""


def test_a_file_that_is_edited_under_a_run_stops_it(yard):
    yard.write("a.jsonl", LINES)
    process = yard.start("run", yard.write("run.toml", GLANCE), env={"PROBE_FAULT": "pause@2"})
    wait_for((yard.folder / "paused").exists, process)
    yard.write("a.jsonl", LINES.replace("label", "Label"))
    (yard.folder / "paused").unlink()
    assert "a.jsonl has changed since the run began" in process.communicate(timeout=60)[1]
    assert process.returncode == 1


def test_tokenising_goes_on_after_a_kill(yard):
    words = random.Random(0).choices(["to", "be", "or", "not", "é€\n", "\r\n\r\n"], k=4_000_000)
    yard.write("a.txt", " ".join(words))
    dataset = {"use": "text", "files": "a.txt", "length": 64, "tokenizer": "builtin:bytes"}
    file = pipeline(yard, {"d": dataset | {"documents": "paragraphs", "limit": 1}}, ["ids"])

    def tokens(cache):
        log = yard("eval", file, env={"TRAINYARD_CACHE": cache}).stderr
        return max(
            (yard.folder / cache).iterdir(), key=lambda path: path.stat().st_size
        ).read_bytes(), log

    # It notes its progress once a second, so it is held up for that long.
    process = yard.start("eval", file, env={"TRAINYARD_CACHE": "killed"})
    written = lambda: sum(path.stat().st_size for path in yard.folder.glob("killed/*.tokens"))  # noqa: E731
    wait_for(lambda: written() > 2e6, process)
    process.send_signal(signal.SIGSTOP)
    time.sleep(1.1)
    reached = written()
    process.send_signal(signal.SIGCONT)
    wait_for(lambda: written() > reached + 3e6, process)
    process.kill()
    process.communicate()
    resumed, log = tokens("killed")
    assert "from where the last start stopped" in log
    assert resumed == tokens("unbroken")[0] and not list(yard.folder.glob("killed/*.draft*"))


@pytest.mark.parametrize("memory", [0, 2048], ids=["spilled", "held"])
def test_lists_of_numbers_are_what_pyarrow_reads(yard, memory):
    generator = np.random.default_rng(0)
    rows = [generator.integers(0, 120, generator.integers(1, 900)) for _ in range(60)]
    kinds = ["int8", "uint8", "uint16", "int32", "uint32", "int64", "float16", "float32", "float64"]
    columns = {kind: pa.array([row.astype(kind) for row in rows]) for kind in kinds}
    columns["pairs"] = pa.array([[row[:1].tolist() * 2] * 3 for row in rows])
    columns["kind"] = pa.array(["a", "b", "c"] * 20).dictionary_encode()
    pq.write_table(pa.table(columns), yard.folder / "a.parquet", row_group_size=25)
    got = load(yard, {"d": {"use": "parquet", "files": "a.parquet", "memory_mb": memory}}, columns)
    for name, column in columns.items():
        assert [np.asarray(value).tolist() for value in got[name]] == column.to_pylist(), name
    assert {got[kind][0].dtype.name for kind in kinds} == {"int64", "float32"}
