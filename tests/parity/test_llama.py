"""llama, its loss, its generation and its export against transformers."""

import math

import pytest
import torch
import transformers
from safetensors.torch import load_file

from tests.harness import ROOT, SHARD_MODES, assert_same_weights, hub_environment
from tests.pictures import read_dump, toml
from tests.texts import SMOL, chat_batch, conversations, json_lines

SMALL, FINETUNE, LORA = (
    ROOT / f"pipelines/llama/{name}.toml" for name in ("small", "finetune", "lora")
)
SCALING = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SCALING |= {"original_max_position_embeddings": 32, "rope_theta": 100.0}
BRIEF = [
    "run={steps=6,batch_size=5,log_every=1}",
    "vars.length=16",
    "dataset.val.limit=3",
    "callback.samples.max_tokens=8",
]
BRIEF += ["model.lm={width=32,depth=2}", "optimizer.main.eps=1e-4"]


def tiny(yard, **options):
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 258,
        "hidden_size": 36,
        "intermediate_size": 50,
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
    }
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **options))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.15 * torch.randn_like(parameter))
    model.save_pretrained(yard.folder / "hf")
    return model


def batch_for(case):
    ids = torch.randint(258, (3, 13))
    ids[0, 2] = 7
    labels = ids.masked_fill(torch.rand(ids.shape) < 0.3, -100)
    batch = {"ids": ids, "labels": labels}
    if case in ("left", "right"):
        real = torch.arange(13) < torch.tensor([[13], [4], [9]])
        batch["mask"] = real.flip(1) if case == "left" else real
        labels[~(batch["mask"] & batch["mask"].roll(1, 1))] = -100
    if case == "branches":
        batch["mask"] = (torch.rand(3, 13, 13) < 0.5) | torch.eye(13, dtype=torch.bool)
        batch["positions"] = torch.randint(60, ids.shape)
        batch["embeddings"] = torch.randn(3, 13, 36)
        del batch["ids"]
    return batch


@pytest.mark.parametrize(
    ("case", "config", "options"),
    [
        ("plain", {"num_key_value_heads": 2, "tie_word_embeddings": True, "pad_token_id": 7}, {}),
        (
            "right",
            {"num_key_value_heads": 3, "head_dim": 10, "rope_parameters": SCALING},
            {"recompute": True},
        ),
        ("left", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"}, {}),
        ("branches", {"num_key_value_heads": 1}, {}),
    ],
)
def test_logits_loss_and_gradients_match_on_a_tiny_config(yard, case, config, options):
    model = tiny(yard, **config)
    batch = batch_for(case)
    yard.write(
        "rows.jsonl",
        json_lines([{name: rows[i].tolist() for name, rows in batch.items()} for i in range(3)]),
    )
    wires = {name: f"batch.{name}" for name in batch if name != "labels"}
    tables = {
        "run": {"steps": 1, "batch_size": 3},
        "dataset.train": {"use": "json", "files": "rows.jsonl", "shuffle": False},
        "model.lm": {"use": "llama", "weights": "hf", "logits": True, "in": wires, **options},
        "model.dump": {"use": "dump", "in": {"logits": "lm.logits"}},
        "loss.next": {
            "use": "next_token",
            "chunk": 258 * 7,
            "in": {"hidden": "lm.hidden", "head": "lm.head", "labels": "batch.labels"},
        },
        "optimizer.main": {"use": "sgd", "lr": 1},
    }
    run = yard.train(
        yard.write("p.toml", "\n".join(f"{key} = {toml(table)}" for key, table in tables.items()))
    )
    ((_, logits),) = read_dump(yard.folder / "dump")

    mask = batch.get("mask", torch.ones(3, 13, dtype=torch.bool))
    theirs = model(
        batch.get("ids"),
        mask[:, None] if mask.dim() == 3 else mask,
        batch.get("positions"),
        inputs_embeds=batch.get("embeddings"),
        labels=batch["labels"],
    )
    real = mask if mask.dim() == 2 else mask.any(2)
    assert (torch.from_numpy(logits) - theirs.logits)[real].abs().max() < 1e-4
    assert run.result["train/loss"] == pytest.approx(theirs.loss.item(), abs=1e-5)
    theirs.loss.backward()
    yard("export", run.folder, "out")
    after = transformers.AutoModelForCausalLM.from_pretrained(yard.folder / "out")
    for (name, before), now in zip(model.named_parameters(), after.parameters(), strict=True):
        assert (before - now - (0 if before.grad is None else before.grad)).abs().max() < 1e-5, name
    after.load_state_dict(model.state_dict())  # So that only its config can differ.
    ids = torch.randint(258, (1, 60))
    assert torch.equal(after(ids).logits, model(ids).logits)


def greedy(folder, chat=None, prompt="", tokens=20):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(prompt, return_tensors="pt")
    if chat:
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
    ids = model.generate(**inputs, max_new_tokens=tokens, do_sample=False)[0]
    return tokenizer.decode(
        ids[inputs["input_ids"].shape[1] * bool(chat) :], skip_special_tokens=True
    )


def assert_smollm2_fine_tunes_alike(yard, steps):
    chats = conversations(2 * steps, (3, 14))
    for _, answer in chats:  # Or the likeliest answer would become the empty one.
        answer["content"] = "Newton writes: " + answer["content"]
    yard.write("rows.jsonl", json_lines([{"messages": chat} for chat in chats]))
    command = [
        FINETUNE,
        "vars.data=rows.jsonl",
        f"run={{steps={steps},batch_size=2,log_every=1,precision='fp32'}}",
    ]
    command += [
        "dataset.train.shuffle=false",
        "dataset.val.limit=1",
        "callback.samples.max_tokens=20",
        "--unset",
        "dataset.train.split",
    ]
    command += [
        "optimizer.main.schedule.warmup=0",
        "model.lm.logits=true",
        "model.dump={use='dump',on='val',in={ids='batch.ids',logits='lm.logits'}}",
    ]
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    yard("eval", *command, env=hub_environment())
    ids, logits = (torch.from_numpy(value) for _, value in read_dump(yard.folder / "dump"))
    assert (model(ids).logits - logits).abs().max() < 1e-3

    run = yard.train(
        *command, "model.lm.logits=false", "model.dump.enabled=false", env=hub_environment()
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() == n], "weight_decay": decay}
        for n, decay in ((1, 0), (2, 0.01))
    ]
    optimizer = torch.optim.AdamW(groups, 5e-5, (0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    losses = []
    for pair in zip(chats[::2], chats[1::2], strict=True):
        loss = model(**chat_batch(tokenizer, list(pair))).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    print(
        "largest difference:",
        max(abs(a - b) for a, b in zip(run.column("train/loss"), losses, strict=True)),
    )
    assert run.column("train/loss") == pytest.approx(losses, abs=1e-3)

    yard("export", run.folder, "out", env=hub_environment())
    text = greedy(yard.folder / "out", [{"role": "user", "content": "Who are you?"}])
    assert run.result["text/0"] == text and len(text) > 10


def test_smollm2_gives_its_logits_fine_tunes_alike_and_exports(yard):
    assert_smollm2_fine_tunes_alike(yard, steps=3)


def assert_small_pipeline_learns(yard, length, loss):
    """The book's bytes, each on its own, have an entropy of 3.1."""
    run = yard.train(
        SMALL,
        length,
        "vars.length=64",
        "callback.samples={temperature=0,max_tokens=40}",
        "model.lm={width=64,depth=2}",
    )
    assert run.result["val/perplexity"] == pytest.approx(math.exp(run.result["val/loss"]))
    assert run.result["val/loss"] < loss
    yard("export", run.folder, "out")
    assert run.result["text/0"] == greedy(
        yard.folder / "out", prompt="The Rays of Light", tokens=40
    )


def test_the_small_pipeline_learns_and_its_export_writes_the_same_text(yard):
    assert_small_pipeline_learns(yard, "run.steps=200", loss=2.8)


def test_lora_trains_only_adapters_and_is_merged_on_export(yard):
    model = tiny(yard, num_key_value_heads=2)
    yard.write("rows.jsonl", json_lines([{"messages": chat} for chat in conversations(10, (1, 4))]))
    command = [
        FINETUNE,
        LORA,
        ROOT / "configs/templates/llama2.toml",
        "vars={data='rows.jsonl',model='hf',tokenizer='builtin:bytes'}",
    ]
    command += [
        "optimizer.main.lr=0.01",
        "run.precision=fp32",
        "model.lm={logits=true,lora={targets=['q_proj','down_proj']}}",
    ]
    run = yard.train(*command)
    assert len(run.tensors()) == 2 * 2 * 2 and all(".lora_" in name for name in run.tensors())
    yard("export", run.folder, "out")
    merged = load_file(yard.folder / "out/model.safetensors")
    changed = {
        name.split(".")[-2]
        for name, tensor in model.state_dict().items()
        if not torch.equal(merged[name], tensor)
    }
    assert changed == {"q_proj", "down_proj"}
    yard("eval", run.folder, "model.dump={use='dump',in={ids='batch.ids',logits='lm.logits'}}")
    ids, logits = (torch.from_numpy(value) for _, value in read_dump(yard.folder / "dump"))
    exported = transformers.AutoModelForCausalLM.from_pretrained(yard.folder / "out")
    assert (exported(ids).logits - logits).abs().max() < 1e-4


def test_a_vocabulary_grows_by_added_tokens(yard):
    model = tiny(yard)
    yard.write("rows.jsonl", json_lines([{"messages": chat} for chat in conversations(10, (1, 4))]))
    command = [
        FINETUNE,
        "vars={data='rows.jsonl',model='hf',tokenizer='builtin:bytes'}",
        "run={steps=1,precision='fp32'}",
        "optimizer.main.lr=0",
    ]
    stages = ("transform.conversation", "callback.samples", "model.tokenizer")
    command += [f"{stage}.added_tokens=['<|im_start|>','<|im_end|>']" for stage in stages]
    assert "but vocab_size is 258; raise it, with `grow`" in yard.fails("run", *command, status=1)
    run = yard.train(
        *command, "model.lm={vocab_size=260,weights={path='hf',grow=['*.embed_tokens','lm_head']}}"
    )
    yard("export", run.folder, "out")
    assert transformers.AutoTokenizer.from_pretrained(yard.folder / "out")("a<|im_end|>")[
        "input_ids"
    ] == [97, 259]
    head = transformers.AutoModelForCausalLM.from_pretrained(yard.folder / "out").lm_head.weight
    assert len(head) == 260 and torch.equal(head[:258], model.lm_head.weight)


def test_an_export_keeps_a_chat_template_that_has_a_file_of_its_own(yard):
    yard("export", yard.train(SMALL, *BRIEF).folder, "first")
    tokenizer = transformers.AutoTokenizer.from_pretrained(yard.folder / "first")
    tokenizer.chat_template = "{{ messages[0].content }}!"
    tokenizer.save_pretrained(yard.folder / "saved")
    assert (yard.folder / "saved/chat_template.jinja").exists()
    yard("export", yard.train(SMALL, *BRIEF, "vars.tokenizer=saved").folder, "out")
    exported = transformers.AutoTokenizer.from_pretrained(yard.folder / "out")
    assert (
        exported.apply_chat_template([{"role": "user", "content": "Hi"}], tokenize=False) == "Hi!"
    )


@pytest.mark.parametrize("shard", SHARD_MODES[::3])
def test_two_ranks_match_one_and_write_the_same_text(yard, shard):
    alone = yard.train(SMALL, *BRIEF, "run.dir=alone")
    run = yard.train(SMALL, *BRIEF, f"run={{shard='{shard}',micro_batch_size=2}}", "--ranks", 2)
    assert_same_weights(run.tensors(), alone.tensors())
    assert run.result["text/0"] == alone.result["text/0"]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_resume_is_exact(yard, precision):
    command = [
        SMALL,
        *BRIEF,
        "callback.saboteur.use=saboteur",
        f"run={{threads=2,precision='{precision}'}}",
    ]
    unbroken = yard.train(*command, "run.dir=unbroken")
    yard.fails("run", *command, env={"PROBE_FAULT": "term@3"}, status=143)
    resumed = yard.train(*command)
    assert (resumed.saved_bytes(), resumed.figures()) == (
        unbroken.saved_bytes(),
        unbroken.figures(),
    )
