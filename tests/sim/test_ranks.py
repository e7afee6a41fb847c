"""The plugin nccl on several simulated GPUs: its launchers, and the memory of each shard mode."""

import os
import re

import pytest

from tests.gpu.small import PIPELINES
from tests.harness import (
    BRIEF,
    OFFLINE,
    QUICKSTART,
    ROOT,
    SHARD_MODES,
    SIMULATED,
    SYNTHETIC,
    TORCHRUN,
    Yard,
    assert_same_weights,
)

# Deep and narrow, on few tokens, so that the model's state is nearly all of the memory.
DEEP = [PIPELINES / "llama/small.toml", "vars.length=2", "model.lm={depth=40,width=128}"]
DEEP += ["run={steps=2,batch_size=2,micro_batch_size=1,log_every=1,threads=1}"]
DEEP += ["dataset.val.limit=2", "optimizer.main.lr=1e-4"]
DEEP += ["callback.samples.enabled=false", "checkpointer.main.enabled=false"]


def documented_bytes(shard, precision, ranks):
    """For each parameter, from the table in the manual."""
    text = (ROOT / "docs/distributed.md").read_text()
    cells = re.search(rf"^\| `{shard}` \|.*", text, re.M)[0].split("|")
    terms = cells[-3 if precision == "fp32" else -2].split("+")
    return sum(float(term.replace("/R", "")) / (ranks if "/R" in term else 1) for term in terms)


@pytest.fixture(scope="module", params=["fp32", "bf16"])
def alone(request, tmp_path_factory):
    yard = Yard(tmp_path_factory.mktemp("alone"))
    return request.param, yard.train(*DEEP, f"run.precision={request.param}", env=SIMULATED)


@pytest.mark.parametrize("shard", SHARD_MODES)
@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_give_one_processes_losses_in_the_documented_memory(yard, alone, ranks, shard):
    precision, expected = alone
    layout = f"run={{precision='{precision}',shard='{shard}'}}"
    run = yard.train(*DEEP, layout, "--ranks", ranks, env=SIMULATED)
    for key in ("train/loss", "val/loss", "grad_norm"):
        tolerance = 1e-5 if precision == "fp32" else 2e-3
        assert run.column(key) == pytest.approx(expected.column(key), rel=tolerance)
    parameters = int(re.search(r"([\d,]+) trainable", run.log)[1].replace(",", ""))
    stated = parameters * documented_bytes(shard, precision, ranks)
    print(f"{run.result['time/device_peak_bytes'] / stated:.3f} of the stated memory")
    assert 0.95 < run.result["time/device_peak_bytes"] / stated < 1.15


def test_sharded_blocks_travel_once_each_way_in_16_bits_and_nothing_waits(yard):
    words = [*DEEP, "model.lm.depth=4", "run={steps=5,log_every=100,batch_size=4}"]
    run = yard.counted(*words, "run={precision='bf16',shard='parameters'}", "--ranks", 4)
    parameters = int(re.search(r"([\d,]+) trainable", run.log)[1].replace(",", ""))
    assert run.counts["kernels"]["all_gather bytes"] == pytest.approx(2 * 2 * parameters, rel=0.01)
    assert run.counts["syncs"] == run.counts["pageable_uploads"] == 0


def test_ranks_under_torchrun_give_one_processes_weights(yard):
    expected = yard.train(SYNTHETIC, "run.dir=alone")
    # The simulator is for the ranks, and not for torchrun's own PyTorch.
    variables = [f"{name}={value}" for name, value in SIMULATED.items()]
    prefix = [*OFFLINE, *TORCHRUN, "--nproc-per-node=2", "env", *variables]
    run = yard.train(SYNTHETIC, "run.shard=parameters", prefix=prefix)
    assert "on cuda:0" in run.log and "2 ranks" in run.log
    assert_same_weights(run.tensors(), expected.tensors())


def test_the_single_thread_that_torchrun_presets_is_not_kept(yard):
    cores = len(os.sched_getaffinity(0))
    env = SIMULATED | {"RANK": "0", "WORLD_SIZE": "1", "LOCAL_RANK": "0", "OMP_NUM_THREADS": "1"}
    log = yard.train(QUICKSTART, *BRIEF, env=env).log
    assert re.search(rf"{cores} threads? and {min(cores, 16)} for loading", log)


def srun(**variables):
    """Starts two tasks with the variables that Slurm sets where it has no PMIx."""
    step = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_JOB_ID": 4711, "SLURM_STEP_ID": 0}
    step |= {"SLURM_STEP_NODELIST": "127.0.0.[1-2,7],127.0.0.9", **SIMULATED, **variables}
    task = " ".join(["env", *(f"{name}='{value}'" for name, value in step.items())])
    tasks = [f'{task} SLURM_PROCID={rank} SLURM_LOCALID={rank} "$@"' for rank in (1, 0)]
    return [*OFFLINE, "sh", "-c", f"{tasks[0]} & {tasks[1]} && wait $!", "sh"]


def test_slurm_without_pmix_finds_the_first_host(yard):
    assert "2 ranks" in yard.train(SYNTHETIC, "run.timeout=60", prefix=srun()).log


def test_tasks_that_see_one_gpu_each_are_told_the_flag(yard):
    text = yard.fails("run", SYNTHETIC, prefix=srun(TRAINYARD_SIM_DEVICES=1), status=1)
    assert "--gpu-bind=none" in text


@pytest.mark.parametrize("env", [SIMULATED, {}], ids=["gpu", "cpu"])
def test_synchronised_batch_norm_stays_in_step_where_a_rank_counts_nothing(yard, env):
    words = [QUICKSTART, "run={steps=12,batch_size=2}", "dataset.val.limit=4"]
    words += ["model.net={sync_batch_norm=true,dropout=0,fused=false}", "loss.ce.ignore_index=0"]
    words += ["optimizer.main={use='sgd',lr=1e-3}"]
    expected = yard.train(*words, "run={device='cpu',dir='alone'}")
    run = yard.train(*words, "--ranks", 2, env=env)
    assert_same_weights(run.tensors(), expected.tensors(), 1e-4)
