"""Each shard mode's peak memory per rank, beside ZeRO's arithmetic."""

import itertools
import tempfile
from pathlib import Path

from tests.bench.measure import peak_bytes, run_command

RANKS = 2
WIDTHS = [784, *[2048] * 48, 10]
# Bytes per parameter in float32 with AdamW: weights 4, gradients 4, moments 8.
ARITHMETIC = {
    "none": 16.0,
    "optimizer": 8 + 8 / RANKS,
    "gradients": 4 + 12 / RANKS,
    "parameters": 16 / RANKS,
}


def peak_of_a_rank(scratch: Path, hidden: list[int], mode: str) -> int:
    settings = [
        f'model.net={{use="mlp",hidden={hidden}}}',
        f"run={{steps=3,batch_size=8,micro_batch_size=2,shard='{mode}',device='cpu'}}",
        # Unsharded, a save also holds a copy of the state; see docs/checkpoints.md.
        f"checkpointer.main.enabled={'false' if mode == 'none' else 'true'}",
    ]
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        return peak_bytes(run_command(Path(folder), settings, RANKS))


def memory(scratch: Path, rounds: int) -> None:
    del rounds  # Memory does not vary enough to need them.
    count = sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(WIDTHS))
    idle = peak_of_a_rank(scratch, [1], "none")
    print(
        f"\nPeak memory of a rank: {count / 1e6:.0f}M parameters on {RANKS} ranks, "
        f"over {idle / 1e6:.0f} MB idle"
    )
    print(f"  {'run.shard':42}{'MB':>10}{'ZeRO':>20}{'Trainyard / ZeRO':>19}")
    for mode, per_parameter in ARITHMETIC.items():
        ours, ideal = peak_of_a_rank(scratch, WIDTHS[1:-1], mode) - idle, per_parameter * count
        print(f"  {mode:42}{ours / 1e6:10,.0f}{ideal / 1e6:20,.0f}{ours / ideal:19.2f}", flush=True)
