"""Training SmolLM2-135M in float32: tokens per second, and peak memory."""

import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tests.bench.measure import BINARY, ROOT, in_turns, peak_bytes, show
from tests.texts import BOOK, SMOL, conversations, json_lines

BATCH, LENGTH, WARM_UP, STEPS = 4, 256, 1, 4
CHATS = conversations(BATCH * STEPS, (20, 130))
PIPELINE = ROOT / "pipelines" / "llama" / "finetune.toml"


def trainyard(scratch: Path, packed: bool) -> tuple[float, int]:
    """The seconds of the measured steps, and the peak."""
    data = (
        f"use='text',files='{BOOK}',tokenizer='hf:{SMOL}',length={LENGTH},transforms=[],collator='default'"
        if packed
        else f"files='{scratch}/chats.jsonl'"
    )
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        command = [str(BINARY), "run", str(PIPELINE)]
        for key in ("dataset.train.split", *["model.lm.in.mask"] * packed):
            command += ["--unset", key]
        for setting in (
            f"dataset.train={{{data},shuffle=false}}",
            f"run={{steps={STEPS},batch_size={BATCH},log_every=1,validate=[],precision='fp32',device='cpu',dir='{folder}'}}",
            "callback.samples.enabled=false",
            "checkpointer.main.enabled=false",
        ):
            command += ["--set", setting]
        peak = peak_bytes(command)
        records = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines()[WARM_UP:])
        return sum(record["time/data"] + record["time/step"] for record in records), peak


def peer(scratch: Path, packed: bool) -> tuple[float, int]:
    peak = peak_bytes(
        [
            sys.executable,
            "-m",
            "tests.bench.llama_peer",
            str(scratch / "peer.json"),
            *["--packed"] * packed,
        ]
    )
    return json.loads((scratch / "peer.json").read_text())["seconds"], peak


def training(scratch: Path, rounds: int) -> None:
    (scratch / "chats.jsonl").write_text(json_lines([{"messages": chat} for chat in CHATS]))
    for packed, title in (
        (False, f"conversations, {BATCH} to a batch"),
        (True, f"packed text, {BATCH} x {LENGTH} tokens"),
    ):
        contenders: dict[str, Callable[[], tuple[float, int]]] = {
            "Trainyard": partial(trainyard, scratch, packed),
            "transformers, SDPA, fused AdamW": partial(peer, scratch, packed),
        }
        results = in_turns(contenders, rounds)
        tokens = json.loads((scratch / "peer.json").read_text())["tokens"]
        show(
            f"SmolLM2-135M on {title}",
            "tokens/s",
            {name: [tokens / s for s, _ in runs] for name, runs in results.items()},
        )
        show(
            "Its peak memory",
            "MB",
            {name: [peak / 1e6 for _, peak in runs] for name, runs in results.items()},
        )
