"""TextBind against transformers' BLIP-2 and Llama."""

import json

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional

from tests.harness import ROOT
from tests.loading import save
from tests.parity.steps import (
    ONE_STEP,
    assert_close,
    assert_gradients,
    dumped,
    overlay,
    save_tensors,
    shaken,
)
from tests.pictures import photo

BOS, EOS, START, END = 256, 257, 259, 260
MEAN, STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def tiny_blip(yard):
    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 22}
    config = transformers.Blip2Config(
        vision_config={"hidden_size": 20, "image_size": 28, "patch_size": 7, **sizes},
        qformer_config={
            "hidden_size": 12,
            "hidden_dropout_prob": 0.0,
            "attention_probs_dropout_prob": 0.0,
            **sizes,
        },
        text_config={
            "model_type": "opt",
            "hidden_size": 8,
            "vocab_size": 9,
            "ffn_dim": 8,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
        },
        num_query_tokens=3,
    )
    blip = shaken(transformers.Blip2ForConditionalGeneration(config)).eval()
    blip.save_pretrained(yard.folder / "blip")
    return blip


def read(blip, pixels):
    tokens = blip.vision_model(pixels).last_hidden_state
    queries = blip.query_tokens.expand(len(pixels), -1, -1)
    return tokens, blip.qformer(queries, encoder_hidden_states=tokens).last_hidden_state


def test_tower_and_qformer_load_a_saved_blip2_and_match_it(yard):
    blip = tiny_blip(yard)
    pixels = torch.randn(2, 3, 28, 28)
    np.save(yard.folder / "x.npy", pixels)
    tables = {
        "run": {"batch_size": 2},
        "dataset.val": {"use": "npy", "images": "x.npy"},
        "model.vision_model": {
            "use": "vit",
            "weights": "blip",
            "classes": 0,
            "in": {"image": "batch.image"},
        },
        "model.qformer": {
            "use": "qformer",
            "weights": "blip",
            "in": {"tokens": "vision_model.tokens"},
        },
        "model.dump": {
            "use": "dump",
            "in": {"tower": "vision_model.tokens", "queries": "qformer.tokens"},
        },
    }
    yard("eval", overlay(yard, tables))
    for ours, theirs in zip(
        map(dumped(yard).get, ("tower", "queries")), read(blip, pixels), strict=True
    ):
        assert_close(ours, theirs)


def turn(role, content, pictures=(), captions=()):
    names = [f"{number}.png" for number in pictures]
    return {"role": role, "content": content, "image_list": names, "caption_list": list(captions)}


CONVERSATIONS = [
    [
        turn("user", "Is <image> like <image>?", [0, 1]),
        turn("assistant", "More like <image>, or <image>.", [2, 3], ["a bay", "two hills"]),
        turn("user", "And?"),
        turn("assistant", "<image>", [4], ["ice"]),
    ],
    [turn("user", "No picture."), turn("assistant", "None.")],
    [turn("user", "<image>", [5]), turn("assistant", "A leaf.")],
]


def summed_loss(conversation, lm, embed_picture):
    """Each caption is a sequence of its own after the tokens before its picture, with no mask."""
    embed = lambda ids: lm.get_input_embeddings()(torch.tensor(ids, dtype=torch.long))  # noqa: E731
    parts, labels, sequences = [], [], []

    def add(ids, trained):
        parts.append(embed(ids))
        labels.extend(ids if trained else [-100] * len(ids))

    for message in conversation:
        answers = message["role"] == "assistant"
        add([*b" "] if answers else [BOS, *b"[INST] "], False)
        for i, text in enumerate(message["content"].split("<image>")):
            if i > 0 and answers:
                branch = [START, *message["caption_list"][i - 1].encode(), END]
                sequences.append(([*parts, embed(branch)], [-100] * (len(labels) + 1) + branch[1:]))
            if i > 0:
                parts.append(embed_picture(message["image_list"][i - 1]))
                labels.extend([START if answers else -100, -100, -100])
            add([*text.encode()], answers)
        add([*b" ", EOS] if answers else [*b" [/INST]"], answers)

    total, count = 0, 0
    for some, wanted in [*sequences, (parts, labels)]:
        logits = lm(inputs_embeds=torch.cat(some)[None]).logits[0, :-1]
        total += functional.cross_entropy(logits, torch.tensor(wanted[1:]), reduction="sum")
        count += sum(label != -100 for label in wanted[1:])
    return total, count


@pytest.mark.parametrize("micro", [3, 1])
def test_loss_and_gradients_match_with_caption_branches(yard, micro):
    blip = tiny_blip(yard)
    config = transformers.LlamaConfig(
        vocab_size=261,
        hidden_size=16,
        intermediate_size=20,
        num_hidden_layers=2,
        num_attention_heads=2,
        rms_norm_eps=1e-5,
    )
    lm = shaken(transformers.LlamaForCausalLM(config))
    lm.save_pretrained(yard.folder / "llama")
    projection = torch.nn.Linear(12, 16)
    before = {"qformer.query_tokens": blip.query_tokens}
    for prefix, module in (
        ("qformer", blip.qformer),
        ("qformer_projection", projection),
        ("language_model", lm),
    ):
        before |= dict(module.named_parameters(prefix))
    save_tensors(yard, "stage1.safetensors", before)

    for number in range(6):
        save(yard, f"d/photos/{number}.png", photo(number, (28, 28)))
    yard.write(
        "d/a.json", json.dumps([{"conversation": c, "image_dir": "photos"} for c in CONVERSATIONS])
    )
    sizes = {"depth": 3, "heads": 2, "mlp_width": 22}
    tables = ONE_STEP | {
        "vars": {
            "data": "d",
            "blip": "blip",
            "llama": "llama",
            "tokenizer": "builtin:bytes",
            "queries": 3,
            "stage1": "stage1.safetensors",
        },
        "transform.pixels.transforms.resize": {"size": [28, 28]},
        "model.vision_model": {"width": 20, "patch_size": 7, **sizes},
        "model.qformer": {"width": 12, "dropout": 0, "attention_dropout": 0, **sizes},
        "model.language_model": {
            "vocab_size": 261,
            "width": 16,
            "depth": 2,
            "heads": 2,
            "mlp_width": 20,
        },
    }
    files = [ROOT / "pipelines/textbind/stage2.toml", overlay(yard, tables)]
    run = yard.train(*files, "--unset", "dataset.train.split", f"run.micro_batch_size={micro}")

    def embed_picture(name):
        pixels = (
            torch.tensor(np.array(photo(int(name[0]), (28, 28)))) / 255 - torch.tensor(MEAN)
        ) / torch.tensor(STD)
        return projection(read(blip, pixels.permute(2, 0, 1)[None])[1][0])

    sums, counts = zip(*(summed_loss(c, lm, embed_picture) for c in CONVERSATIONS), strict=True)
    loss = sum(sums) / sum(counts)
    loss.backward()
    assert run.result["train/loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert_gradients(run, before, {name: tensor.grad for name, tensor in before.items()})
