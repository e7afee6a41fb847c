"""./x bench [CASE...]: Trainyard beside PyTorch, on the same LibTorch build and cores."""

import argparse
import importlib
import os
import tempfile
from pathlib import Path

import torch

from tests.bench import tuning
from tests.bench.models import HEADER
from tests.bench.workloads import WORKLOADS

# Each is a module, its function, and any first arguments. They are imported late, since a GPU host
# may lack their peers.
CASES = {
    **{name: ("models", "training", name) for name in WORKLOADS},
    "generate": ("generation", "pace"),
    "convnet": ("convnet", "one_process"),
    "attention": ("overheads", "long_attention"),
    "busy": ("overheads", "beside_other_work"),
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
    "variants": ("launches", "variants"),
    "layouts": ("launches", "layouts"),
    "images": ("images", "loading"),
    "index": ("images", "large_folder"),
    "webdataset": ("readers", "shards"),
    "windows": ("readers", "windows"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./x bench", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3, help="the least turns for each contender")
    parser.add_argument("--avx2", action="store_true", help="keep both sides from using AVX-512")
    options = parser.parse_args()
    for name in options.cases:
        if name not in CASES:
            parser.error(f"unknown case '{name}'; choose from: {', '.join(CASES)}")

    os.environ.pop("CXX", None)  # torch.compile takes its own default, g++.
    os.environ.update(tuning.AVX2 if options.avx2 else {})
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next(line for line in cpuinfo if line.startswith("model name")).split(": ")[1]
    capability = torch.backends.cpu.get_cpu_capability()
    cores = len(os.sched_getaffinity(0))
    print(f"{processor}, {cores} cores, {capability}; PyTorch {torch.__version__}")
    names = options.cases or list(CASES)
    for before, name in zip(["", *names], names, strict=False):
        if name in WORKLOADS and before not in WORKLOADS:
            print(HEADER)
        module, function, *first = CASES[name]
        case = getattr(importlib.import_module(f"tests.bench.{module}"), function)
        with tempfile.TemporaryDirectory() as scratch:
            case(*first, Path(scratch), options.rounds)


main()
