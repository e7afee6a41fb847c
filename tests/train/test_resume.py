"""A run that is stopped anywhere ends with the same bytes as one that is not."""

import json
import random
import re
import signal
import time

import pytest

from tests.harness import QUICKSTART, SYNTHETIC, Run, wait_for

# Dropout, batch norm, augmentation, EMA and accumulation, with saves between logged steps.
EVERYTHING = [
    QUICKSTART,
    "dataset.train.limit=300",
    "dataset.val.limit=100",
    "run={epochs=6,batch_size=48,micro_batch_size=20,log_every=4,threads=2,clip_grad_norm=1}",
    "model.net.dropout=0.2",
    'callback.ema={use="ema",decay=0.9,warmup=true}',
    "run.eval_weights=ema",
    "checkpointer.main={every=3,keep=2}",
]


def assert_same_run(run, unbroken):
    assert run.saved_bytes() == unbroken.saved_bytes()
    assert run.figures() == unbroken.figures()
    assert run.steps() == unbroken.steps()


def test_twenty_kills_change_no_byte(yard):
    unbroken = yard.train(*EVERYTHING, "run.dir=unbroken")
    moments = random.Random(0)
    inside_a_save = 0
    for kill in range(20):
        command = [*EVERYTHING, f"run.dir=killed-{kill}"]
        checkpoints = yard.folder / f"killed-{kill}" / "checkpoints"
        step = moments.randrange(3, 31, 3)
        draft, done = (checkpoints / f"{name}-{step:08}" for name in (".draft-step", "step"))
        process = yard.start("run", *command)
        if kill == 0:  # Before there is any checkpoint.
            wait_for((checkpoints.parent / "pipeline.toml").exists, process)
        else:
            wait_for(lambda: draft.exists() or done.exists(), process)  # noqa: B023
            time.sleep(moments.uniform(0, 0.002 if kill % 2 else 0.02))
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        inside_a_save += any(checkpoints.glob(".draft-*"))

        assert_same_run(yard.train(*command), unbroken)
        assert not list(checkpoints.glob(".*"))
    print("kills inside a save:", inside_a_save)
    assert inside_a_save >= 3


@pytest.mark.parametrize(("name", "number"), [("int", 2), ("term", 15), ("usr1", 10)])
def test_a_signal_saves_and_the_run_goes_on_exactly(yard, name, number):
    command = [*EVERYTHING, "callback.saboteur.use=saboteur"]
    unbroken = yard.train(*command, "run.dir=unbroken")
    text = yard.fails(
        "run", *command, "run.dir=r", env={"PROBE_FAULT": f"{name}@10"}, status=128 + number
    )
    assert "at step 10, which is saved" in text
    assert_same_run(yard.train("r", command="resume"), unbroken)


@pytest.mark.parametrize(("call", "step"), [(1, 5), (7, 20)])
def test_a_signal_during_validation_saves_and_the_validation_is_made_up_for(yard, call, step):
    command = [SYNTHETIC, 'metric.wire={use="tripwire",on="val"}']
    unbroken = yard.train(*command, "run.dir=unbroken")
    yard.fails("run", *command, "run.dir=r", env={"PROBE_METRIC_FAULT": f"term@{call}"}, status=143)
    stopped = Run(yard.folder / "r")
    assert (stopped.steps()[-1], stopped.column("step")[-1]) == (step, step - 1)
    assert_same_run(yard.train(*command, "run.dir=r"), unbroken)


def test_a_second_sigint_exits_at_once(yard):
    yard.fails("run", SYNTHETIC, "run.dir=r", env={"PROBE_FAULT": "int-twice@3"}, status=130)
    assert Run(yard.folder / "r").steps() == []


def test_resuming_reads_no_sample_that_it_skips(yard):
    command = [SYNTHETIC, 'dataset.train={size=200,journal="reads"}', "run.workers=2"]
    journal = yard.folder / "reads"
    yard.train(*command, "run={dir='unbroken',workers=0}")
    order = journal.read_text().split()
    yard.fails("run", *command, env={"PROBE_FAULT": "term@13"}, status=143)
    journal.unlink()
    yard.train(*command)
    assert sorted(journal.read_text().split()) == sorted(order[130:])


def test_an_older_checkpoint_goes_on_in_a_sibling_folder(yard):
    best = 'checkpointer.main={keep=9,best={metric="train/loss",mode="min"}}'
    run = yard.train(SYNTHETIC, best)
    before = (run.folder / "metrics.jsonl").read_bytes()
    branch = yard.train("runs/synthetic@10", command="resume")
    assert branch.folder == run.folder.with_name(run.folder.name + "-from-10")
    assert (branch.saved_bytes(), branch.figures()) == (run.saved_bytes(), run.figures())
    assert (run.folder / "metrics.jsonl").read_bytes() == before

    losses = run.column("train/loss")
    best_step = losses.index(min(losses)) + 1
    assert best_step < 20
    assert json.loads(yard("eval", f"{run.folder}@best").stdout)["step"] == best_step
    assert f"from step {best_step}" in yard.train(f"{run.folder}@best", command="resume").log
    assert "@last, @best" in yard.fails("resume", f"{run.folder}@99")


def test_a_longer_run_keeps_its_schedule(yard):
    command = [SYNTHETIC, 'optimizer.main.schedule={use="cosine",floor=0.01}']
    short = yard.train(*command)
    yard.fails("resume", short.folder, "run.epochs=6", env={"PROBE_FAULT": "term@23"}, status=143)
    longer = yard.train(*command)  # The first command, too, knows of the new length.
    assert longer.folder == short.folder
    assert longer.column("lr")[20:] == [0.01] * 10
    straight = yard.train(*command, "run.steps=30", "optimizer.main.schedule.length=20")
    assert (longer.saved_bytes(), longer.figures()) == (straight.saved_bytes(), straight.figures())


def test_a_longer_run_that_would_learn_nothing_says_how_to_stretch_its_schedule(yard):
    command = [SYNTHETIC, "optimizer.main.schedule=cosine"]
    short = yard.train(*command)
    assert "learn nothing" not in short.log
    stop = {"env": {"PROBE_FAULT": "term@22"}, "status": 143}
    text = yard.fails("resume", short.folder, "run.steps=40", **stop)
    remedy = re.search(r"learn nothing; stretch it with: trainyard (.*)", text)[1]
    yard.fails(*remedy.replace("--set ", "").split(), env={"PROBE_FAULT": "term@25"}, status=143)
    longer = yard.train(*command)
    assert "longer, to 40 steps" in longer.log and "learn nothing" not in longer.log
    straight = yard.train(*command, "run.steps=40")
    assert longer.column("lr")[20:] == [0, 0, *straight.column("lr")[22:]]


def test_a_resume_cannot_change_the_experiment(yard):
    run = yard.train(SYNTHETIC, "run.dir=r")
    assert "optimizer.main.lr: 0.1 -> 0.5" in yard.fails("resume", "r", "optimizer.main.lr=0.5")
    assert "only make a run longer" in yard.fails("resume", "r", "run.steps=5")
    assert "run.seed: 0 -> 1" in yard.fails("run", SYNTHETIC, "run.dir=r", "run.seed=1")
    assert "is no run folder" in yard.fails("resume", "nowhere")
    assert len(run.records()) == 20
    longer = yard.train("r", "run.steps=21", "run.micro_batch_size=2", command="resume")
    assert "layout.micro_batch_size: 10 -> 2" in longer.log


def test_early_stopping_remembers_its_patience_across_a_resume(yard):
    stop = 'callback.stop={use="early_stop",metric="train/fit",mode="min",patience=4,delta=10}'
    unbroken = yard.train(SYNTHETIC, stop, "run.eval_every=100", "run.dir=unbroken")
    assert unbroken.steps() == [5] and "val/loss" in unbroken.result
    assert "stopped early: train/fit has not improved" in unbroken.log
    command = [SYNTHETIC, stop, "run.eval_every=100"]
    yard.fails("run", *command, env={"PROBE_FAULT": "term@3"}, status=143)
    assert yard.train(*command).figures() == unbroken.figures()
    assert "is finished" in yard.train(*command).log
