"""What one update of the GPU kit's models asks of the simulated GPU, in Trainyard and in eager
PyTorch. These are counts, and say nothing of time."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from tests.bench.measure import BINARY
from tests.gpu.kit.cases import REAL_SIZES, Case

DEPTHS = (1, 2)
SIMULATOR = BINARY.parents[1] / "tests/sim"


def shallow(name: str, depth: int) -> Case:
    return replace(REAL_SIZES[name], sizes=REAL_SIZES[name].sizes | {"depth": depth})


def counted(command: list[Any], folder: Path) -> Any:
    """Of the second update. A dry run skips the arithmetic of LibTorch's large operators."""
    path = folder / "counts.json"
    env = os.environ | {"LD_LIBRARY_PATH": str(SIMULATOR), "LD_PRELOAD": "libcuda.so.1"}
    env |= {"TRAINYARD_SIM_COUNTS": str(path), "TRAINYARD_SIM_DRY": "1"}
    result = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(result.stderr)
    return json.loads(path.read_text())


def trainyard(name: str, depth: int, folder: Path) -> Any:
    from tests.gpu.kit.bench import write_pipeline

    pipeline = write_pipeline(shallow(name, depth), folder)
    settings = f"run={{steps=3,log_every=9,cuda_graphs=false,dir='{folder}/{name}-{depth}'}}"
    return counted([BINARY, "run", pipeline, "--set", settings], folder)


def pytorch(name: str, depth: int, folder: Path) -> Any:
    return counted([sys.executable, "-m", "tests.bench.launches_peer", name, depth], folder)


def counts(folder: Path, _rounds: int) -> None:
    print(f"\n| Model, {DEPTHS[1]} blocks | | Launches | GB moved | Peak GB | Each block adds |")
    print("|---|---|---:|---:|---:|---|")
    for name in REAL_SIZES:
        for title, count in {"Trainyard": trainyard, "PyTorch": pytorch}.items():
            (ops, moved, peak), more = (
                [found["ops"], found["bytes_moved"] / 1e9, found["peak_bytes"] / 1e9]
                for found in (count(name, depth, folder) for depth in DEPTHS)
            )
            added = f"{more[0] - ops}, {more[1] - moved:.1f} GB, {more[2] - peak:.2f} GB"
            print(
                f"| {name} | {title} | {more[0]} | {more[1]:.1f} | {more[2]:.2f} | {added} |",
                flush=True,
            )
