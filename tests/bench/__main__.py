"""./x bench [CASE...]: Trainyard beside PyTorch, on the same LibTorch build and cores."""

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

import torch

from tests.bench.workloads import WORKLOADS

# Each is a module, its function, and any first arguments. They are imported late, since a GPU host
# may lack their peers.
CASES = {
    "convnet": ("convnet", "one_process"),
    **{name: ("models", "training", name) for name in WORKLOADS},
    "smollm": ("llama", "training"),
    "chat": ("chat", "training"),
    "text_task": ("tasks", "text"),
    "image_task": ("tasks", "images"),
    "csv": ("tasks", "csv"),
    "composed": ("composed", "against_plugins"),
    "start": ("convnet", "start"),
    "loggers": ("overheads", "loggers"),
    "flat": ("overheads", "growth"),
    "checkpoint": ("checkpoint", "stall"),
    "shares": ("checkpoint", "sharded_stall"),
    "plan": ("plans", "accuracy"),
    "large_data": ("large_data", "memory"),
    "tokens": ("large_data", "tokens"),
    "loading": ("loading", "memory"),
    "ranks": ("convnet", "two_ranks"),
    "sharding": ("sharding", "memory"),
    "launches": ("launches", "counts"),
    "images": ("images", "loading"),
    "index": ("images", "large_folder"),
    "webdataset": ("readers", "shards"),
    "windows": ("readers", "windows"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./x bench", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contender")
    options = parser.parse_args()
    for name in options.cases:
        if name not in CASES:
            parser.error(f"unknown case '{name}'; choose from: {', '.join(CASES)}")

    os.environ.pop("CXX", None)  # torch.compile takes its own default, g++.
    # Conda keeps SLEEF apart from LibTorch. Without it, torch.compile silently writes scalar code.
    if (sleef := Path(sys.prefix, "lib/libsleef.so")).exists():
        os.environ["LD_PRELOAD"] = str(sleef)
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next(line for line in cpuinfo if line.startswith("model name")).split(": ")[1]
    capability = torch.backends.cpu.get_cpu_capability()
    cores = len(os.sched_getaffinity(0))
    print(f"{processor}, {cores} cores, {capability}; PyTorch {torch.__version__}")
    for name in options.cases or CASES:
        module, function, *first = CASES[name]
        case = getattr(importlib.import_module(f"tests.bench.{module}"), function)
        with tempfile.TemporaryDirectory() as scratch:
            case(*first, Path(scratch), options.rounds)


main()
