"""LoRA on SmolLM2-135M, on conversations of uneven length, beside TRL's SFTTrainer."""

import json
import re
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tests.bench import tuning
from tests.bench.measure import (
    BINARY,
    DEVICE,
    ROOT,
    in_turns,
    output_of,
    peak_bytes,
    records_in,
    show,
)
from tests.texts import conversations, json_lines

BATCH, STEPS, MAX_LENGTH = 8, 4, 1024
PIPELINES = ROOT / "pipelines" / "chat"
# Each has the same adapters, and updates them after about as many tokens.
PEERS: dict[str, dict[str, object]] = {
    "TRL, one conversation at a time": {"per_device_train_batch_size": 1},
    "TRL, grouped by length": {
        "per_device_train_batch_size": 2,
        "train_sampling_strategy": "group_by_length",
    },
    "TRL, without padding": {
        "per_device_train_batch_size": 2,
        "padding_free": True,
        "max_length": None,
    },
    "TRL, packed": {
        "per_device_train_batch_size": 1,
        "packing": True,
        "gradient_accumulation_steps": 2,
    },
}


def rows() -> list[dict[str, object]]:
    """Mostly short ones, and a few that are ten times as long."""
    chats = conversations(BATCH * STEPS * 3 // 4, (10, 90)) + conversations(
        BATCH * STEPS // 4, (90, 330)
    )
    return [{"prompt": chat[:1], "completion": chat[1:]} for chat in chats]


def words_for(scratch: Path, overlay: str) -> list[str]:
    words = [
        str(PIPELINES / "sft.toml"),
        str(PIPELINES / overlay),
        "--unset",
        "dataset.train.split",
    ]
    for setting in (
        f"vars={{data='{scratch}/chats.jsonl',max_length={MAX_LENGTH}}}",
        f"run={{epochs=1,batch_size={BATCH},log_every=1,validate=[],precision='fp32',device='{DEVICE}'}}",
        "checkpointer.main.enabled=false",
    ):
        words += ["--set", setting]
    return words


def trainyard(scratch: Path, overlay: str) -> tuple[float, int]:
    """The tokens per second after the first update, and the peak."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        peak = peak_bytes(
            [str(BINARY), "run", *words_for(scratch, overlay), "--set", f"run.dir={folder}"]
        )
        records = records_in(Path(folder))[1:]
    seconds = [record["time/data"] + record["time/step"] for record in records]
    tokens = sum(s * r["time/tokens_per_second"] for s, r in zip(seconds, records, strict=True))
    return tokens / sum(seconds), peak


def peer(scratch: Path, settings: dict[str, object]) -> tuple[float, int]:
    peak = peak_bytes(
        [sys.executable, "-m", "tests.bench.chat_peer", str(scratch), json.dumps(settings)],
        tuning.for_peers(),
    )
    return float((scratch / "rate").read_text()), peak


def frozen_counts(scratch: Path, overlay: str) -> list[int]:
    text = output_of([str(BINARY), "check", "--parameters", *words_for(scratch, overlay)])
    return [int(n.replace(",", "")) for n in re.findall(r"([\d,]+) (?:frozen|bytes)", text)]


def training(scratch: Path, rounds: int) -> None:
    (scratch / "chats.jsonl").write_text(json_lines(rows()))
    contenders: dict[str, Callable[[], tuple[float, int]]] = {
        "Trainyard, lora.toml": partial(trainyard, scratch, "lora.toml"),
        **{name: partial(peer, scratch, settings) for name, settings in PEERS.items()},
        "Trainyard, qlora.toml": partial(trainyard, scratch, "qlora.toml"),
    }
    results = in_turns(contenders, rounds)
    rates = {name: [rate for rate, _ in runs] for name, runs in results.items()}
    show("LoRA on SmolLM2-135M, on conversations of uneven length", "tokens/s", rates)
    show(
        "Its peak memory",
        "MB",
        {name: [peak / 1e6 for _, peak in runs] for name, runs in results.items()},
    )

    [frozen], [others, packed] = (
        frozen_counts(scratch, name) for name in ("lora.toml", "qlora.toml")
    )
    show(
        "The layers' frozen matrices",
        "MB",
        {"in NF4": [packed / 1e6], "in bf16": [2 * (frozen - others) / 1e6]},
    )
