"""The shipped pipelines, and what a run shows and leaves behind."""

import json
import os
import pty
import re

import pytest
import tomllib

from tests.harness import BRIEF, EMBEDDED, QUICKSTART, ROOT, SYNTHETIC


def test_the_quickstart_learns_and_leaves_a_run_folder(yard):
    run = yard.train(QUICKSTART)
    assert run.result["val/top1"] >= 0.84
    assert re.fullmatch(r"quickstart-[0-9a-f]{8}", run.folder.name)
    assert (yard.folder / "runs/quickstart").resolve() == run.folder.resolve()
    assert run.steps()[-3:] == [120, 160, 200]
    assert run.column("step") == [40, 50, 80, 100, 120, 150, 160, 200]
    keys = "step epoch lr train/loss train/ce train/top1 val/loss val/top1 grad_norm"
    times = "time/data time/step time/log time/checkpoint"
    assert set(f"{keys} {times}".split()) <= run.records()[-1].keys()
    assert "\r" not in run.log and "step 200/200" in run.log

    stored = tomllib.loads((run.folder / "pipeline.toml").read_text())
    assert stored["model"]["net"]["classes"] == 10
    assert stored["optimizer"]["main"]["betas"] == [0.9, 0.999]
    manifest = json.loads((run.folder / "manifest.json").read_text())
    assert {"convnet", "adamw", "idx"} <= manifest["plugins"].keys()
    assert "mlp" not in manifest["plugins"]

    again = yard.train(QUICKSTART, "run.workers=3", "run.log_every=7")
    assert again.result == run.result and "is finished" in again.log


@pytest.mark.parametrize("swap", ["model.net.use=mlp", "optimizer.main.use=sgd"])
def test_a_stage_is_swapped_from_the_command_line(yard, swap):
    run = yard.train(QUICKSTART, swap, "run.epochs=2", "run.log_every=10", "run.threads=1")
    losses = run.column("train/loss")
    assert losses[-1] < 0.85 * losses[0]


def test_the_number_of_workers_does_not_change_a_byte(yard):
    runs = [
        yard.train(QUICKSTART, "run.steps=45", f"run.workers={n}", f"run.dir=w{n}")
        for n in (0, 1, 4)
    ]
    for run in runs[1:]:
        assert run.saved_bytes() == runs[0].saved_bytes()
        assert run.figures() == runs[0].figures()


def test_a_terminal_gets_a_progress_bar(yard):
    reader, terminal = pty.openpty()
    process = yard.start("run", QUICKSTART, "run.epochs=3", stderr=terminal)
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError):  # Linux's way of ending a terminal.
        while True:
            shown += os.read(reader, 4096)
    assert json.loads(process.communicate()[0])["step"] == 120
    bar = r"\r\x1b\[K[█░]+ step \d+/120 .*loss [\d.]+  lr \S+  \d+ samples/s  \d+:\d\d left"
    assert re.search(bar, shown.decode())


# The tests of DiT, of Janus, of `check --plan` and of W&B use the others.
FRAGMENTS = [
    path
    for path in sorted(ROOT.glob("configs/*/*.toml"))
    if path.parent.name not in ("dit", "freezing", "llama") and path.stem != "wandb"
]


@pytest.mark.parametrize("fragment", FRAGMENTS, ids=lambda p: p.stem)
def test_each_shipped_fragment_fits_the_quickstart(yard, fragment):
    assert yard.train(QUICKSTART, fragment, *BRIEF).result["step"] == 4


def test_what_show_prints_is_the_same_pipeline(yard):
    shown = yard("show", QUICKSTART, *BRIEF).stdout
    assert yard("show", yard.write("shown.toml", shown)).stdout == shown
    original = yard.train(QUICKSTART, *BRIEF)
    assert yard.train("shown.toml").saved_bytes() == original.saved_bytes()


def test_the_folder_does_not_depend_on_where_the_pipeline_lies(yard):
    text = QUICKSTART.read_text().replace("extends =", "# ")
    folders = set()
    for place in ("a", "b é"):
        pipeline = yard.write(f"{place}/q.toml", text)
        (pipeline.parent / "data").symlink_to(EMBEDDED.parent)
        folders.add(yard.train(pipeline, *BRIEF).folder)
    assert len(folders) == 1
    assert yard.train("a/q.toml", *BRIEF, "run.seed=1").folder not in folders


def test_secrets_stay_out_of_the_run_folder(yard):
    run = yard.train(
        SYNTHETIC,
        'logger.a={use="failing",key="hunter2"}',
        'logger.b={use="failing",key="${env.TOKEN}"}',
        "optimizer.main.lr=${env.RATE}",
        env={"TOKEN": "sesame", "RATE": "0.0625"},
    )
    for name in ("pipeline.toml", "manifest.json"):
        assert not re.search("hunter2|sesame|0.0625", (run.folder / name).read_text())
    assert run.result["lr"] == 0.0625
    assert "logger.a: the service is down; the run goes on" in run.log
    assert len(run.records()) == 20


def test_check_step_prints_shapes_counts_and_memory(yard):
    text = yard("check", QUICKSTART, "--step").stdout
    for part in (
        "image: float32 [128, 1, 28, 28]",
        "logits: float32 [128, 10]",
        "206,970 trainable",
    ):
        assert part in text
    assert "optimizer state 1.7 MB" in text
    assert not (yard.folder / "runs").exists()


def test_graph_plugins_and_help(yard):
    assert "logits <- net.logits" in yard("graph", QUICKSTART).stdout
    assert re.search(r"optimizer\n  adamw +Adam", yard("plugins").stdout)
    assert "weight_decay = 0.01" in yard("plugins", "adamw").stdout
    assert "did you mean 'adamw'" in yard.fails("plugins", "adam")
    assert "\n  trainyard run pipelines/quickstart.toml\n" in yard("--help").stdout
    assert "did you mean 'resume'" in yard.fails("resum")
    assert "--sett" in yard.fails("run", QUICKSTART, "--sett")
