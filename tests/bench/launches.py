"""What one update of the GPU kit's models asks of the simulated GPU, in Trainyard and in eager
PyTorch. These are counts, and say nothing of time."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from tests.bench.measure import BINARY
from tests.gpu.kit.bench import toml, write_pipeline
from tests.gpu.kit.cases import REAL_SIZES, SMOL_135M, Case, llama

SIMULATOR = BINARY.parents[1] / "tests/sim"

DECODER = ["model.net.use=causal_lm", f"model.net={toml(SMOL_135M | {'tied': True})}"]
LORA = "model.net.lora={rank=16,alpha=32}"
# Changes to the Llama of 135M parameters on padded rows.
VARIANTS = {
    "As it is": [],
    "Rows packed from several texts": [
        "dataset.packed={use='pack',source='train',length=2048}",
        "dataset.packed.collator={use='pad',fields={ids=0,labels=-100,segments=0}}",
        "run.train=packed",
        "model.net.in.segments=batch.segments",
    ],
    "With Qwen 3's norms of queries and keys": ["model.net.query_key_norm=each_head"],
    "With Gemma 3's norms and windows": [
        "model.net={query_key_norm='each_head',norms='around',norm_offset=1,window=512}"
    ],
    "With 8 experts, top 2": ["model.net={experts=8,expert_width=768}"],
    "LoRA": [LORA],
    "DoRA": [LORA, "model.net.lora.dora=true"],
    "QLoRA, with recomputing": [LORA, "model.net={lora.quantize='nf4',recompute=true}"],
}
# Ranks compare what they compute, so these need real arithmetic, and a Llama that is small enough.
NARROW = Case("padded", 4, llama(300, 64, 30, 4, kv_heads=2, mlp_width=128), length=32)
LAYOUTS = {
    "On one GPU": [],
    "On two": ["--ranks=2"],
    "With sharded parameters": ["run.shard=parameters", "--ranks=2"],
    "With split matrices": ["run.mesh.tensor=2", "--ranks=2"],
}


def counted(command: list[Any], folder: Path, is_dry: bool = True) -> Any:
    """Of the second update. A dry run skips the arithmetic of LibTorch's large operators."""
    path = folder / "counts.json"
    env = os.environ | {"LD_LIBRARY_PATH": str(SIMULATOR), "LD_PRELOAD": "libcuda.so.1"}
    env |= {"TRAINYARD_SIM_COUNTS": str(path), "TRAINYARD_SIM_DRY": str(int(is_dry))}
    result = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    if result.returncode != 0 or "is not used" in result.stderr:
        raise SystemExit(result.stderr)
    return json.loads(path.read_text())


def trainyard(case: Case, folder: Path, *changes: str) -> Any:
    settings = f"run={{steps=3,log_every=9,cuda_graphs=false,dir='{tempfile.mkdtemp(dir=folder)}'}}"
    command = [BINARY, "run", write_pipeline(case, folder)]
    for change in (settings, *changes):
        command += [change] if change.startswith("--") else ["--set", change]
    return counted(command, folder, is_dry=case is not NARROW)


def variants(folder: Path, _rounds: int) -> None:
    print("\n| Llama, 135M | Launches | Waits | GB moved | Peak GB |\n|---|---:|---:|---:|---:|")
    for title, changes in VARIANTS.items():
        own = trainyard(REAL_SIZES["llama_135m_padded"], folder, *DECODER, *changes)
        cells = [title, f"{own['ops']:,}", str(own["syncs"]), f"{own['bytes_moved'] / 1e9:.0f}"]
        print(f"| {' | '.join(cells)} | {own['peak_bytes'] / 1e9:.1f} |", flush=True)


def layouts(folder: Path, _rounds: int) -> None:
    print("\n| A narrow Llama of 30 blocks | Launches | Waits |\n|---|---:|---:|")
    for title, changes in LAYOUTS.items():
        own = trainyard(NARROW, folder, *changes)
        print(f"| {title} | {own['ops']:,} | {own['syncs']} |", flush=True)


def counts(folder: Path, _rounds: int) -> None:
    print("\nTrainyard / eager PyTorch\n\n| Model | Launches | GB moved | Peak GB | Share |")
    print("|---|---:|---:|---:|---:|")
    for name, case in REAL_SIZES.items():
        ours = trainyard(case, folder)
        theirs = counted([sys.executable, "-m", "tests.bench.launches_peer", name], folder)
        cells = [name, f"{ours['ops']:,} / {theirs['ops']:,}"]
        cells += [f"{ours['bytes_moved'] / 1e9:.0f} / {theirs['bytes_moved'] / 1e9:.0f}"]
        cells += [f"{ours['peak_bytes'] / 1e9:.1f} / {theirs['peak_bytes'] / 1e9:.1f}"]
        cells += [f"{ours['peak_bytes'] / theirs['peak_bytes']:.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
