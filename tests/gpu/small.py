"""The seven small pipelines and a LoRA fine-tune on padded rows, each cut to a few updates."""

import json

from tests.harness import ROOT

PIPELINES = ROOT / "pipelines"
# The first two updates are logged, and the next four are ordinary ones.
SHORT = ["run={steps=7,batch_size=4,eval_every=100,log_every=[{every=1,until=2},100]}"]
SHORT += ["dataset.val.limit=4", "checkpointer.main.every=100"]
TILES = PIPELINES / "data/generated-tiles/folders"  # Only in the kit, which cannot read Parquet.
FROM_FOLDERS = [f"dataset.{part}={{root='{TILES}',files=[]}}" for part in ("train", "val")]

SMALL = {
    "quickstart": ["quickstart.toml", "run.batch_size=16", "model.net.dropout=0"],
    "llama": ["llama/small.toml", "vars.length=32", "callback.samples.max_tokens=4"],
    "vit_moe": ["vit_moe/small.toml"],
    "dit": ["dit/small.toml", "callback.samples.count=2", "model.sample.steps=2"],
    "textbind": ["textbind/small.toml"],
    "janus": ["janus/small.toml", "callback.drawings.count=1", "model.draw.grid=2"],
    "phileo": ["phileo/small.toml", "callback.views.count=1", *FROM_FOLDERS * TILES.exists()],
    "lora": [
        "llama/finetune.toml llama/lora.toml",
        "vars={data='chats.jsonl',tokenizer='builtin:bytes'}",
        "vars.template={default_system='',user='{content} ',assistant='{content}{eos}'}",
        "vars.template={system='{content} ',tokens=[]}",
        "model.lm={weights=[],vocab_size=264,width=64,depth=2,heads=4,kv_heads=2,init_std=0.1}",
        "run={micro_batch_size=2,cast_frozen=true}",
        "optimizer.main.lr=0.01",
        "callback.samples.max_tokens=4",
    ],
}


def command(yard, name):
    """The words that train it. They may need files, which this writes."""
    files, *settings = SMALL[name]
    if name == "lora":
        rows = [{"prompt": f"Count to {n}.", "completion": "x" * n} for n in range(1, 41)]
        yard.write("chats.jsonl", "\n".join(map(json.dumps, rows)))
    return [*(PIPELINES / file for file in files.split()), *SHORT, *settings]
