"""Text to tokenise and to train on, and tokenizers that the `tokenizers` library makes."""

import json
import random
import unicodedata
from pathlib import Path
from typing import Any

import torch
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

ROOT = Path(__file__).resolve().parent.parent
BOOK = ROOT / "pipelines/data/opticks/opticks.txt"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Latin, combining marks, Greek, Cyrillic, Hebrew, Arabic, Devanagari, Thai, symbols, kana, Han,
# Hangul, full-width forms, mathematical letters, emoji, and control characters.
SCRIPTS = [
    (0xA0, 0x24F),
    (0x300, 0x36F),
    (0x370, 0x3FF),
    (0x400, 0x4FF),
    (0x590, 0x5FF),
    (0x600, 0x6FF),
    (0x900, 0x97F),
    (0xE00, 0xE7F),
    (0x2000, 0x2BFF),
]
SCRIPTS += [
    (0x3040, 0x30FF),
    (0x4E00, 0x9FFF),
    (0xAC00, 0xD7A3),
    (0xFF00, 0xFFEF),
    (0x1D400, 0x1D7FF),
    (0x1F300, 0x1FAFF),
    (0, 0x9F),
]
SPACES: list[str] = [
    *" \t\n\r\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u3000\ufeff",
    "  ",
    "\r\n",
    " \n ",
    " " * 9,
]
ODDS: list[str] = [
    "'s",
    "'LL",
    "n't",
    "3.14",
    "1,000,000",
    "\u2581",
    "<s>",
    "</s>",
    "<0x41>",
    "<|endoftext|>",
    "<|im_start|>",
    "<mask>",
    "<pad",
    "\U0001f468\u200d\U0001f469\u200d\U0001f467",
]


def varied_strings(count: int) -> list[str]:
    draws = random.Random(0)
    sources = [BOOK.read_text(), Path(random.__file__).read_text(), Path(json.__file__).read_text()]

    def part() -> str:
        kind = draws.randrange(4)
        if kind == 0:
            source = draws.choice(sources)
            start = draws.randrange(len(source))
            return source[start : start + draws.randrange(1, 80)]
        if kind == 1:
            script = draws.choice(SCRIPTS)
            letters = (chr(draws.randint(*script)) for _ in range(draws.randrange(1, 9)))
            return "".join(c for c in letters if unicodedata.category(c) != "Cn")
        return draws.choice(SPACES if kind == 2 else ODDS)

    return ["".join(part() for _ in range(draws.randrange(9))) for _ in range(count)]


def llama2_style() -> Tokenizer:
    """With the components of Llama 2's file, and a vocabulary learnt from the book."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    special = ["<unk>", "<s>", "</s>"]
    trainer = trainers.BpeTrainer(
        vocab_size=3000,
        show_progress=False,
        special_tokens=[*special, *(f"<0x{byte:02X}>" for byte in range(256))],
    )
    learner.train_from_iterator(BOOK.read_text().splitlines(), trainer)
    learnt = json.loads(learner.to_str())["model"]
    merges = [*map(tuple, learnt["merges"]), ("▁", "▁")]
    vocabulary = learnt["vocab"] | {"▁▁": len(learnt["vocab"])}
    tokenizer = Tokenizer(
        models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.add_special_tokens(special)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
    )
    return tokenizer


def conversations(count: int, words: tuple[int, int]) -> list[list[dict[str, str]]]:
    """A question and an answer from the book, each with a number of words in that range."""
    draws = random.Random(0)
    book = BOOK.read_text().split()

    def message(role: str) -> dict[str, str]:
        start = draws.randrange(1000, len(book) - 1000)
        return {"role": role, "content": " ".join(book[start : start + draws.randrange(*words)])}

    return [[message("user"), message("assistant")] for _ in range(count)]


def chat_batch(tokenizer: Any, chats: list[list[dict[str, str]]]) -> dict[str, torch.Tensor]:
    """Such conversations as transformers trains on them, with labels on the answers only."""
    inputs = tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt")
    labels = torch.full_like(inputs["input_ids"], -100)
    for row, chat in enumerate(chats):
        start = len(
            tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True)["input_ids"]
        )
        answer = slice(start, inputs["attention_mask"][row].sum() - 1)  # Less the last line end.
        labels[row, answer] = inputs["input_ids"][row, answer]
    return {**inputs, "labels": labels}


def json_lines(rows: list[dict[str, object]]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)
