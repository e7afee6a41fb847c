"""The TRL trainer that chat.py measures. Writes its tokens per second after the first update."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import datasets
import peft
import transformers
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from tests.bench.chat import BATCH, MAX_LENGTH, rows
from tests.bench.measure import DEVICE
from tests.texts import SMOL


class Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.marks: list[tuple[float, float]] = []

    def on_log(self, *_: Any, **given: Any) -> None:
        if "loss" in given["logs"]:
            self.marks.append((time.perf_counter(), given["logs"]["num_tokens"]))


def main() -> None:
    scratch, own = Path(sys.argv[1]), json.loads(sys.argv[2])
    settings = {
        "output_dir": str(scratch / "trl"),
        "model_init_kwargs": {"dtype": "float32", "attn_implementation": "sdpa"},
        "gradient_accumulation_steps": BATCH // own["per_device_train_batch_size"],
        "gradient_checkpointing": False,
        "optim": "adamw_torch_fused",
        "max_length": MAX_LENGTH,
        "num_train_epochs": 1,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": [],
        "bf16": False,
        "use_cpu": DEVICE == "cpu",
    }
    clock = Clock()
    SFTTrainer(
        SMOL,
        SFTConfig(**settings | own),
        train_dataset=datasets.Dataset.from_list(rows()),
        peft_config=peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"),
        callbacks=[clock],
    ).train()
    (start, before), (end, after) = clock.marks[0], clock.marks[-1]
    (scratch / "rate").write_text(str((after - before) / (end - start)))


main()
