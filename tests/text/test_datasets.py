"""Plain text, JSON and Parquet; padding; and rows that are cut or malformed."""

import io
import json
import math
import re

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.harness import ROOT
from tests.loading import gaps, load, pipeline
from tests.pictures import photo, toml
from tests.texts import json_lines

BYTES = {"tokenizer": "builtin:bytes"}
TEMPLATE = {"user": "{bos}{content}?", "assistant": "{content}{eos}"}
CHAT = {"use": "conversation", "template": TEMPLATE, **BYTES}
EOS = 257


def chat(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def predicted(yard, table):
    found = load(yard, {"d": {"use": "text", "length": 5, **BYTES, **table}}, ("ids", "labels"))
    for ids, labels in zip(found["ids"], found["labels"], strict=True):
        assert len(ids) == 5 and labels[0] == -100 and (ids == labels)[labels >= 0].all()
    return [found["ids"][0][0], *(label for row in found["labels"] for label in row if label >= 0)]


def test_packed_text_predicts_every_token_once_and_is_tokenised_once(yard):
    yard.write("t/b.txt", "\ufeffé\r\n\r\n</s>\r\nz\r\n")
    yard.write("t/a.TXT", "first".encode("utf-16"))
    yard.write("t/.hidden.txt", "no")
    whole = [*b"first", EOS, *"é\n\n</s>\nz\n".encode(), EOS]
    assert predicted(yard, {"files": "t"}) == whole and "tokenising" in yard.log
    assert predicted(yard, {"files": "t"}) == whole and "tokenising" not in yard.log
    paragraphs = [*"é".encode(), EOS, *b"</s>\nz", EOS]
    assert predicted(yard, {"files": "t/b.*", "documents": "paragraphs"}) == paragraphs
    yard.write("t/a.TXT", "other".encode("utf-16"))
    assert predicted(yard, {"files": "t"})[:5] == [*b"other"]
    yard.write("t/a.TXT", b"fine\ncaf\xe9")
    assert "a.TXT:2: this line is not valid UTF-8" in yard.fails("eval", "load.toml", status=1)


def test_a_long_document_and_another_datasets_rows_are_packed(yard):
    yard.write("rows.jsonl", json_lines([{"body": "€" * 400_000}, {"body": "end"}]))
    sets = {"train": {"use": "json", "files": "rows.jsonl"}}
    sets["d"] = {"use": "text", "source": "train", "field": "body", "length": 1_200_005, **BYTES}
    (ids,) = load(yard, sets, ("ids",))["ids"]
    assert ids.tolist() == [*"€".encode() * 400_000, EOS, *b"end", EOS]


def test_json_lines_arrays_and_parquet_give_the_same_fields(yard):
    png = io.BytesIO()
    photo().save(png, "PNG")
    yard.write("a.png", png.getvalue())
    rows = [
        {
            "messages": chat("q" * n, "é"),
            "n": n,
            "grid": [[1, 2.5], [3, n]],
            "ok": n > 1,
            "none": None,
        }
        for n in range(1, 6)
    ]
    with_paths = [row | {"image": "a.png"} for row in rows]
    yard.write("lines.jsonl", "\ufeff" + json_lines(with_paths).replace("\n", "\r\n\r\n"))
    yard.write("array.json", json.dumps(with_paths, indent=2))
    table = pa.Table.from_pylist(
        [row | {"image": {"bytes": png.getvalue(), "path": None}} for row in rows]
    )
    for codec in ("snappy", "zstd"):
        parquet.write_table(
            table, yard.folder / f"{codec}.parquet", row_group_size=2, compression=codec
        )
    files = {
        "lines.jsonl": "json",
        "array.json": "json",
        "snappy.parquet": "parquet",
        "zstd.parquet": "parquet",
    }
    sets = {
        f"d{i}": {"use": use, "files": file, "images": "image", "transforms": CHAT}
        for i, (file, use) in enumerate(files.items())
    }
    found = load(yard, sets, ("ids", "n", "grid", "ok", "image", "place"))
    for i, row in enumerate(rows * len(files)):
        assert found["ids"][i].tolist() == [256, *b"q" * row["n"], *"?é".encode(), EOS]
        assert (found["n"][i], found["grid"][i].tolist(), found["ok"][i]) == (
            row["n"],
            row["grid"],
            row["ok"],
        )
        assert gaps(found["image"][i].transpose(1, 2, 0), photo()).max() == 0
    line = 2 + len(json.dumps(with_paths[0], indent=2).splitlines())
    places = [found["place"][i].split("/")[-1] for i in (1, 6, 14)]
    assert places == ["lines.jsonl:3", f"array.json:{line}", "snappy.parquet row 5"]


# A pass each to decode, to hash the file before looking in the cache, to give the entries there
# their checksums, and to read their rows. Small groups are spilt when they are decoded again.
@pytest.mark.parametrize(
    ("options", "passes", "spilt"),
    [
        ({"shuffle": "blocks"}, (2, 2.5), False),
        ({}, (3, 5), True),
        ({"memory_mb": 0}, (4, 4.5), True),
        ({"memory_mb": 0, "spill": False, "shuffle": "blocks"}, (1, 1.5), False),
    ],
)
def test_shuffling_parquet_decodes_no_row_group_more_than_twice(yard, options, passes, spilt):
    noise = np.random.default_rng(0)
    table = pa.table({"n": range(1000), "blob": [noise.bytes(40_000) for _ in range(1000)]})
    parquet.write_table(table, yard.folder / "p.parquet", row_group_size=50)
    options = options | {"columns": ["n", "blob"]}
    file = pipeline(
        yard, {"train": {"use": "parquet", "files": "p.parquet", **options}}, ("n",), batch=10
    )
    # A shell is charged with what its children read.
    shell = ["sh", "-c", '"$@" && cat /proc/$$/io', "sh"]
    idle, result = yard("plugins", prefix=shell), yard("check", file, "--data", prefix=shell)
    start, total = (int(re.search(r"rchar: (\d+)", each.stdout)[1]) for each in (idle, result))
    assert "1,000 samples, 0 bad" in result.stdout
    assert passes[0] < (total - start) / 40e6 < passes[1]
    sizes = [path.stat().st_size for path in yard.folder.glob(".cache/trainyard/*")]
    assert (max(sizes, default=0) > 1e6) == spilt and sum(sizes) < 42e6


def test_parquet_that_was_spilt_reads_the_same(yard):
    parquet.write_table(
        pa.table({"n": range(30), "kind": pa.array(["a", "b"] * 15).dictionary_encode()}),
        yard.folder / "p.parquet",
        row_group_size=7,
    )
    for _ in range(2):
        found = load(yard, {"d": {"use": "parquet", "files": ".", "memory_mb": 0}}, ("n", "kind"))
        assert found == {"n": list(range(30)), "kind": ["a", "b"] * 15}


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, [[-100, 98, EOS, -100, -100], [-100, 98, 99, 100, EOS]]),
        ({"side": "left", "multiple": 3}, [[-100] * 4 + [98, EOS], [-100, -100, 98, 99, 100, EOS]]),
        ({"length": 7}, [[-100, 98, EOS] + [-100] * 4, [-100, 98, 99, 100, EOS, -100, -100]]),
    ],
)
def test_padding_goes_to_either_side(yard, options, labels):
    yard.write("rows.jsonl", json_lines([{"text": "ab", "odd": 1}, {"text": "abcd", "odd": "x"}]))
    table = {
        "use": "json",
        "files": "rows.jsonl",
        "transforms": {"use": "tokenize", **BYTES},
        "collator": {"use": "pad", **options},
    }
    found = load(yard, {"d": table}, ("ids", "labels", "mask", "targets"), batch=2)
    assert found["labels"][0].tolist() == labels and found["targets"][0].tolist() == [2, 4]
    assert (found["mask"][0] == (found["ids"][0] > 0)).all()


def test_rows_that_are_cut_or_have_no_target_are_counted_and_make_no_nan(yard):
    rows = [chat("q" * 50, "lost"), chat("q", "a" * 50), chat("q", "a")[:1], chat("q", "a"), []]
    yard.write("rows.jsonl", json_lines([{"messages": row} for row in rows]))
    step = toml(CHAT | {"max_length": 20})
    words = [
        f"dataset.train={{use='json',files='rows.jsonl',split=1,collator='pad',transforms=[{step}]}}"
    ]
    words += [
        "run={batch_size=1,log_every=1}",
        "model.lm={vocab_size=258,depth=1,in={mask='batch.mask'}}",
        "dataset.val={limit=1,collator='pad'}",
    ]
    run = yard.train(ROOT / "pipelines/llama/small.toml", *words)
    assert "2 of the rows that this process read were cut at max_length" in run.log
    assert (
        "3 of the rows that this process read had no target" in run.log and "rows.jsonl:" in run.log
    )
    assert run.result["skipped_updates"] == 0 and len(run.column("train/loss")) == 4
    assert all(map(math.isfinite, run.column("train/loss") + run.column("val/loss")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"messages": []}\n{"messages": [}\n', "rows:2: this is no JSON object"),
        ('{"messages": []}\n\n{"massages": []}', "rows:3: it has no 'messages'"),
        ('[{"messages": []},\n {"messages": "hi"}]', "rows:2: 'messages' should be a list"),
        ('[{"messages": []},\n {"messages": []', "rows: the array is broken"),
        (
            '{"messages": [{"role": "clerk", "content": ""}]}',
            "rows:1: message 1: its role is 'clerk'",
        ),
        (
            '{"messages": [{"role": "user", "content": null}]}',
            "rows:1: message 1: expected an object with text",
        ),
        ('{"messages": [], "messages": []}', "rows:1: it has 'messages' twice"),
        (b'{"messages": []}\n{"a": "\xff"}', "rows:2: this line is not valid UTF-8"),
    ],
)
def test_a_malformed_row_is_named_with_its_line(yard, text, message):
    yard.write("rows", text)
    file = pipeline(yard, {"d": {"use": "json", "files": "rows", "transforms": CHAT}}, ("ids",))
    assert message in yard.fails("eval", file, status=1)


def test_faults_in_parquet_are_named_with_file_and_row(yard):
    path = yard.folder / "p.parquet"
    parquet.write_table(
        pa.table({"text": pa.array([b"fine", None, b"\xff"]).view(pa.string())}), path
    )
    file = pipeline(yard, {"train": {"use": "parquet", "files": path, "columns": "text"}})
    found = yard("check", file, "--data", status=1).stdout
    assert "p.parquet row 2: it has no value in 'text'" in found
    assert "p.parquet row 3: its text is not valid UTF-8" in found
    assert "has no column 'txt', only: text" in yard.fails(
        "check", file, "--data", "dataset.train.columns=txt"
    )
    path.write_bytes(path.read_bytes()[:-9])
    assert "p.parquet is truncated, or no Parquet file" in yard.fails("check", file, "--data")
