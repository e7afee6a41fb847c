"""A run knows its inputs by their contents."""

import json
import os
import random
import shutil
import time

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.harness import SYNTHETIC, Run, stopped_at, wait_for
from tests.train.input_kinds import FILLING, IMAGE, KINDS, TEXT, npy, prepare


def edit_one_byte(path, seed=0):
    """In place, and with the file's time of modification put back."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(path.read_bytes().rindex(FILLING) + random.Random(seed).randrange(len(FILLING)))
        file.write(b"c")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("kind", KINDS)
def test_every_command_that_reads_an_input_notices_an_edit_of_one_byte(yard, kind):
    files, path, stage = prepare(yard, kind)
    command = [*files, "run.dir=r"]
    yard.train(*command)
    contents = path.read_bytes()
    edit_one_byte(path, seed=kind)

    readers = {"run": (command, 2), "replay": (["r@1"], 2), "diff": (["r", "r", "run.seed=0"], 0)}
    if kind != "weights":  # The checkpoint has taken their place.
        readers |= {"resume": (["r"], 2), "fork": (["r", "run.steps=5"], 0)}
    if kind not in ("weights", "plugin"):  # That plugin has a callback, which these do not run.
        readers |= {
            "eval": (["r"], 0),
            "predict": (["r", "--dataset", "val", "--output", "net.y"], 0),
        }
    for name, (words, status) in readers.items():
        result = yard(name, *words, status=status)
        lines = (result.stdout if name == "diff" else result.stderr).splitlines()
        assert any(
            line.startswith(f"  {stage}") and ("changed" in line or "->" in line) for line in lines
        ), (name, lines)

    path.write_bytes(contents)  # With new times, which do not count.
    assert "changed" not in yard.train(*command).log


def test_each_remedy_for_changed_data_works(yard):
    files, path, _ = prepare(yard, "npy")
    command = [*files, "run.dir=r"]
    yard.fails("run", *command, **stopped_at(2))
    edit_one_byte(path)
    text = yard.fails("run", *command)
    assert "(d) has changed" in text and "--restart" in text and "--allow-changed-data" in text

    shutil.copytree(yard.folder / "r", yard.folder / "copy")
    assert "from step 2" in yard.train("copy", "--allow-changed-data", command="resume").log
    assert "changed" not in yard.train("copy", command="resume").log
    assert "from step" not in yard.train(*command, "--restart").log
    assert Run(yard.folder / "r-old-1").steps() == [2]


def test_a_run_goes_on_after_its_code_is_mended_and_says_so(yard):
    files, path, _ = prepare(yard, "plugin")
    yard.fails("run", *files, **stopped_at(2))
    edit_one_byte(path)
    log = yard.train(*files).log
    assert "callback.mine: plugin (mine/tagged.so) has changed" in log and "from step 2" in log
    assert "changed" not in yard.train(*files).log


def test_files_may_move(yard):
    files, _, _ = prepare(yard, "image folder")
    yard.fails("run", *files, "run.dir=r", **stopped_at(2))
    shutil.copytree(yard.folder / "d", yard.folder / "moved", copy_function=shutil.copy)
    shutil.rmtree(yard.folder / "d")
    assert "changed" not in yard.train("r", "dataset.val.root=moved", command="resume").log


def test_a_remembered_fingerprint_does_not_hide_an_edit(yard):
    """Only files that are large, and some seconds old, are remembered."""
    files, path, _ = prepare(yard, "npy")
    rows = np.frombuffer(FILLING * 40_000, "float32").reshape(-1, 16)
    path.write_bytes(npy(rows))
    yard.write("many/x/a.png", IMAGE)
    for number in range(20_000):
        os.link(yard.folder / "many/x/a.png", yard.folder / f"many/x/{number}.png")
    time.sleep(3)
    many = [*files, "dataset.val={use='image_folder',root='many'}"]
    for command in (files, many, [*many, "run.seed=1"]):
        run = yard.train(*command)
        assert "changed" not in yard.train(*command).log
    # The last run began with what the one before it had remembered of so many files.
    assert (
        "contents"
        in json.loads((run.folder / "manifest.json").read_text())["inputs"]["dataset.val: root"]
    )

    edit_one_byte(path)
    edit_one_byte(yard.folder / "many/x/a.png")
    for command in (files, many, [*many, "run.seed=1"]):
        assert "has changed" in yard.fails("run", *command)


def test_stage_2_notices_that_its_stage_1_was_trained_again(yard):
    yard.train(SYNTHETIC, "run.dir=first")
    second = [SYNTHETIC, "model.net.weights=first@last"]
    before = yard.train(*second).saved_bytes()
    yard.train(SYNTHETIC, "run.dir=first", "run.seed=1", "--restart")
    assert "model.net: weights (first@last) has changed" in yard.fails("run", *second)
    assert yard.train(*second, "--restart").saved_bytes() != before


def test_an_option_of_a_later_release_counts_only_when_it_is_set(yard):
    def experiment(*words):
        run = yard.train(SYNTHETIC, "run.steps=1", "callback.note.use=note", *words)
        return json.loads((run.folder / "manifest.json").read_text())["experiment"]

    plain = experiment()
    assert plain["callback"]["note"] == {"use": "note", "text": ""}
    assert experiment("callback.note.key=text/note") == plain
    assert experiment("callback.note.key=text/other")["callback"]["note"]["key"] == "text/other"


@pytest.mark.parametrize("spill", [True, False])
def test_a_parquet_file_that_is_edited_during_a_run_is_not_read(yard, spill):
    files, _, _ = prepare(yard, "parquet")
    for name in ("a", "b"):
        rows = pa.table({"text": [TEXT] * 500})
        parquet.write_table(
            rows, yard.folder / f"{name}.parquet", compression="none", write_statistics=False
        )
    table = (
        f"dataset.rows={{use='parquet',files='*.parquet',spill={json.dumps(spill)},shuffle=false}}"
    )
    words = [*files, table, "run={train='rows',steps=500,validate=[]}"]
    process = yard.start("run", *words, env={"PROBE_FAULT": "pause@1"})
    wait_for((yard.folder / "paused").exists, process)
    edit_one_byte(yard.folder / "b.parquet")
    (yard.folder / "paused").unlink()
    assert "b.parquet has changed" in process.communicate(timeout=120)[1]
    assert process.returncode == 1
