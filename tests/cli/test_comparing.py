"""`runs` and `diff`."""

import json

from tests.harness import SYNTHETIC, stopped_at, wait_for

BEST = "checkpointer.main.best={metric='val/loss',mode='min'}"


def test_runs_lists_each_run_with_the_settings_that_differ(yard):
    assert (
        "there is no run in runs" in yard("runs").stderr and yard("runs", "--json").stdout == "[]\n"
    )
    done = [yard.train(SYNTHETIC, BEST, f"optimizer.main.lr={lr}") for lr in (0.1, 0.0001)]
    yard.fails("run", SYNTHETIC, BEST, "run.seed=1", **stopped_at(3))
    process = yard.start("run", SYNTHETIC, BEST, "run.seed=2", env={"PROBE_FAULT": "pause@2"})
    wait_for((yard.folder / "paused").exists, process)
    yard.write("runs/broken/manifest.json", "{")
    yard.write("runs/broken/pipeline.toml", "")
    try:
        listed = json.loads(yard("runs", "--json").stdout)
        table = yard("runs", "runs")
    finally:
        process.kill()

    assert [(run["state"], run["step"], run["steps"]) for run in listed] == [
        ("finished", 20, 20),
        ("finished", 20, 20),
        ("stopped", 3, 20),
        ("running", 1, 20),
    ]
    assert [run["score"] for run in listed] == [
        *(min(r.column("val/loss")) for r in done),
        None,
        None,
    ]
    assert [run["is_best"] for run in listed] == [True, False, False, False]
    assert listed[1]["settings"] == {"run.seed": 0, "optimizer.main.lr": 0.0001}
    head, best, *_ = table.stdout.splitlines()
    assert head.split() == ["run", "state", "step", "metric", "age", "settings"]
    assert " * " in best and best.endswith("seed=0, lr=0.1")
    assert "runs/broken is left out" in table.stderr
    assert "is no folder" in yard.fails("runs", "nowhere")


def test_diff_compares_runs_and_pipelines(yard):
    yard.train(SYNTHETIC, "run.dir=a")
    yard.train(SYNTHETIC, "run.dir=b", "optimizer.main.lr=0.2", "dataset.train.size=40")
    text = yard("diff", "a", "b").stdout
    assert "optimizer.main.lr: 0.1 -> 0.2" in text and "dataset.train: samples" in text
    assert yard("diff", "a", SYNTHETIC).stdout == "no differences\n"
    text = yard("diff", SYNTHETIC, SYNTHETIC, "run.clip_grad_norm=1").stdout
    assert text == "settings:\n  run.clip_grad_norm: (not set) -> 1.0\n"
    assert "is no run folder" in yard.fails("diff", "a", "nowhere")
