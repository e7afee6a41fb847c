"""The host running ahead of the device, as it does on GPUs, tried on the CPU."""

import pytest

from tests.harness import BRIEF, QUICKSTART, SYNTHETIC, Run

SPARSE = "run={log_every=7,eval_every=100,clip_grad_norm=0.3}"
STEEP = "optimizer.main.lr=1"  # So that gradients outgrow the first loss scale.
EMA = 'callback.ema={use="ema",decay=0.8,warmup=true}'


@pytest.mark.parametrize(
    "command",
    [
        [SYNTHETIC, SPARSE, EMA, "dataset.train={infinite=[3,30],bad=[8],max_bad_samples=1}"],
        [
            SYNTHETIC,
            SPARSE,
            EMA,
            "dataset.train.infinite=[3]",
            "run.shard=parameters",
            "--ranks",
            2,
        ],
        [QUICKSTART, *BRIEF, SPARSE, EMA, "run={precision='fp16',steps=6,batch_size=2}", STEEP],
    ],
)
def test_lag_changes_no_byte_even_when_updates_are_skipped(yard, command):
    prompt = yard.train(*command, "run.dir=prompt")
    lagging = yard.train(*command, "run.lag=3")
    assert prompt.result["skipped_updates"] > 0
    assert (lagging.saved_bytes(), lagging.figures()) == (prompt.saved_bytes(), prompt.figures())


def test_a_signal_reaches_all_ranks_after_the_lag_and_the_resume_is_exact(yard):
    command = [SYNTHETIC, "run={log_every=100,eval_every=100,lag=2}", "--ranks", 2]
    unbroken = yard.train(*command, "run.dir=unbroken")
    yard.fails("run", *command, "run.dir=r", env={"PROBE_FAULT": "term@6@1"}, status=143)
    assert Run(yard.folder / "r").steps()[-1] == 8
    assert yard.train(*command, "run.dir=r").saved_bytes() == unbroken.saved_bytes()


def test_a_run_of_non_finite_updates_is_reported_with_its_own_step(yard):
    words = ["dataset.train={size=2,infinite=[1]}", "run={lag=2,max_skipped_updates=3}"]
    words += ["run={log_every=100,eval_every=100}", "checkpointer.main.every=100"]
    assert "up to step 3: batch.x is not finite" in yard.fails("run", SYNTHETIC, *words, status=1)


@pytest.mark.parametrize(
    ("fails", "message"),
    [("true", "communicator.main: the peer is gone"), ("false", "within run.timeout (1 s)")],
)
def test_a_queued_collective_that_never_ends_ends_a_blocked_process(yard, fails, message):
    words = [f'communicator.main={{use="queued",fails={fails}}}', "run.timeout=1"]
    text = yard.fails("run", SYNTHETIC, *words, env={"PROBE_FAULT": "stall@1"}, status=1)
    assert message in text
