"""Where the tests of this folder run: on the simulated GPU, unless the GPU kit says otherwise."""

import os
import subprocess
import sys

import pytest

from tests.harness import SIMULATED, TORCHRUN, Yard

KIND = os.environ.get("TRAINYARD_DEVICE", "simulated")  # Or cuda; or cpu, for a rehearsal.
IS_SIMULATED = KIND == "simulated"
DEVICE = "cpu" if KIND == "cpu" else "cuda"
ON_DEVICE = f"run.device={DEVICE}"


def count_gpus():
    if KIND != "cuda":
        return 4 if IS_SIMULATED else 0
    script = "import torch; print(torch.cuda.device_count())"
    return int(subprocess.check_output([sys.executable, "-c", script]))


GPUS = count_gpus()


def needs_gpus(count):
    return pytest.mark.skipif(count > GPUS, reason=f"needs {count} GPUs, and has {GPUS}")


class DeviceYard(Yard):
    def __init__(self, folder):
        super().__init__(folder)
        self.env |= SIMULATED if IS_SIMULATED else {"PATH": os.environ["PATH"]}
        self.env |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}

    def train_on_ranks(self, ranks, *words):
        """The kit has no MPI, so it starts ranks with torchrun."""
        if IS_SIMULATED:
            return self.train(*words, "--ranks", ranks)
        launcher = [*TORCHRUN, "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node", ranks]
        return self.train(*words, prefix=launcher)
