"""./x bench [CASE...]: Trainyard beside PyTorch, on the same LibTorch build and cores."""

import argparse
import os
import tempfile
from pathlib import Path

import torch

from tests.bench import checkpoint, convnet, sharding

CASES = {
    "convnet": convnet.one_process,
    "checkpoint": checkpoint.stall,
    "ranks": convnet.two_ranks,
    "sharding": sharding.memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./x bench", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contender")
    options = parser.parse_args()
    for name in options.cases:
        if name not in CASES:
            parser.error(f"unknown case '{name}'; choose from: {', '.join(CASES)}")

    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next(line for line in cpuinfo if line.startswith("model name")).split(": ")[1]
    capability = torch.backends.cpu.get_cpu_capability()
    print(
        f"{processor}, {len(os.sched_getaffinity(0))} cores, {capability}; PyTorch {torch.__version__}"
    )
    for name in options.cases or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            CASES[name](Path(scratch), options.rounds)


main()
