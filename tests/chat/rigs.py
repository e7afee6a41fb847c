"""Tiny chat models, and a way to see the tokens that a pipeline makes of some rows."""

import json
import sys
from pathlib import Path

import torch
import transformers as hf
import trl
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.harness import ROOT
from tests.parity.steps import shaken
from tests.texts import json_lines

CHAT = ROOT / "pipelines/chat"
SFT, DPO, LORA, QLORA = (CHAT / f"{name}.toml" for name in ("sft", "dpo", "lora", "qlora"))
PROGRAMS = Path(sys.executable).parent
PUBLISHED = Path(trl.__file__).parent / "chat_templates"
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2}

PLACE = {"type": "string", "description": "The port's name."}
DEPTH = {"type": "number", "description": "In metres."}
TIDES = {
    "name": "tide_table",
    "description": "High water at a port.",
    "parameters": {"type": "object", "properties": {"port": PLACE, "depth": DEPTH}},
}
TIDES["parameters"]["required"] = ["port"]
TOOLS = [{"type": "function", "function": TIDES}]


def turns(*texts):
    roles = ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def call(**arguments):
    function = {"name": "tide_table", "arguments": arguments}
    calls = [{"id": "call00007", "type": "function", "function": function}]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def result(text):
    return {"role": "tool", "tool_call_id": "call00007", "name": "tide_table", "content": text}


def write_tokenizer(folder, template=CHATML, special=SPECIAL, **names):
    """Each byte is a token, and the special ones follow."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    bytewise = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    bytewise.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = decoders.ByteLevel()
    bytewise.add_special_tokens(special)
    names = {"eos_token": special[-1], "pad_token": special[0]} | names
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=bytewise, **names)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return tokenizer


def write_model(folder, kind="LlamaForCausalLM", tokenizer=None, seed=0, **config):
    if tokenizer is None:
        tokenizer = write_tokenizer(folder)
    torch.manual_seed(seed)
    ends = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": None}
    sizes = {} if kind.startswith("GPT2") else SIZES
    config = sizes | ends | {"vocab_size": len(tokenizer), "attn_implementation": "eager"} | config
    model = shaken(getattr(hf, kind)(getattr(hf, kind).config_class(**config)))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def on_all_rows(yard, rows, model="base"):
    """The words that make a chat pipeline train and validate on these rows, in their order."""
    yard.write("rows.jsonl", json_lines(rows))
    words = [f"vars.model={model}", "vars.data=rows.jsonl", "dataset.train.shuffle=false"]
    words += ["run.threads=1", "run.workers=1", "run.log_every=1", "run.dir=run"]
    words += ["run.precision=fp32"]  # Which `auto` is only on some processors.
    return [*words, "--unset", "dataset.train.split", "--unset", "dataset.val.split"]


def marked(tokenizer, ids, labels):
    """The text, with its targets between ⟦ and ⟧."""
    text, begin = "", 0
    for end in range(1, len(ids) + 1):
        if end == len(ids) or (labels[end] < 0) != (labels[begin] < 0):
            piece = tokenizer.decode(ids[begin:end])
            text, begin = text + (piece if labels[begin] < 0 else f"⟦{piece}⟧"), end
    return text


def rendered(yard, tokenizer, groups, folder="base"):
    """The marked text of each row, and the warnings. A group is a transform's options, and rows."""
    tables = []
    for number, (options, rows) in enumerate(groups):
        yard.write(f"{number}.jsonl", json_lines(rows))
        options = {"use": "conversation", "tokenizer": folder} | options
        tables += [f'[dataset.d{number}]\nuse = "json"\nfiles = "{number}.jsonl"']
        tables += [f"[[dataset.d{number}.transforms]]"]
        tables += [f"{key} = {json.dumps(value)}" for key, value in options.items()]
    sources = json.dumps([f"d{number}" for number in range(len(groups))])
    pipeline = f"""
run = {{ steps = 1, batch_size = 1, threads = 1, workers = 1, dir = "seen" }}
model.lm = {{ use = "llama", vocab_size = 9, width = 8, depth = 1, in.ids = "batch.ids" }}
loss.any = {{ use = "mean", in.value = "lm.hidden" }}
optimizer.main = {{ use = "sgd", lr = 0 }}
dataset.train = {{ use = "inline", columns.ids = [[1]] }}
dataset.all = {{ use = "mix", sources = {sources}, collator = "pad" }}
"""
    yard.train(yard.write("seen.toml", pipeline + "\n".join(tables)), "--restart")
    outputs = ["--output", "batch.ids", "--output", "batch.labels"]
    process = yard("predict", "seen", "--dataset", "all", *outputs)
    rows = map(json.loads, process.stdout.splitlines())
    return [
        marked(tokenizer, row["batch.ids"], row["batch.labels"]) for row in rows
    ], process.stderr


def unmarked(text):
    return text.replace("⟦", "").replace("⟧", "")
