"""`fork` goes on in a new folder, with any stage changed."""

import json
import shutil
from itertools import chain

import pytest

from tests.harness import SYNTHETIC, Run, Yard, recorder, stopped_at
from tests.train.test_resume import EVERYTHING

ORIGIN = [
    SYNTHETIC,
    "run.dir=r",
    "optimizer.main={use='adamw',lr=0.01}",
    "callback.ema={use='ema',decay=0.9}",
    "checkpointer.main={every=2,keep=99}",
    recorder("seen"),
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    yard = Yard(tmp_path_factory.mktemp("origin"))
    yard.train(*ORIGIN)
    return yard


@pytest.fixture
def origin(yard, trained):
    shutil.copytree(trained.folder / "r", yard.folder / "r")
    return Run(yard.folder / "r")


def fork(yard, *words, at=8, **options):
    words = ["run.dir=f", "model.seen.path=seen", *words]
    return yard.train(f"r@{at}", *words, command="fork", **options)


def ids(yard):
    return [line["id"] for line in yard.recorded("seen")]


def same_tensors(a, b, part, step=8):
    ours, theirs = a.tensors(part, step), b.tensors(part, step)
    return {
        name for name in ours if name in theirs and ours[name].tobytes() == theirs[name].tobytes()
    }


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_unchanged_fork_ends_with_the_same_bytes(yard, ranks):
    layout = ["run.shard=parameters", "run.threads=1", "--ranks", ranks]
    run = yard.train(*EVERYTHING, "run.epochs=3", "checkpointer.main.keep=99", *layout)
    words = [f"{run.folder}@9", "run.dir=f", "--ranks", ranks]
    forked = yard.train(*words, command="fork")
    assert "everything is kept\n" in forked.log
    assert (forked.saved_bytes(), forked.figures()) == (run.saved_bytes(), run.figures())
    assert "is finished" in yard.train(*words, command="fork").log


@pytest.mark.parametrize(
    "change",
    [
        "optimizer.main.lr=0.001",
        "loss.fit.weight=0.5",
        "dataset.train.offset=500",
        "loss.ce={use='cross_entropy',in={logits='net.y',target='batch.label'}}",
    ],
)
def test_a_fork_keeps_the_step_the_position_and_all_state(yard, trained, origin, change):
    forked = fork(yard, change)
    assert forked.steps()[0] == 8 and forked.column("step") == list(range(1, 21))
    for part in ("model", "optimizer", "weights-ema"):
        assert same_tensors(forked, origin, part) == origin.tensors(part).keys()
    assert [[id % 500 for id in batch] for batch in ids(yard)] == ids(trained)[8:]
    assert forked.figures()[:8] == origin.figures()[:8]
    assert forked.saved_bytes() != origin.saved_bytes()


def test_a_fork_trains_as_a_run_that_had_planned_the_change(yard):
    """Without momentum, half the loss is half the rate."""
    plain = [
        SYNTHETIC,
        "optimizer.main={momentum=0,weight_decay=0}",
        "checkpointer.main={every=8,keep=9}",
    ]
    yard.train(*plain, "run.dir=r")
    rate = yard.train("r@8", "optimizer.main.lr=0.05", command="fork")
    weight = yard.train("r@8", "loss.fit.weight=0.5", command="fork")
    assert rate.folder != weight.folder and rate.folder.name.startswith("r-fork-")
    assert rate.column("lr") == [0.1] * 8 + [0.05] * 12
    assert rate.saved_bytes()["model.safetensors"] == weight.saved_bytes()["model.safetensors"]


def test_another_optimizer_starts_afresh_and_the_fork_says_so(yard, origin):
    forked = fork(yard, "optimizer.main={use='sgd',lr=0.1,momentum=0.9}")
    assert "optimizer: starting afresh: net." in forked.log and "no longer used: net." in forked.log
    for part in ("model", "weights-ema"):
        assert same_tensors(forked, origin, part) == origin.tensors(part).keys()
    assert not any(slot.any() for slot in forked.tensors("optimizer", 8).values())


def test_a_swapped_model_keeps_the_tensors_that_fit(yard):
    words = [*EVERYTHING, "run={steps=6,dir='r'}", "model.net={use='mlp',hidden=[8,8]}"]
    run = yard.train(*words)
    forked = yard.train("r", "model.net.hidden=[8,5]", "run.steps=7", command="fork")
    kept = {"net.fc1.weight", "net.fc1.bias", "net.fc3.bias"}
    assert same_tensors(forked, run, "model", 6) == kept
    assert {name.rsplit(".", 1)[0] for name in same_tensors(forked, run, "optimizer", 6)} == kept
    assert "model: starting afresh: net.fc2.weight, net.fc2.bias, net.fc3.weight" in forked.log


def test_another_batch_size_goes_on_with_the_next_sample_and_survives_a_stop(yard, trained, origin):
    change = ["run.batch_size=4", "model.seen.path=seen"]
    yard.fails("fork", "r@8", "run.dir=f", *change, **stopped_at(11))
    forked = yard.train("f", command="resume")
    seen, before = [*chain(*ids(yard))], [*chain(*ids(trained)[8:])]
    assert len(seen) > 40 and seen == before[: len(seen)]
    assert forked.saved_bytes() == fork(yard, *change, "run.dir=unbroken").saved_bytes()


def test_a_fork_can_leave_out_samples_and_the_others_stay_in_place(yard, trained, origin):
    forked = fork(yard, "--without", 5, "--without", 30)
    assert ids(yard) == [[id for id in batch if id not in (5, 30)] for batch in ids(trained)[8:]]
    assert forked.result["bad_samples"] == 0
    assert "names no sample" in yard.fails("fork", "r@8", "--without", 47)


def test_a_fork_that_cannot_work_says_why(yard, origin):
    assert "would train nothing" in yard.fails("fork", "r", "optimizer.main.lr=1")
    assert "a folder of its own" in yard.fails("fork", "r@8", "run.dir=r")
    assert "write `fork` in place of `resume`" in yard.fails("resume", "r@8", "loss.fit.weight=2")
    forked = fork(yard)
    assert json.loads((forked.folder / "manifest.json").read_text())["forked_from"]["step"] == 8
    assert "did not begin at r@10" in yard.fails(
        "fork", "r@10", "run.dir=f", "model.seen.path=seen"
    )
    assert "from step 10" in fork(yard, "--restart", at=10).log
