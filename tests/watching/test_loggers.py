"""The loggers that write files, loggers that fail, and the callbacks `watch` and `profile`."""

import csv
import io
import json
import re

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.harness import BRIEF, QUICKSTART, ROOT, SYNTHETIC
from tests.watching.runs import PROMPT, everything, interrupted


def test_a_callbacks_cadence_can_change_within_a_run(yard):
    words = [*everything(yard), "callback.watch.every=100"]
    yard.fails("run", *words, env={"PROBE_FAULT": "term@3"}, status=143)
    run = yard.train(*words, "callback.watch.every=2")
    assert "resuming" in run.log
    assert [x["step"] for x in run.records() if "weights/net.fc2.bias" in x] == [4, 6, 8]


def test_tensorboards_reader_returns_every_value_across_a_resume(yard):
    run = interrupted(yard, *everything(yard), "logger.tensorboard.use=tensorboard")
    kinds = dict.fromkeys(["scalars", "histograms", "images", "tensors"], 0)
    events = EventAccumulator(str(run.folder / "tensorboard"), kinds).Reload()
    assert run.column("step") == list(range(1, 9))
    seen = set()
    for key in {key for record in run.records() for key in record} - {"step"}:
        steps, values = [r["step"] for r in run.records() if key in r], run.column(key)
        if isinstance(values[0], str):
            read = events.Tensors(key)
            assert [e.tensor_proto.string_val[0].decode().split() for e in read] == [
                v.split() for v in values
            ]
        elif not isinstance(values[0], dict):
            read = events.Scalars(key)
            assert [e.value for e in read] == [np.float32(v) for v in values]
        elif "image" in values[0]:
            read = events.Images(key)
            assert [e.encoded_image_string for e in read] == [
                (run.folder / v["image"]).read_bytes() for v in values
            ]
        elif "matrix" in values[0]:
            read = events.Images(key)
            counts = np.array(values[-1]["matrix"])
            picture = Image.open(io.BytesIO(read[-1].encoded_image_string))
            redness = np.array(picture.resize(counts.shape, Image.NEAREST))[..., 0] / 255
            assert 1 - redness == pytest.approx(counts / counts.sum(1)[:, None].clip(1), abs=0.01)
            text = events.Tensors(f"{key}/counts")[-1].tensor_proto.string_val[0].decode()
            for shown in (text, run.log):  # The console prints the same table.
                rows = re.findall(r"true +\d+((?: +\d+){10})", shown)
                assert [list(map(int, row.split())) for row in rows] == counts.tolist()
        else:
            read = events.Histograms(key)
            assert [[e.histogram_value.bucket, e.histogram_value.bucket_limit] for e in read] == [
                [v["counts"], v["edges"][1:]] for v in values
            ]
        assert [event.step for event in read] == steps
        seen.add(type(read[0]))
    assert len(seen) == 4
    assert json.loads(events.Tensors("pipeline")[0].tensor_proto.string_val[0])["run"]["steps"] == 8


def test_csv_has_every_figure_across_a_resume_and_no_formula(yard):
    run = interrupted(yard, *everything(yard), "logger.csv.use=csv")
    with (run.folder / "metrics.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row, record in zip(rows, run.records(), strict=True):
        numbers = {key: value for key, value in record.items() if isinstance(value, int | float)}
        assert {key: float(row[key]) for key in numbers} == numbers
    assert rows[0]["val/loss"] == "" and rows[-1]["text/note"] == "'" + PROMPT


@pytest.mark.parametrize(
    ("how", "warning"),
    [("fails=3", "the service is down"), ("hangs=true", "did not finish within its `linger`")],
)
def test_a_failing_or_stuck_logger_costs_one_warning(yard, how, warning):
    run = yard.train(SYNTHETIC, f"logger.a={{use='flaky',{how},linger=2}}", "run.steps=600")
    assert run.log.count("warning") == 1 and warning in run.log
    assert run.column("step") == list(range(1, 601))
    if "fails" in how:
        assert (yard.folder / "flaky").read_text().split() == [str(step) for step in range(1, 601)]


def test_a_stuck_loggers_queue_is_bounded(yard):
    run = yard.train(
        SYNTHETIC,
        "logger.a={use='flaky',hangs=true,linger=0.1}",
        "run={steps=4200,batch_size=1,validate=[]}",
        "optimizer.main.lr=0",
    )
    assert run.log.count("misses records") == 1 and len(run.records()) == 4200


def test_a_full_disk_under_one_logger_ends_nothing(yard):
    (yard.folder / "r").mkdir()
    yard.fails("run", SYNTHETIC, "run.dir=r", env={"PROBE_FAULT": "term@2"}, status=143)
    (yard.folder / "r/metrics.csv").symlink_to("/dev/full")
    run = yard.train(SYNTHETIC, "run.dir=r", "logger.csv.use=csv")
    assert run.log.count("No space left") == 1 and len(run.records()) == 20


@pytest.mark.parametrize(("ranks", "shard"), [(1, "none"), (2, "parameters")])
def test_watch_counts_as_numpy_does(yard, ranks, shard):
    run = yard.train(
        SYNTHETIC, "callback.watch={use='watch',bins=5}", f"run.shard={shard}", "--ranks", ranks
    )
    record = run.records()[-1]
    for name, tensor in run.tensors().items():
        if tensor.size > 1:
            counts, edges = np.histogram(tensor.astype("float64"), 5)
            assert record[f"weights/{name}"] == {
                "counts": counts.tolist(),
                "edges": pytest.approx(edges),
            }
    assert sum(record["gradients/net.first.weight"]["counts"]) == 28


def test_a_profile_names_nodes_workers_and_collectives(yard):
    words = [
        "run={steps=12,workers=1,eval_every=12}",
        "callback.profile={use='profile',after=2,steps=3}",
    ]
    run = yard.train(QUICKSTART, *BRIEF, *words, "--ranks", 2)
    (entry,) = run.column("profile")
    events = json.loads((run.folder / entry["file"]).read_text())["traceEvents"]
    threads = {e["tid"]: e["args"]["name"] for e in events if e["ph"] == "M"}
    spans = [(threads.get(e["tid"]), e["name"]) for e in events if e["ph"] == "X" and e["dur"] >= 0]
    assert spans.count(("training", "model.net")) == spans.count(("training", "loss.ce")) == 3
    assert any(thread == "loader worker" and name.startswith("loading") for thread, name in spans)
    assert any("all_reduce" in name for _, name in spans) and any(
        "aten::" in name for _, name in spans
    )


def test_the_summary_says_when_the_loader_is_the_limit(yard):
    assert "% computing" in (log := yard.train(QUICKSTART, *BRIEF).log) and "the limit" not in log
    slow = "[{use='resize',name='up',size=[1400,1400]},"
    slow += "{use='resize',size=[28,28]},{use='normalize',mean=0.3,std=0.3}]"
    run = yard.train(
        QUICKSTART,
        ROOT / "configs/loggers/files.toml",
        "run={steps=20,validate=[]}",
        f"dataset.train.transforms={slow}",
        "--unset",
        "checkpointer.main.best",
    )
    assert "% waiting for data" in run.log and "the loader is the limit" in run.log
