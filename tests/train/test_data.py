"""Sample p of a run depends on the seed and p alone."""

import json

import pytest

from tests.harness import SYNTHETIC, recorder


def seen(yard, name, key="id"):
    return [value for line in yard.recorded(name) for value in line[key]]


def test_an_epoch_has_each_sample_once_in_a_new_order_with_new_draws(yard):
    yard.train(SYNTHETIC, recorder("a"), "run.epochs=2")
    assert [len(line["id"]) for line in yard.recorded("a")] == [10, 10, 10, 10, 7] * 2
    ids = seen(yard, "a")
    assert sorted(ids[:47]) == sorted(ids[47:]) == list(range(47))
    assert ids[:47] != ids[47:] and ids[:47] != list(range(47))
    assert len({*seen(yard, "a", "draw"), *seen(yard, "a", "noise")}) == 4 * 47


def test_workers_and_batch_sizes_change_no_sample_and_the_seed_does(yard):
    layouts = {"a": [], "b": ["run={workers=4,micro_batch_size=3}"], "c": ["run.batch_size=7"]}
    for name, settings in (layouts | {"d": ["run.seed=1"]}).items():
        yard.train(SYNTHETIC, recorder(name), "run.epochs=2", *settings)
    for key in ("id", "draw", "noise"):
        assert seen(yard, "a", key) == seen(yard, "b", key) == seen(yard, "c", key)
        assert seen(yard, "a", key) != seen(yard, "d", key)


@pytest.mark.parametrize("workers", [0, 3])
def test_loading_starts_no_openmp_team(yard, workers):
    yard.train(SYNTHETIC, recorder("a"), f"run={{workers={workers},threads=2}}")
    assert set(seen(yard, "a", "team")) == {1}


def test_validation_sees_each_sample_once_with_fixed_draws(yard):
    yard.train(SYNTHETIC, recorder("v", on="val"), "run.epochs=2")
    assert seen(yard, "v") == list(range(100, 113)) * 2
    for key in ("draw", "noise"):
        assert seen(yard, "v", key)[:13] == seen(yard, "v", key)[13:]


@pytest.mark.parametrize(
    ("front", "back"), [("0.5", "0.5"), ("0.8", "0.2"), ("[0.3,1]", "[0,0.3]")]
)
def test_a_split_carves_validation_out_of_one_dataset(yard, front, back):
    for phase in ("train", "val"):
        yard.train(
            SYNTHETIC,
            recorder(phase, on=phase),
            f"dataset.train.split={front}",
            f"dataset.val={{size=47,offset=0,split={back}}}",
            "run.epochs=1",
        )
    assert sorted(seen(yard, "train") + seen(yard, "val")) == list(range(47))
    assert seen(yard, "val") != sorted(seen(yard, "val"))


def test_short_epochs_go_on_through_a_limited_dataset(yard):
    run = yard.train(
        SYNTHETIC, recorder("a"), "dataset.train={limit=30,epoch_size=15}", "run.epochs=2"
    )
    assert sorted(seen(yard, "a")) == list(range(30))
    assert [record["epoch"] for record in run.records() if "val/loss" in record] == [1, 2]


def test_block_shuffle_finishes_a_block_before_the_next(yard):
    blocks = 'dataset.train={size=2048,shuffle="blocks"}'
    yard.train(SYNTHETIC, recorder("a"), blocks, "run={epochs=1,batch_size=1024}")
    assert sorted(seen(yard, "a")) == list(range(2048))
    assert [len({i // 1024 for i in line["id"]}) for line in yard.recorded("a")] == [1, 1]


MIX = [
    'dataset.other={use="synthetic",size=20,offset=1000,limit=5}',
    'dataset.both={use="mix",sources=["train","other"]}',
    "run={train='both',epochs=1}",
]


def test_a_mix_concatenates_or_draws_by_weight(yard):
    yard.train(SYNTHETIC, *MIX, recorder("a"))
    assert sorted(seen(yard, "a")) == [*range(47), *range(1000, 1005)]
    yard.train(SYNTHETIC, *MIX, recorder("b"), "dataset.both={weights=[1,3],epoch_size=2000}")
    assert sum(i >= 1000 for i in seen(yard, "b")) == pytest.approx(1500, abs=75)
    assert "draws on itself" in yard.fails("run", SYNTHETIC, *MIX, "dataset.both.sources=both")


def test_several_validation_sets_get_their_own_figures_and_nodes(yard):
    run = yard.train(
        SYNTHETIC,
        'dataset.test={use="synthetic",size=4,offset=500}',
        'run.validate=["val","test"]',
        'metric.top1.on=["test"]',
    )
    figures = json.loads(yard("eval", run.folder).stdout)
    assert figures.keys() == {"step", "val/loss", "val/fit", "test/loss", "test/fit", "test/top1"}
    assert figures["val/loss"] != figures["test/loss"]


def test_a_bad_sample_ends_the_run_or_leaves_a_counted_hole(yard):
    bad = ["dataset.train.bad=[3,4]", "run={epochs=2,micro_batch_size=1}"]
    text = yard.fails("run", SYNTHETIC, *bad, status=1)
    assert "dataset.train: sample" in text and "is spoilt" in text and "max_bad_samples" in text
    text = yard.fails("run", SYNTHETIC, *bad, "dataset.train.max_bad_samples=1", status=1)
    assert "2 samples of one pass were bad" in text

    run = yard.train(SYNTHETIC, *bad, recorder("holes"), "dataset.train.max_bad_samples=2")
    yard.train(SYNTHETIC, recorder("whole"), "run.epochs=2")
    assert seen(yard, "holes") == [i for i in seen(yard, "whole") if i not in (3, 4)]
    assert run.result["bad_samples"] == 4
