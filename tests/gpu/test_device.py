"""What the training loop must do on a GPU."""

import json

import pytest

from tests.gpu.device import DEVICE, IS_SIMULATED, ON_DEVICE, DeviceYard, needs_gpus
from tests.harness import BRIEF, QUICKSTART, SHARD_MODES, SYNTHETIC

EMA = 'callback.ema={use="ema",decay=0.8}'
BUSY = [SYNTHETIC, EMA, "run={clip_grad_norm=0.3,eval_weights='ema',log_every=7}"]
BUSY += ["dataset.train={infinite=[3],bad=[8],max_bad_samples=1}"]
NCCL = "communicator.main.use=nccl"


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return DeviceYard(tmp_path_factory.mktemp("alone")).train(*BUSY, ON_DEVICE)


def assert_same_figures(run, expected):
    for ours, theirs in zip(run.figures(), expected.figures(), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)


if not IS_SIMULATED:

    def test_nccl_loads_beside_the_wheel(yard):
        assert "communicator nccl" in yard("plugins", "nccl").stdout

    @pytest.mark.parametrize("precision", ["fp32", "tf32", "auto"])
    def test_the_quickstart_learns(yard, precision):
        run = yard.train(QUICKSTART, f"run.precision={precision}", *[ON_DEVICE] * (DEVICE == "cpu"))
        assert f"steps on {DEVICE}" in run.log and run.result["val/top1"] >= 0.84

    @needs_gpus(1)
    @pytest.mark.parametrize("extra", ["run.precision=fp16", NCCL])
    def test_the_host_never_waits_for_the_gpu_between_logged_steps(yard, extra):
        words = ["run={steps=30,clip_grad_norm=1}", 'callback.pace={use="pace",path="pace"}']
        yard.train(QUICKSTART, ON_DEVICE, EMA, extra, *words)
        # The first steps load kernels, which waits.
        assert set((yard.folder / "pace").read_text().split()[10:]) == {"ahead"}


@pytest.mark.parametrize(
    "change",
    [
        "run.micro_batch_size=3",
        "model.net.recompute=true",
        'optimizer.main={use="adamw",lr=0.01,eps=1e-4}',
        'optimizer.main={use="adamw",lr=0.01,eps=1e-4,offload=true}',
        "optimizer.main.use=normed",
    ],
)
def test_the_device_gives_the_figures_of_the_cpu(yard, change):
    expected = yard.train(*BUSY, change, "run={device='cpu',dir='cpu'}")
    assert expected.result["skipped_updates"] > 0
    assert_same_figures(yard.train(*BUSY, change, ON_DEVICE, "run.lag=2"), expected)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_deterministic_run_resumes_exactly(yard, precision):
    command = [QUICKSTART, *BRIEF, ON_DEVICE, EMA, "callback.saboteur.use=saboteur"]
    command += ["model.net.dropout=0.2", f"run={{deterministic=true,precision='{precision}'}}"]
    unbroken = yard.train(*command, "run.dir=unbroken")
    yard.fails("run", *command, env={"PROBE_FAULT": "term@2"}, status=143)
    assert yard.train(*command).saved_bytes() == unbroken.saved_bytes()


def test_a_checkpoint_of_the_device_is_evaluated_on_the_cpu(yard, alone):
    figures = json.loads(yard("eval", alone.folder, "run.device=cpu").stdout)
    assert figures["val/loss"] == pytest.approx(alone.result["val/loss"], abs=1e-4)


@pytest.mark.parametrize(
    ("ranks", "shard"),
    [
        pytest.param(ranks, shard, marks=needs_gpus(ranks))
        for ranks, shard in [(1, "none"), *((n, mode) for n in (2, 3) for mode in SHARD_MODES)]
    ],
)
def test_nccl_gives_the_figures_of_one_process(yard, alone, ranks, shard):
    run = yard.train_on_ranks(ranks, *BUSY, ON_DEVICE, NCCL, f"run.shard={shard}")
    assert_same_figures(run, alone)
