"""The memory that loading a published model takes, over the model's own size."""

import re
from pathlib import Path

from tests.bench.measure import BINARY, output_of, peak_bytes

MODELS = {
    "HuggingFaceTB/SmolLM2-360M-Instruct": "causal_lm",  # Its file is in bf16.
    "openai-community/gpt2": "causal_lm",  # Its matrices are split and transposed.
    "FacebookAI/xlm-roberta-base": "text_encoder",  # Most of it is one table.
}
PIPELINE = """
run = {{ batch_size = 1, steps = 1, device = "cpu" }}
optimizer.main.use = "sgd"
dataset.train = {{ use = "inline", columns = {{ ids = [[5, 6]], mask = [[1, 1]] }} }}
dataset.val = "${{dataset.train}}"
model.net = {{ use = "{use}", in = {{ ids = "batch.ids", mask = "batch.mask" }}, {options} }}
loss.any = {{ use = "mean", in = {{ value = "net.hidden" }} }}
"""


def memory(scratch: Path, rounds: int) -> None:
    print("\nPeak memory of loading, over the model's size in float32")
    file = scratch / "load.toml"
    command = [str(BINARY), "eval", str(file)]  # It loads the model, and runs it on two tokens.
    for name, use in MODELS.items():
        file.write_text(
            PIPELINE.format(use=use, options="vocab_size = 9, width = 12, heads = 2, depth = 1")
        )
        empty = peak_bytes(command)
        file.write_text(PIPELINE.format(use=use, options=f'weights = "hf:{name}"'))
        peak = max(peak_bytes(command) for _ in range(rounds))
        counts = output_of([str(BINARY), "check", str(file), "--parameters"])
        size = 4 * sum(int(n.replace(",", "")) for n in re.findall(r"([\d,]+) trainable", counts))
        print(
            f"  {name:38} {size / 1e6:6.0f} MB: {(peak - empty) / size:.3f}, or {peak / size:.3f} "
            f"with the {empty / 1e6:.0f} MB that the process has with a tiny model"
        )
