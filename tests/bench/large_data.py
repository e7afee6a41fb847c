"""Readers on files of many rows: their memory, and the speed of tokens in Parquet."""

import gzip
import json
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.bench.measure import (
    PROBES,
    in_turns,
    peak_bytes,
    records_of,
    run_command,
    seconds_in,
    show,
)
from tests.shards import write_records, write_tars

LENGTH = 2048
# It trains next to nothing, so that the reader sets the pace and the memory.
IDLE = """
plugins.paths = ['{probes}']
run = {{ steps = {steps}, batch_size = {batch}, log_every = 1, threads = 1 }}
dataset.train = {{ {dataset} }}
model.net = {{ use = "glance", classes = 4, in = {{ image = "batch.{field}" }} }}
loss.mean = {{ use = "mean", in = {{ value = "net.logits" }} }}
optimizer.main = {{ use = "sgd", lr = 0 }}
checkpointer.main.enabled = false
"""


def idle_pipeline(scratch: Path, dataset: str, field: str, steps: int, batch: int) -> Path:
    file = scratch / "idle.toml"
    file.write_text(
        IDLE.format(probes=PROBES, steps=steps, batch=batch, dataset=dataset, field=field)
    )
    return file


def sentence(i: int) -> str:
    return f"Row {i} has {i * 7919 % 1000} words, " + "or so it says. " * 8


def objects(rows: int) -> list[str]:
    return [json.dumps({"label": i % 4, "text": sentence(i)}) for i in range(rows)]


def write_csv(path: Path, rows: int) -> None:
    lines = (
        f'{i % 4},{i % 977 / 7:.3f},{i * 31 % 5003},{"abc"[i % 3]},"{sentence(i)}"\n'
        for i in range(rows)
    )
    path.write_text("label,x,y,kind,text\n" + "".join(lines))


def write_tokens(path: Path, rows: int, length: int = 64, group: int = 1 << 20) -> None:
    ids = np.random.default_rng(0).integers(0, 50_000, rows * length, np.int32)
    offsets = np.arange(0, len(ids) + 1, length, dtype=np.int32)
    pq.write_table(pa.table({"ids": pa.ListArray.from_arrays(offsets, ids)}), path, group)


def write_shards(path: Path, rows: int) -> None:
    write_tars(path, ({"__key__": str(i), "cls": i % 4} for i in range(rows // 10)), 5000)


def write_examples(path: Path, rows: int) -> None:
    for shard in range(rows // 50_000):
        write_records(
            path / f"{shard}.tfrecord", np.zeros((5000, 4, 8, 8), np.float32), range(5000)
        )


SPLIT = "split=0.9,host.split.stratify='label'"
# The file, its writer, the dataset's options, and a field.
READERS: dict[str, tuple[str, Callable[[Path, int], object], str, str]] = {
    "json, JSON Lines": (
        "a.jsonl",
        lambda path, rows: path.write_text("\n".join(objects(rows))),
        "use='json',files='{}'",
        "label",
    ),
    "json, an array": (
        "a.json",
        lambda path, rows: path.write_text(f"[{','.join(objects(rows))}]"),
        "use='json',files='{}'",
        "label",
    ),
    "json, gzip": (
        "a.jsonl.gz",
        lambda path, rows: path.write_bytes(gzip.compress("\n".join(objects(rows)).encode(), 1)),
        "use='json',files='{}'",
        "label",
    ),
    "rows, CSV with a split": (
        "a.csv",
        write_csv,
        "use='rows',files='{}',target='label',features=['x','y','kind'],texts.text='text'," + SPLIT,
        "features",
    ),
    "table, CSV": ("a.csv", write_csv, "use='table',path='{}'", "label"),
    "text, by lines": (
        "a.txt",
        lambda path, rows: path.write_text("\n".join(map(sentence, range(rows)))),
        "use='text',files='{}',documents='lines',length=64,tokenizer='builtin:bytes'",
        "ids",
    ),
    "parquet, pyarrow's row groups": ("a.parquet", write_tokens, "use='parquet',files='{}'", "ids"),
    "parquet, groups of 1000": (
        "a.parquet",
        lambda path, rows: write_tokens(path, rows, group=1000),
        "use='parquet',files='{}'",
        "ids",
    ),
    "npy": (
        "a.npy",
        lambda path, rows: np.save(path, np.zeros((rows, 64), np.float32)),
        "use='npy',images='{}'",
        "image",
    ),
    "webdataset, a tenth of the rows": (
        "tars",
        write_shards,
        "use='webdataset',files='{}',members.label='cls'",
        "label",
    ),
    "tfrecord, a tenth of the rows": (
        "records",
        write_examples,
        "use='tfrecord',files='{}'",
        "label",
    ),
}


def memory(scratch: Path, rounds: int) -> None:
    rows = 200_000
    print("\nPeak memory of a first start that reads 50,000 samples at random, in MB")
    print(f"{rows:>45,} rows{10 * rows:>10,} rows{'ratio':>8}")
    for title, (name, write, dataset, field) in READERS.items():
        peaks = []
        for count in (rows, 10 * rows):
            folder = scratch / "case"
            folder.mkdir()
            write(folder / name, count)
            pipeline = idle_pipeline(folder, dataset.format(folder / name), field, 200, 250)
            cache = ["env", f"TRAINYARD_CACHE={folder}/cache"]
            peaks.append(
                peak_bytes([*cache, *run_command(folder / "run", [], pipeline=pipeline)]) / 1e6
            )
            shutil.rmtree(folder)
        print(f"  {title:33}{peaks[0]:15.0f}{peaks[1]:15.0f}{peaks[1] / peaks[0]:8.2f}", flush=True)


def tokens(scratch: Path, rounds: int) -> None:
    rows, batch, file = 32_000, 64, scratch / "tokens.parquet"

    def trainyard(shuffle: str) -> float:
        dataset = f"use='parquet',files='{file}',shuffle={shuffle}"
        pipeline = idle_pipeline(scratch, dataset, "ids", rows // batch, batch)
        shutil.rmtree(scratch / "cache", ignore_errors=True)
        records = records_of(scratch, [], pipeline=pipeline)
        return rows / (seconds_in(records) + records[0]["time/data"])

    def pyarrow(convert: Callable[[pa.Array], object]) -> float:
        start = time.perf_counter()
        for each in pq.ParquetFile(file).iter_batches(batch):
            convert(each["ids"])
        return rows / (time.perf_counter() - start)

    def shuffled() -> float:
        start, source = time.perf_counter(), pq.ParquetFile(file)
        for group in np.random.permutation(source.num_row_groups):
            ids = source.read_row_group(group)["ids"]
            for some in np.array_split(np.random.permutation(len(ids)), len(ids) // batch):
                np.stack([ids[row].values.to_numpy().astype(np.int64) for row in some])
        return rows / (time.perf_counter() - start)

    os.environ["TRAINYARD_CACHE"] = str(scratch / "cache")
    write_tokens(file, rows, LENGTH, 1000)
    contenders = {
        "Trainyard, shuffled by row group": lambda: trainyard("'blocks'"),
        "Trainyard, all shuffled": lambda: trainyard("true"),
        "pyarrow, to lists": lambda: pyarrow(pa.Array.to_pylist),
        "pyarrow, shuffled by row group, to batches": shuffled,
        "pyarrow, to int64 batches, in order": lambda: pyarrow(
            lambda ids: ids.flatten().to_numpy().reshape(-1, LENGTH).astype(np.int64)
        ),
    }
    show(
        f"One pass over rows of {LENGTH} tokens in Parquet, from an empty cache",
        "rows/s",
        in_turns(contenders, rounds),
    )
    del os.environ["TRAINYARD_CACHE"]
