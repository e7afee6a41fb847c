"""The transformers loop that llama.py measures. Writes its seconds and real tokens."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.bench.llama import BATCH, CHATS, LENGTH, STEPS, WARM_UP
from tests.texts import BOOK, SMOL, chat_batch


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("out", type=Path)
    parser.add_argument("--packed", action="store_true")
    options = parser.parse_args()
    tokenizer: Any = AutoTokenizer.from_pretrained(SMOL)
    if options.packed:
        ids = torch.tensor(
            tokenizer(BOOK.read_text()[:30_000])["input_ids"][: STEPS * BATCH * LENGTH]
        )
        batches = [{"input_ids": rows, "labels": rows} for rows in ids.view(STEPS, BATCH, LENGTH)]
    else:
        batches = [
            chat_batch(tokenizer, CHATS[at : at + BATCH]) for at in range(0, len(CHATS), BATCH)
        ]

    model: Any = AutoModelForCausalLM.from_pretrained(
        SMOL, dtype=torch.float32, attn_implementation="sdpa"
    )
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, fused=True)
    times = []
    for batch in batches:
        model(**batch, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter())
    tokens = sum(
        int(b.get("attention_mask", torch.ones_like(b["labels"])).sum()) for b in batches[WARM_UP:]
    )
    options.out.write_text(
        json.dumps({"seconds": times[-1] - times[WARM_UP - 1], "tokens": tokens})
    )


main()
