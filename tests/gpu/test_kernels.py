"""Trainyard's CUDA kernels, and the graphs that replay them."""

import pytest

from tests.gpu.device import IS_SIMULATED, KIND, ON_DEVICE
from tests.gpu.kernels.probes import ONE_STEP, assert_errors_are_rounding, assert_reach
from tests.gpu.small import command
from tests.harness import BRIEF, QUICKSTART, stopped_at

if KIND == "cuda":  # In the simulator, tests/sim and tests/long run these.

    def test_each_kernel_agrees_with_float64(yard):
        run = yard.train(*ONE_STEP, ON_DEVICE, "callback.kernels.use=kernel_checks")
        assert "is not used" not in run.log
        assert_errors_are_rounding(run)

    def test_the_kernels_reach_beyond_two_billion_elements(yard):
        assert_reach(yard.train(*ONE_STEP, ON_DEVICE, "callback.kernels.use=kernel_reach"))


def test_state_in_bf16_resumes_exactly_and_follows_float32(yard):
    words = [QUICKSTART, *BRIEF, ON_DEVICE, "callback.saboteur.use=saboteur"]
    words += ["run={steps=8,deterministic=true}", "model.net.use=mlp"]
    exact = yard.train(*words, "run.dir=exact")
    words += ["optimizer.main.state=bf16"]
    unbroken = yard.train(*words, "run.dir=unbroken")
    yard.fails("run", *words, **stopped_at(3))
    assert yard.train(*words).saved_bytes() == unbroken.saved_bytes()
    on_cpu = yard.train(*words, "run={device='cpu',dir='cpu'}")
    for run in (unbroken, on_cpu):
        assert run.result["val/loss"] == pytest.approx(exact.result["val/loss"], rel=0.02)
        sizes = [len(x.saved_bytes()["optimizer.safetensors"]) for x in (run, exact)]
        assert sizes[0] == pytest.approx(sizes[1] / 2, rel=0.01)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("quickstart", "model.net.dropout=0.3 run.precision=fp16 run.micro_batch_size=6"),
        ("llama", "model.lm.depth=1 run.precision=bf16 callback.ema.use=ema"),
        ("dit", "model.net.depth=1 run.precision=bf16 run.eval_every=5"),
    ],
)
def test_replayed_updates_give_the_bytes_of_plain_ones(yard, name, changes):
    words = [*command(yard, name), *changes.split(), ON_DEVICE, "run={steps=10,deterministic=true}"]
    replayed = (yard.counted if IS_SIMULATED else yard.train)(*words, "run.dir=replayed")
    assert "not captured" not in replayed.log
    assert not IS_SIMULATED or replayed.counts["whole_run"]["kernels"]["graph launches"] > 5
    assert replayed.saved_bytes() == yard.train(*words, "run.cuda_graphs=false").saved_bytes()
