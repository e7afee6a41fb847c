"""What one update of the GPU kit's models asks of the simulated GPU, in Trainyard and in eager
PyTorch. These are counts, and say nothing of time."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from tests.bench.measure import BINARY
from tests.gpu.kit.bench import write_pipeline
from tests.gpu.kit.cases import REAL_SIZES

SIMULATOR = BINARY.parents[1] / "tests/sim"


def counted(command: list[Any], folder: Path) -> Any:
    """Of the second update. A dry run skips the arithmetic of LibTorch's large operators."""
    path = folder / "counts.json"
    env = os.environ | {"LD_LIBRARY_PATH": str(SIMULATOR), "LD_PRELOAD": "libcuda.so.1"}
    env |= {"TRAINYARD_SIM_COUNTS": str(path), "TRAINYARD_SIM_DRY": "1"}
    result = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    if result.returncode != 0 or "is not used" in result.stderr:
        raise SystemExit(result.stderr)
    return json.loads(path.read_text())


def trainyard(name: str, folder: Path) -> Any:
    settings = f"run={{steps=3,log_every=9,cuda_graphs=false,dir='{folder}/{name}'}}"
    command = [BINARY, "run", write_pipeline(REAL_SIZES[name], folder), "--set", settings]
    return counted(command, folder)


def counts(folder: Path, _rounds: int) -> None:
    print("\nTrainyard / eager PyTorch\n\n| Model | Launches | GB moved | Peak GB | Share |")
    print("|---|---:|---:|---:|---:|")
    for name in REAL_SIZES:
        ours = trainyard(name, folder)
        theirs = counted([sys.executable, "-m", "tests.bench.launches_peer", name], folder)
        cells = [name, f"{ours['ops']:,} / {theirs['ops']:,}"]
        cells += [f"{ours['bytes_moved'] / 1e9:.0f} / {theirs['bytes_moved'] / 1e9:.0f}"]
        cells += [f"{ours['peak_bytes'] / 1e9:.1f} / {theirs['peak_bytes'] / 1e9:.1f}"]
        cells += [f"{ours['peak_bytes'] / theirs['peak_bytes']:.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
