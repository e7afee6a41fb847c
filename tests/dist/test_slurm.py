"""examples/train.sbatch under a real Slurm: through srun, a signal and a requeue."""

import subprocess
from pathlib import Path

import pytest

from tests.harness import BINARY, ROOT, SIMULATED, SYNTHETIC, Run, arguments, assert_same_weights

CLUSTER = ["unshare", "--map-root-user", "--net", "--mount", "--uts", "--pid", "--fork"]
CLUSTER += ["--kill-child", "--mount-proc", Path(__file__).with_name("slurm.sh")]
# The ranks pause after step 7, until the signal has been sent.
SESSION = """
job=$(sbatch --parsable --output=log "$@")
is_queued() { [ -n "$(squeue --noheader --jobs="$job")" ]; }
while is_queued && [ ! -e paused ]; do sleep 0.1; done
SIGNAL
rm -f paused
while is_queued; do sleep 0.2; done
scontrol show job "$job"
"""
BY_HAND = 'scancel --signal=USR1 "$job" && sleep 1'


OVER_MPI = {"SLURM_MPI_TYPE": "pmix", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp"}
OVER_MPI |= {"OMPI_MCA_btl_tcp_if_include": "lo"}


def train_under_slurm(yard, options, env, signal=BY_HAND):
    words = [SYNTHETIC, "run={precision='fp32',shard='parameters'}"]
    expected = yard.train(*words, "run.dir=alone")
    script = [ROOT / "examples/train.sbatch", *arguments([*words, "run.dir=r"])]
    wrapper = "".join(f"export {name}='{value}'\n" for name, value in env.items())
    binary = yard.write("trainyard", f'#!/bin/sh\n{wrapper}exec {BINARY} "$@"\n')
    binary.chmod(0o755)
    command = [*CLUSTER, "sh", "-ec", SESSION.replace("SIGNAL", signal), "sh", *options, *script]
    variables = yard.env | {"TRAINYARD": str(binary), "PROBE_FAULT": "pause@7@0"}
    variables["SLURM_MPI_TYPE"] = env.get("SLURM_MPI_TYPE", "none")
    done = subprocess.run(
        command, cwd=yard.folder, env=variables, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr
    log = (yard.folder / "log").read_text()
    assert "JobState=COMPLETED" in done.stdout and "Restarts=1" in done.stdout, log
    assert "stopped by SIGUSR1" in log and "resuming r from step" in log
    assert_same_weights(Run(yard.folder / "r").tensors(), expected.tensors())
    return log


@pytest.mark.parametrize(
    ("options", "env", "ranks"),
    [
        ([], SIMULATED, 8),
        (["--ntasks-per-node=1"], OVER_MPI, 2),
    ],
    ids=["nccl", "mpi"],
)
def test_a_job_is_signalled_requeued_and_finished(yard, options, env, ranks):
    assert f"{ranks} ranks" in train_under_slurm(yard, options, env)
