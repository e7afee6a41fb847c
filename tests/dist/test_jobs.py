"""Launching ranks, and what happens when one of them stops, fails or stalls."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.harness import (
    BINARY,
    MPIRUN,
    OFFLINE,
    SYNTHETIC,
    TORCHRUN,
    TWO_HOSTS,
    Run,
    arguments,
    assert_same_weights,
    wait_for,
)

ENDLESS = [SYNTHETIC, "run={steps=1000000,dir='r',log_every=10}"]
LOOPBACK = {"0100007F", "00000000000000000000000001000000"}  # As /proc/net spells them.


def processes_in(folder):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (entry / "cwd").readlink() == folder:
                found.append(int(entry.name))
    return found


def assert_nothing_is_left(yard):
    deadline = time.monotonic() + 10
    while processes_in(yard.folder) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert processes_in(yard.folder) == []


def under_way(yard):
    return Run(yard.folder / "r").steps


@pytest.mark.parametrize(
    ("fault", "message", "seconds"),
    [
        ("throw@7@1", r"rank 1: error: callback.saboteur: sabotage", 10),
        ("kill@7@2", r"(?s)rank 2.*signal 9", 10),
        ("stall@7@1", r"run.timeout \(3 s\); rank 1 stalled", 13),
    ],
)
def test_a_failing_rank_ends_the_job_and_is_named(yard, fault, message, seconds):
    process = yard.start("run", *ENDLESS, "run.timeout=3", "--ranks", 3, env={"PROBE_FAULT": fault})
    wait_for(under_way(yard), process)
    text = process.communicate(timeout=seconds)[1]
    assert process.returncode == 1 and re.search(message, text), text
    assert_nothing_is_left(yard)


def test_one_ranks_wish_to_stop_is_everyones(yard):
    run = yard.train(SYNTHETIC, "--ranks", 3, env={"PROBE_FAULT": "stop@8@2"})
    assert run.result["step"] == run.steps()[-1] == 8 and "val/loss" in run.result
    assert "stopped early: sabotage" in run.log


@pytest.mark.parametrize("shard", ["none", "parameters"])
def test_one_ranks_nan_is_skipped_by_all(yard, shard):
    command = [SYNTHETIC, "dataset.train={infinite=[18],shuffle=false}", "run.steps=5"]
    expected = yard.train(*command, "run.dir=alone")
    run = yard.train(*command, f"run.shard={shard}", "--ranks", 2)
    assert run.column("skipped_updates") == expected.column("skipped_updates") == [0, 1, 1, 1, 1]
    assert run.result["val/loss"] == pytest.approx(expected.result["val/loss"], abs=1e-6)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_launcher_leaves_a_whole_checkpoint(yard, number):
    process = yard.start("run", *ENDLESS, "checkpointer.main.every=[5,999999]", "--ranks", 2)
    wait_for(under_way(yard), process)
    process.send_signal(number)
    text = process.communicate(timeout=30)[1]
    assert process.returncode == 128 + number, text
    step = int(re.search(r"at step (\d+), which is saved; the same command goes on\n$", text)[1])
    assert json.loads(yard("eval", "r").stdout)["step"] == step
    assert_nothing_is_left(yard)


def test_a_killed_launcher_takes_its_ranks_along(yard):
    process = yard.start("run", *ENDLESS, "--ranks", 2)
    wait_for(under_way(yard), process)
    process.kill()
    process.communicate(timeout=30)
    assert_nothing_is_left(yard)


def test_a_local_launch_listens_only_on_loopback_and_divides_the_threads(yard):
    process = yard.start("run", *ENDLESS, "run.threads=auto", "--ranks", 2)
    wait_for(under_way(yard), process)
    sockets = set()
    for pid in processes_in(yard.folder):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                sockets.add(str(link.readlink()))
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6", "udp", "udp6")]
    rows = [
        line.split()
        for table in tables
        if table.exists()
        for line in table.read_text().splitlines()[1:]
    ]
    process.terminate()
    threads = int(re.search(r"2 ranks of (\d+) thread", process.communicate(timeout=30)[1])[1])
    assert threads <= max(1, len(os.sched_getaffinity(0)) // 2)
    addresses = {row[1].split(":")[0] for row in rows if f"socket:[{row[9]}]" in sockets}
    assert addresses and addresses <= LOOPBACK


def test_plain_mpirun_works_and_faults_are_reported_once_by_the_launcher(yard):
    run = yard.train(SYNTHETIC, prefix=[*MPIRUN, "-n", 2])
    assert "2 ranks" in run.log and run.result["step"] == 20
    assert yard.fails("run", SYNTHETIC, "run.sed=1", "--ranks", 2).count("unknown key") == 1


@pytest.mark.parametrize("setting", ["optimizer.main.lr=0.2", "run.shard=gradients"])
def test_ranks_with_different_pipelines_are_refused(yard, setting):
    first = [*MPIRUN, "-n", 1, BINARY, "run", SYNTHETIC, ":", "-n", 1]
    text = yard.fails("run", SYNTHETIC, setting, prefix=first)
    assert "ranks 0 and 1 were given different pipelines" in text and setting.split("=")[0] in text
    assert not (yard.folder / "runs").exists()


def test_slurms_variables_are_recognised(yard):
    batch = {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NTASKS": "2"}
    assert "ranks" not in yard.train(SYNTHETIC, env=batch).log  # sbatch alone starts one process.
    step = batch | {"SLURM_STEP_NUM_TASKS": "2"}
    assert "srun started 2" in yard.fails("run", SYNTHETIC, "--ranks", 3, env=step)
    shell = step | {"SLURM_PTY_PORT": "1"}
    assert "ranks" not in yard.train(SYNTHETIC, "run.seed=1", env=shell, stdin=os.openpty()[1]).log


def test_the_variables_of_a_job_of_one_do_not_reach_the_ranks(yard):
    alone = {"RANK": "0", "WORLD_SIZE": "1", "LOCAL_RANK": "0"}
    assert "2 ranks" in yard.train(SYNTHETIC, "--ranks", 2, env=alone).log


def test_a_rank_that_never_joins_ends_the_job(yard):
    others = [*MPIRUN, "-n", 1, "sleep", 60, ":", "-n", 1]
    text = yard.fails("run", SYNTHETIC, "run.timeout=2", prefix=others, status=1, seconds=40)
    assert "no answer from the other ranks within run.timeout" in text


def torchrun(yard, *words, restarts=0):
    command = [*OFFLINE, *TORCHRUN, "--nproc-per-node=3", f"--max-restarts={restarts}"]
    command += [BINARY, *arguments(words)]
    environment = yard.env | {"PATH": os.environ["PATH"]}
    return subprocess.run(
        command, cwd=yard.folder, env=environment, capture_output=True, text=True, timeout=120
    )


def assert_met(yard, attempt):
    pairs = [(yard.folder / f"met.{attempt}.{rank}").read_text().split() for rank in range(3)]
    assert [got for _, got in pairs] == [pairs[0][0]] * 3


def test_the_nccl_rendezvous_works_under_torchrun_and_after_a_restart(yard):
    result = torchrun(yard, "run", SYNTHETIC, "communicator.main.use=meeting", restarts=1)
    assert result.returncode == 0, result.stderr
    assert_met(yard, 0)
    assert_met(yard, 1)


def test_the_nccl_rendezvous_works_over_mpi(yard):
    yard("run", SYNTHETIC, "communicator.main.use=meeting", "--ranks", 3)
    assert_met(yard, 0)


def test_cpu_ranks_under_torchrun_are_told_what_to_use(yard):
    result = torchrun(yard, "run", SYNTHETIC, "run.device=cpu")
    assert result.returncode != 0 and "trainyard run --ranks 3" in result.stderr


def test_two_hosts_give_one_hosts_result(yard):
    expected = yard.train(SYNTHETIC, "run.dir=alone")
    run = yard.train(
        SYNTHETIC, "run.shard=parameters", prefix=TWO_HOSTS, env={"PATH": os.environ["PATH"]}
    )
    assert "2 ranks" in run.log
    assert_same_weights(run.tensors(), expected.tensors())


def test_a_cut_link_ends_the_job_by_time_out(yard):
    process = yard.start(
        "run", *ENDLESS, "run.timeout=3", prefix=TWO_HOSTS, env={"PATH": os.environ["PATH"]}
    )
    try:
        wait_for(under_way(yard), process)
        yard.write("cut", "")
        text = process.communicate(timeout=30)[1]
        assert process.returncode != 0 and "run.timeout (3 s)" in text and "network" in text, text
        assert_nothing_is_left(yard)
    finally:
        for pid in processes_in(yard.folder):
            os.kill(pid, signal.SIGKILL)
