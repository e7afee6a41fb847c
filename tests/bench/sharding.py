"""Each shard mode's peak memory per rank, beside ZeRO's arithmetic."""

import contextlib
import itertools
import re
import subprocess
import tempfile
import time
from pathlib import Path

from tests.bench.measure import run_command

RANKS = 2
WIDTHS = [784, *[2048] * 48, 10]
# Bytes per parameter in float32 with AdamW: weights 4, gradients 4, moments 8.
ARITHMETIC = {
    "none": 16.0,
    "optimizer": 8 + 8 / RANKS,
    "gradients": 4 + 12 / RANKS,
    "parameters": 16 / RANKS,
}


def descendants(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return children + [further for child in children for further in descendants(child)]


def peak_bytes(scratch: Path, hidden: list[int], mode: str) -> int:
    """Of the largest rank, from its start to its end."""
    settings = [
        f'model.net={{use="mlp",hidden={hidden}}}',
        f"run={{steps=3,batch_size=8,micro_batch_size=2,shard='{mode}',device='cpu'}}",
        # Unsharded, a save also holds a copy of the state; see docs/checkpoints.md.
        f"checkpointer.main.enabled={'false' if mode == 'none' else 'true'}",
    ]
    peak = 0
    with tempfile.TemporaryDirectory(dir=scratch) as folder, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            run_command(Path(folder), settings, RANKS), stdout=log, stderr=log
        )
        while process.poll() is None:
            with contextlib.suppress(OSError):  # Processes come and go.
                for pid in descendants(process.pid):
                    status = Path(f"/proc/{pid}/status").read_text()
                    peak = max([peak, *map(int, re.findall(r"VmHWM:\s+(\d+) kB", status))])
            time.sleep(0.01)
        if process.returncode != 0:
            log.seek(0)
            raise SystemExit(log.read())
    return 1024 * peak


def memory(scratch: Path, rounds: int) -> None:
    del rounds  # Memory does not vary enough to need them.
    count = sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(WIDTHS))
    idle = peak_bytes(scratch, [1], "none")
    print(
        f"\nPeak memory of a rank: {count / 1e6:.0f}M parameters on {RANKS} ranks, over {idle / 1e6:.0f} MB idle"
    )
    print(f"  {'run.shard':42}{'MB':>10}{'ZeRO':>20}{'Trainyard / ZeRO':>19}")
    for mode, per_parameter in ARITHMETIC.items():
        ours, ideal = peak_bytes(scratch, WIDTHS[1:-1], mode) - idle, per_parameter * count
        print(f"  {mode:42}{ours / 1e6:10,.0f}{ideal / 1e6:20,.0f}{ours / ideal:19.2f}", flush=True)
