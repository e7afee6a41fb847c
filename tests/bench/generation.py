"""Greedy generation with SmolLM2-135M in float32, beside transformers and llama.cpp. Run as a
program, it is the transformers side."""

import contextlib
import json
import re
import statistics
import sys
from pathlib import Path
from typing import Any

from tests.bench import tuning
from tests.bench.measure import BINARY, CORES, ROOT, output_of, run_command
from tests.bench.turns import MOST_ROUNDS, race, speedup, warmed_up
from tests.texts import SMOL, conversations

PROMPT, TOKENS = "The history of the telescope begins", 128
CHATS = [{"messages": messages} for messages in conversations(20, (1, 6))]
PEER = [sys.executable, "-m", "tests.bench.generation"]


def llama_cpp(scratch: Path, dtype: str, rounds: int) -> float:
    file = str(scratch / f"{dtype}.gguf")
    output_of([str(BINARY), "export", str(scratch / "run"), file, "--dtype", dtype])
    words = ["-m", file, "-p", "0", "-n", str(TOKENS), "-t", str(CORES), "-r", str(rounds)]
    return float(json.loads(output_of(["llama-bench", *words, "-o", "json"]))[0]["avg_ts"])


def pace(scratch: Path, rounds: int) -> None:
    answer = output_of([*PEER, "once"])  # Trainyard's laps count only if they end in this text.
    words = [str(BINARY), "generate", f"hf:{SMOL}", "--raw", "--max-tokens", str(TOKENS)]
    words += ["--temperature", "0", "--set", "run={precision='fp32',device='cpu'}"]
    with contextlib.ExitStack() as stack:
        prompts = ["--prompt", PROMPT] * (MOST_ROUNDS + 3)
        ours = stack.enter_context(warmed_up([*words, *prompts], re.escape(answer)))
        peers = {
            f"transformers, {style}": stack.enter_context(
                warmed_up([*PEER, style], env=tuning.for_peers())
            )
            for style in ("eager", "compiled")
        }
        race(ours, list(peers.values()), [], rounds)
    own = TOKENS / statistics.geometric_mean(ours.seconds)
    print(f"\n| Generating {TOKENS} tokens | Tokens/s | Trainyard's ratio |\n|---|---:|---:|")
    print(f"| Trainyard | {own:.1f} | |")
    for name, peer in peers.items():
        theirs, (ratio, spread) = (
            TOKENS / statistics.geometric_mean(peer.seconds),
            speedup(ours, peer),
        )
        print(f"| {name} | {theirs:.1f} | {ratio:.2f} ± {ratio * spread / 2:.2f} |")
    unchanged = [f"vars.data={scratch}/chats.jsonl", "run.steps=1", "optimizer.main.lr=0"]
    (scratch / "chats.jsonl").write_text("\n".join(map(json.dumps, CHATS)))
    command = run_command(scratch / "run", unchanged, 1, ROOT / "pipelines/chat/sft.toml")
    output_of([*command, "--unset", "checkpointer.main.best"])  # GGUF files are made from runs.
    for dtype in ("f32", "f16", "q8_0"):
        theirs = llama_cpp(scratch, dtype, rounds)
        print(f"| llama.cpp, {dtype} | {theirs:.1f} | {own / theirs:.2f} |", flush=True)


def with_transformers(style: str) -> None:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(SMOL)
    model: Any = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    prompt = tokenizer(PROMPT, return_tensors="pt")
    settings: dict[str, Any] = {"max_new_tokens": TOKENS, "do_sample": False}
    if style == "compiled":
        settings["cache_implementation"] = "static"
        model.forward = torch.compile(model.forward)
    while True:
        ids = model.generate(**prompt, **settings)[0, prompt["input_ids"].shape[1] :]
        assert len(ids) == TOKENS
        if style == "once":
            return print(tokenizer.decode(ids))
        print("lap", flush=True)


if __name__ == "__main__":
    with_transformers(sys.argv[1])
