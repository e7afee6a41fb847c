"""Janus against transformers' classes, loaded under the names of the published checkpoint."""

import json
import re

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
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
from tests.texts import json_lines

ADDED = [
    "<|User|>",
    "<|Assistant|>",
    "<image_placeholder>",
    "<begin_of_image>",
    "<end_of_image>",
    "<｜▁pad▁｜>",  # noqa: RUF001
]
BOS, EOS, USER, ASSISTANT, _, BOI, EOI, PAD = range(256, 264)
RENAMES = [
    (r"^model\.", ""),
    (r"^language_model", "language_model.model"),
    (r"^lm_head", "language_model.lm_head"),
    (r"embeddings.patch_embedding", "patch_embed.proj"),
    (r"embeddings.position_embedding.weight", "pos_embed"),
    (r"post_layernorm", "norm"),
    (r"^vision_model.encoder.layers", "vision_model.blocks"),
    (r"layer_norm", "norm"),
    (r"(blocks.\d+).self_attn", r"\1.attn"),
    (r"projection_layer", "proj"),
    (r"aligner.fc1", "aligner.layers.0"),
    (r"aligner.hidden_layers.0", "aligner.layers.2"),
    (r"generation_embeddings", "gen_embed"),
    (r"generation_head.proj_out", "gen_head.output_mlp_projector"),
    (r"generation_", "gen_"),
    (r"vqmodel", "gen_vision_model"),
    (r"\.(down|up)\.", ".conv_blocks."),
    (r"\.block\.", ".res."),
    (r"mid.block_1", "mid.0"),
    (r"mid.attn_1", "mid.1"),
    (r"mid.block_2", "mid.2"),
]


def as_published(tensors):
    """But for the tower's prefix, vision_model.vision_tower."""
    result = {}
    for name, tensor in tensors.items():
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        result[name] = tensor[None] if name.endswith("pos_embed") and tensor is not None else tensor
    for name in [name for name in result if ".attn.q_proj" in name]:
        parts = [result.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        result[name.replace("q_proj", "qkv")] = None if parts[0] is None else torch.cat(parts)
    return result


def tiny_janus(yard):
    """transformers' model, and the files of a pipeline that starts from its weights."""
    torch.manual_seed(0)
    config = transformers.JanusConfig(
        text_config={
            "model_type": "llama",
            "vocab_size": 264,
            "hidden_size": 16,
            "intermediate_size": 20,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
        },
        vision_config={
            "hidden_size": 12,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "image_size": 16,
            "patch_size": 8,
            "projection_dim": 16,
        },
        vq_config={
            "num_embeddings": 23,
            "latent_channels": 32,
            "base_channels": 32,
            "channel_multiplier": [1, 2, 2],
            "num_res_blocks": 1,
            "projection_dim": 16,
            "image_token_embed_dim": 16,
        },
        tie_word_embeddings=False,
    )
    model = shaken(transformers.JanusForConditionalGeneration(config), 0.1).eval()
    book = model.model.vqmodel.quantize.embedding.weight
    book.data = functional.normalize(book.data)  # transformers leaves this to the checkpoint.
    tensors = as_published(dict(model.named_parameters()))
    save_tensors(
        yard,
        "janus.safetensors",
        {re.sub("^vision_model", "vision_model.vision_tower", k): x for k, x in tensors.items()},
    )

    save(yard, "d/vqa/wide.png", photo(1, (16, 8)))
    save(yard, "d/tall.png", photo(2, (16, 20)))
    question = [{"from": "human", "value": "What? <image>"}, {"from": "gpt", "value": " A bay. "}]
    yard.write("d/vqa.json", json.dumps([{"image": "wide.png", "conversations": question}]))
    yard.write("d/text.jsonl", json_lines([{"question": "Why?", "long_answer": "So."}]))
    yard.write("d/t2i.csv", "image_path,text_en\ntall.png,Two hills\n")
    tables = ONE_STEP | {
        "vars": {
            "data": "d",
            "tokenizer": "builtin:bytes",
            "added_tokens": ADDED,
            "side": 16,
            "patches": 4,
            "codes": 16,
            "weights": {"path": "janus.safetensors"},
            "template": {"default_system": "Sys."},
        },
        "transform.t2i.null_prompt": 0,
        "dataset.text": {"use": "json", "files": "d/text.jsonl"},
        "dataset.train": {"weights": [], "shuffle": False},
        "dataset.prompts.columns.text": ["Ice", "A long way"],
        "model.vision_model": {"patch_size": 8, "width": 12, "depth": 2, "heads": 2},
        "model.gen_vision_model": {
            "widths": [32, 64, 64],
            "blocks": 1,
            "latent_width": 32,
            "codes": 23,
        },
        "model.language_model": {
            "vocab_size": 264,
            "width": 16,
            "depth": 2,
            "heads": 2,
            "mlp_width": 20,
        },
        "model.draw": {"grid": 4, "temperature": 0},
    }
    return model, [ROOT / "pipelines/janus/stage3.toml", overlay(yard, tables)]


def pixels_of(picture):
    return (torch.tensor(np.array(picture)) / 127.5 - 1).permute(2, 0, 1)[None]


def embed(model, *ids):
    return model.get_input_embeddings()(torch.tensor(ids))


def hidden_of(model, *parts):
    return model.model.language_model(inputs_embeds=torch.cat(parts)[None]).last_hidden_state[0]


def answer_loss(model, question, answer):
    ids = [*answer, EOS]
    parts = [
        embed(model, BOS, *b"Sys.\n\n", USER, *b": "),
        *question,
        embed(model, *b"\n\n", ASSISTANT, *b": ", *ids),
    ]
    return functional.cross_entropy(
        model.lm_head(hidden_of(model, *parts))[-len(ids) - 1 : -1], torch.tensor(ids)
    )


def request(caption):
    return [BOS, USER, *b": ", *caption, *b"\n\n", ASSISTANT, *b":", BOI]


def embed_codes(model, codes):
    return model.model.generation_aligner(model.model.generation_embeddings(codes))


@pytest.mark.parametrize(
    "sources", [["vqa", "text", "t2i"], ["vqa"], ["text"], ["t2i"]], ids="+".join
)
def test_each_tasks_loss_and_gradients_match(yard, sources):
    model, files = tiny_janus(yard)
    ports = {
        "tower": "vision_model.tokens",
        "aligned": "aligner.tokens",
        "codes": "gen_vision_model.codes",
    }
    dump = overlay(
        yard,
        {"model.dump": {"use": "dump", "in": ports}, "dataset.train.sources": sources},
        "dump.toml",
    )
    run = yard.train(*files, dump, "callback.drawings.enabled=false")

    boxed = Image.new("RGB", (16, 16), (127, 127, 127))
    boxed.paste(photo(1, (16, 8)), (0, 4))
    tower = model.model.vision_model(pixels_of(boxed)).last_hidden_state
    aligned = model.model.aligner(tower)
    codes = model.model.vqmodel.encode(
        pixels_of(photo(2, (16, 20)).crop((0, 2, 16, 18)))
    ).image_tokens.flatten()
    drawn = hidden_of(model, embed(model, *request(b"Two hills")), embed_codes(model, codes))
    losses = {
        "vqa": answer_loss(
            model, [embed(model, BOI), aligned[0], embed(model, EOI, *b"\nWhat?")], b"A bay."
        ),
        "text": answer_loss(model, [embed(model, *b"Why?")], b"So."),
        "t2i": functional.cross_entropy(model.model.generation_head(drawn[-17:-1]), codes),
    }
    if len(sources) == 3:
        assert len(codes.unique()) > 2 and dumped(yard)["codes"].equal(codes)
        assert_close(dumped(yard)["tower"], tower)
        assert_close(dumped(yard)["aligned"], aligned)
    for task, loss in losses.items():
        assert run.result.get(f"train/{task}") == (
            pytest.approx(loss.item(), abs=1e-5) if task in sources else None
        )
    sum(losses[task] for task in sources).backward()
    parameters = dict(model.named_parameters())
    assert_gradients(
        run, as_published(parameters), as_published({k: x.grad for k, x in parameters.items()})
    )


@torch.no_grad()
def test_guided_drawing_and_the_decoder_match(yard):
    model, files = tiny_janus(yard)
    words = ["optimizer.main.lr=0", "callback.drawings.save=true"]
    run = yard.train(*files, *words)
    ours = np.load(run.folder / run.result["array/drawings/draw.image"]["file"])
    for picture, caption in zip(ours, (b"Ice", b"A long way"), strict=True):
        prompt = request(caption)
        codes = torch.zeros(0, dtype=torch.long)
        for _ in range(16):
            given, null = (
                model.model.generation_head(
                    hidden_of(model, embed(model, *ids), embed_codes(model, codes))[-1]
                )
                for ids in (prompt, [BOS, *[PAD] * (len(prompt) - 2), BOI])
            )
            codes = torch.cat([codes, (null + 5 * (given - null)).argmax()[None]])
        vq = model.model.vqmodel
        vectors = vq.quantize.embedding(codes).view(1, 4, 4, 8).permute(0, 3, 1, 2)
        assert_close(picture, vq.decoder(vq.post_quant_conv(vectors))[0])
