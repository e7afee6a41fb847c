"""The layout of a job does not change its result."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.harness import (
    BRIEF,
    QUICKSTART,
    SHARD_MODES,
    SYNTHETIC,
    Run,
    Yard,
    assert_same_weights,
    recorder,
)

# Batches of 10 and 7 do not divide by 3, and about one sample per batch takes the rare branches.
BUSY = [
    SYNTHETIC,
    "run={clip_grad_norm=0.3,eval_weights='ema'}",
    'callback.ema={use="ema",decay=0.8}',
]
TOKENS = 'loss.tokens={use="cross_entropy",in={logits="net.token_logits",target="batch.tokens"}}'


def assert_same_result(run, expected):
    for part in (path.stem for path in expected.checkpoint().glob("*.safetensors")):
        assert_same_weights(run.tensors(part), expected.tensors(part))
    for ours, theirs in zip(run.figures(), expected.figures(), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return Yard(tmp_path_factory.mktemp("alone")).train(*BUSY)


@pytest.mark.parametrize("shard", SHARD_MODES)
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks_and_shard_modes_agree(yard, alone, ranks, shard):
    run = yard.train(*BUSY, f"run.shard={shard}", "--ranks", ranks)
    assert run.folder.name == alone.folder.name
    assert_same_result(run, alone)
    assert run.log.count("trainable") == 1


@pytest.mark.parametrize("shard", SHARD_MODES)
def test_accumulation_filler_holes_freezing_recomputation_and_offload_agree(yard, shard):
    command = [
        *BUSY,
        TOKENS,
        "dataset.train={counts=[1,99,0,40],bad=[5,6,30],max_bad_samples=3}",
        "model.net.freeze=['first','twice.bias']",
        'optimizer.main={use="adamw",lr=0.01,eps=1e-4,offload=true}',
        'model.again={same_as="net",in={x="batch.x",id="batch.id"}}',
        'loss.more={use="mse",in={prediction="again.y",target="batch.y"}}',
        "run.steps=10",
    ]
    expected = yard.train(*command, "run.dir=alone")
    layout = [f"run={{shard='{shard}',micro_batch_size=1}}", "model.net.recompute=true"]
    assert_same_result(yard.train(*command, *layout, "--ranks", 3), expected)


@pytest.mark.parametrize(
    ("shard", "extra"),
    [("none", "model.net.fused=false"), ("parameters", "model.net.recompute=true")],
)
def test_synchronised_batch_norm_equals_one_rank(yard, shard, extra):
    # Tiny pictures, in which no max-pool is so close that rounding decides it. The last update of
    # an epoch has 2 samples, so two ranks run filler.
    files = yard.write_idx(np.random.default_rng(0).normal(size=(22, 5, 5)))
    command = [
        QUICKSTART,
        f"dataset.train={{{files}}}",
        f"dataset.val={{{files}}}",
        "run={steps=6,batch_size=10}",
    ]
    command += ["optimizer.main.use=sgd", "model.net.sync_batch_norm=true", extra]
    expected = yard.train(*command, "run.dir=alone")
    assert_same_result(yard.train(*command, f"run.shard={shard}", "--ranks", 3), expected)


@pytest.mark.parametrize("shard", SHARD_MODES)
def test_a_rank_whose_losses_count_nothing_stays_in_step(yard, shard):
    """Each rank has one sample, and half of the samples have the label that is ignored."""
    files = yard.write_idx(np.random.default_rng(0).normal(size=(16, 5, 5)))
    command = [QUICKSTART, f"dataset.train={{{files}}}", "run={steps=8,batch_size=2,validate=[]}"]
    command += ["optimizer.main.use=sgd", "model.net.sync_batch_norm=true"]
    command += ["loss.ce.ignore_index=0", "--unset", "checkpointer.main.best", "run.log_every=1"]
    expected = yard.train(*command, "run.dir=alone")
    assert_same_result(yard.train(*command, f"run.shard={shard}", "--ranks", 2), expected)


@pytest.mark.parametrize("size", [2, 13])
def test_validation_gives_the_same_figures_on_any_rank_count(yard, alone, size):
    def figures(ranks, shard):
        words = [alone.folder, f"dataset.val.size={size}", f"run.shard={shard}", "--ranks", ranks]
        return json.loads(yard("eval", *words).stdout)

    expected = figures(1, "none")
    assert figures(2, "none") == pytest.approx(expected, abs=1e-6)
    assert figures(3, "parameters") == pytest.approx(expected, abs=1e-6)


def test_a_run_moves_from_two_ranks_to_three_to_one(yard):
    def samples(lines):
        return [pair for line in lines for pair in zip(line["id"], line["draw"], strict=True)]

    even = [*BUSY, "dataset.train.size=49"]  # So that every rank has a part in every update.
    unbroken = yard.train(*even, recorder("unbroken"))
    lines = []
    for ranks, shard, stop in ((2, "parameters", 7), (3, "optimizer", 12), (1, "none", None)):
        words = [*even, recorder("moved"), f"run={{shard='{shard}',dir='r'}}", "--ranks", ranks]
        yard("run", *words, env={"PROBE_FAULT": f"usr1@{stop}@1"}, status=138 if stop else 0)
        for step in zip(*(yard.recorded("moved", rank) for rank in range(ranks)), strict=True):
            lines += step
        for path in yard.folder.glob("moved.*"):
            path.unlink()
    assert samples(lines) == samples(yard.recorded("unbroken"))
    assert_same_result(Run(yard.folder / "r"), unbroken)


@pytest.mark.parametrize("shard", ["none", "parameters"])
def test_a_resume_on_the_same_ranks_is_exact(yard, shard):
    command = [QUICKSTART, *BRIEF, "model.net.dropout=0.2", "callback.saboteur.use=saboteur"]
    command += ["callback.ema.use=ema", f"run={{shard='{shard}',micro_batch_size=5}}", "--ranks", 2]
    unbroken = yard.train(*command, "run.dir=unbroken")
    yard.fails("run", *command, env={"PROBE_FAULT": "term@2@1"}, status=143)
    resumed = yard.train(*command)
    assert (resumed.saved_bytes(), resumed.figures()) == (
        unbroken.saved_bytes(),
        unbroken.figures(),
    )


def test_sharded_weights_are_loaded_called_and_exported_whole(yard, alone):
    command = [*BUSY, f"model.net.weights={alone.folder}", "callback.saboteur.peek=peek"]
    expected = yard.train(*command, "run.dir=alone").tensors("weights-ema")
    run = yard.train(*command, "run.shard=parameters", "--ranks", 3)
    peeked = json.loads((yard.folder / "peek").read_text())
    assert peeked == pytest.approx(expected["net.first.bias"][0], abs=1e-5)
    yard("export", run.folder, "ema.safetensors", "--weights", "ema")
    assert_same_weights(load_file(yard.folder / "ema.safetensors"), expected)


def test_an_optimizer_that_needs_whole_tensors_is_not_sharded(yard):
    words = ["optimizer.main.use=normed", "run.shard=optimizer", "--ranks", 2]
    assert "cannot be sharded" in yard.fails("run", SYNTHETIC, *words)
