"""A weighted mix without replacement, and with weights that change."""

from collections import Counter

import pytest

from tests.harness import SYNTHETIC, recorder, stopped_at

# Sample i of `b` has the id 100 + i.
MIX = [SYNTHETIC, "--unset", "dataset.train", recorder("seen"), "run={steps=20,batch_size=12}"]
MIX += ["dataset.a={use='synthetic',size=30}", "dataset.b={use='synthetic',size=7,offset=100}"]
MIX += ["dataset.train={use='mix',sources=['a','b'],weights=[3,1],replacement=false}"]
MIX += ["dataset.train.epoch_size=1200"]
CHANGES = "dataset.train.changes=[{step=10,weights=[1,2]},{step=15,weights=[1,0]}]"


def steps_seen(yard, *words):
    (yard.folder / "seen.0").unlink(missing_ok=True)
    yard.train(*MIX, *words)
    return [line["id"] for line in yard.recorded("seen")]


def test_each_source_gives_all_its_samples_before_it_repeats_one(yard):
    steps = steps_seen(yard, CHANGES)
    assert [sum(id >= 100 for id in ids) for ids in steps] == [3] * 10 + [8] * 5 + [0] * 5
    for own in (range(30), range(100, 107)):
        stream = [id for ids in steps for id in ids if id in own]
        passes = [
            stream[first : first + len(own)] for first in range(0, len(stream) - len(own), len(own))
        ]
        assert all(sorted(each) == list(own) for each in passes)
        assert len({tuple(each) for each in passes}) == len(passes) > 4


def test_weights_change_with_replacement_too(yard):
    steps = steps_seen(yard, CHANGES, "dataset.train.replacement=true")
    assert [sum(id >= 100 for id in ids) for ids in steps] == [3] * 10 + [8] * 5 + [0] * 5
    assert max(Counter([id for ids in steps for id in ids if id < 100][:30]).values()) > 1


def test_a_resume_and_two_ranks_see_the_same_samples(yard):
    unbroken = yard.train(*MIX, CHANGES, "run.dir=unbroken")
    yard("run", *MIX, CHANGES, **stopped_at(12))
    assert yard.train(*MIX, CHANGES).saved_bytes() == unbroken.saved_bytes()
    two = yard.train(*MIX, CHANGES, "run.dir=two", "--ranks", 2)
    assert two.column("train/loss") == pytest.approx(unbroken.column("train/loss"), abs=1e-5)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("dataset.train.split=0.5", "give this key to the datasets that it draws on"),
        ("dataset.val={use='mix',sources=['train']}", "it orders its samples itself"),
        ("dataset.train.changes=[{step=1,weights=[1]}]", "1 weights for 2 sources"),
        (CHANGES.replace("15", "10"), "put them in order"),
    ],
)
def test_what_would_lose_the_order_is_refused(yard, setting, message):
    assert message in yard.fails("run", *MIX, "--unset", "dataset.val", setting)
