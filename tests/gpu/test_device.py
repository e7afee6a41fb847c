"""What must hold on a GPU. tests/gpu/run.sh runs these, on the CPU if it only rehearses."""

import json
import os

import pytest
import torch

from tests.harness import BRIEF, QUICKSTART, SHARD_MODES, SYNTHETIC

DEVICE = os.environ.get("TRAINYARD_DEVICE", "cuda")
GPUS = torch.cuda.device_count() if DEVICE == "cuda" else 0
ON_DEVICE = f"run.device={DEVICE}"
EMA = 'callback.ema={use="ema",decay=0.8}'
BUSY = [SYNTHETIC, EMA, "run={clip_grad_norm=0.3,eval_weights='ema',log_every=7}"]
BUSY += ["dataset.train={infinite=[3],bad=[8],max_bad_samples=1}"]
NCCL = "communicator.main.use=nccl"


def needs_gpus(count):
    return pytest.mark.skipif(count > GPUS, reason=f"needs {count} GPUs, and has {GPUS}")


def assert_same_figures(run, expected):
    for ours, theirs in zip(run.figures(), expected.figures(), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)


def test_nccl_loads_beside_the_wheel(yard):
    assert "communicator nccl" in yard("plugins", "nccl").stdout


@pytest.mark.parametrize("precision", ["fp32", "tf32", "auto"])
def test_the_quickstart_learns(yard, precision):
    run = yard.train(QUICKSTART, f"run.precision={precision}", *[ON_DEVICE] * (DEVICE == "cpu"))
    assert f"steps on {DEVICE}" in run.log and run.result["val/top1"] >= 0.84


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


def test_a_checkpoint_of_the_device_is_evaluated_on_the_cpu(yard):
    run = yard.train(*BUSY, ON_DEVICE)
    figures = json.loads(yard("eval", run.folder, "run.device=cpu").stdout)
    assert figures["val/loss"] == pytest.approx(run.result["val/loss"], abs=1e-4)


@needs_gpus(1)
@pytest.mark.parametrize("extra", ["run.precision=fp16", NCCL])
def test_the_host_never_waits_for_the_gpu_between_logged_steps(yard, extra):
    words = ["run={steps=30,clip_grad_norm=1}", 'callback.pace={use="pace",path="pace"}']
    yard.train(QUICKSTART, ON_DEVICE, EMA, extra, *words)
    # The first steps load kernels, which waits.
    assert set((yard.folder / "pace").read_text().split()[10:]) == {"ahead"}


@pytest.mark.parametrize("shard", SHARD_MODES)
@pytest.mark.parametrize("ranks", [pytest.param(n, marks=needs_gpus(n)) for n in (1, 2, 3)])
def test_nccl_gives_the_figures_of_one_process(yard, ranks, shard):
    expected = yard.train(*BUSY, ON_DEVICE, "run.dir=alone")
    torchrun = ["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--no-python"]
    run = yard.train(
        *[*BUSY, ON_DEVICE, NCCL, f"run.shard={shard}"],
        prefix=[*torchrun, "--nproc-per-node", ranks],
        env={"PATH": os.environ["PATH"], "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"},
    )
    assert_same_figures(run, expected)
