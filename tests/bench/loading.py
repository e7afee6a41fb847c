"""The memory that loading a published model takes, over the model's own size."""

import os
import re
import subprocess
from pathlib import Path

from tests.bench.measure import BINARY

MODELS = {
    "HuggingFaceTB/SmolLM2-360M-Instruct": "causal_lm",  # Its file is in bf16.
    "openai-community/gpt2": "causal_lm",  # Its matrices are split and transposed.
    "FacebookAI/xlm-roberta-base": "text_encoder",  # Most of it is one table.
}
PIPELINE = """
run = {{ batch_size = 1, steps = 1, validate = "train", device = "cpu" }}
optimizer.main.use = "sgd"
dataset.train = {{ use = "inline", columns = {{ ids = [[5, 6]], mask = [[1, 1]] }} }}
model.net = {{ use = "{use}", in = {{ ids = "batch.ids", mask = "batch.mask" }}, {options} }}
loss.any = {{ use = "mean", in = {{ value = "net.hidden" }} }}
"""


def peak_bytes(file: Path) -> int:
    """Of a process that loads the model and runs it on two tokens."""
    silent = subprocess.DEVNULL
    process = subprocess.Popen([BINARY, "eval", file], stdout=silent, stderr=silent)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"trainyard eval {file} failed")
    return usage.ru_maxrss * 1024


def memory(scratch: Path, rounds: int) -> None:
    print("\nPeak memory of loading, over the model's size in float32")
    file = scratch / "load.toml"
    for name, use in MODELS.items():
        file.write_text(
            PIPELINE.format(use=use, options="vocab_size = 9, width = 12, heads = 2, depth = 1")
        )
        empty = peak_bytes(file)
        file.write_text(PIPELINE.format(use=use, options=f'weights = "hf:{name}"'))
        peak = max(peak_bytes(file) for _ in range(rounds))
        counts = subprocess.check_output([BINARY, "check", file, "--parameters"], text=True)
        size = 4 * sum(int(n.replace(",", "")) for n in re.findall(r"([\d,]+) trainable", counts))
        print(
            f"  {name:38} {size / 1e6:6.0f} MB: {(peak - empty) / size:.3f}, or {peak / size:.3f} "
            f"with the {empty / 1e6:.0f} MB that the process has with a tiny model"
        )
