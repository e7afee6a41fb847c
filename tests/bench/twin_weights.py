"""Gives a twin the weights and AdamW's moments from one of Trainyard's checkpoints."""

import re
from pathlib import Path

import torch
from safetensors.torch import load_file

# Each pattern in turn is replaced in Trainyard's names.
VIT = {
    r"vit\.encoder\.layer": "blocks",
    r"vit\.embeddings\.": "",
    "patch_embeddings.projection": "patch_embed.proj",
    "position_embeddings": "pos_embed",
    r"attention\.attention\.\w+": "attn.qkv",
    "attention.output.dense": "attn.proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    r"vit\.layernorm": "norm",
    "classifier": "head",
    r"\.moe\.": ".mlp.",
    r"(experts.\d).fc1": r"\1.0",
    r"(experts.\d).fc2": r"\1.2",
}
DISTILBERT = {
    "embed_tokens": "distilbert.embeddings.word_embeddings",
    "embed_positions": "distilbert.embeddings.position_embeddings",
    "embed_norm": "distilbert.embeddings.LayerNorm",
    r"\.layers": ".distilbert.transformer.layer",
    "attn.o_proj": "attention.out_lin",
    r"attn\.(.)_proj": r"attention.\1_lin",
    "mlp.fc": "ffn.lin",
    "norm1": "sa_layer_norm",
    "norm2": "output_layer_norm",
    "head_layer": "pre_classifier",
}
DIT = {
    r"^net\.|final_layer\.": "",
    "adaLN_modulation.1": "modulation",
    "attn": "attention",
    "fc1": "0",
    "fc2": "2",
    "^linear": "out",
    "t_embedder.mlp": "time",
    "x_embedder.proj": "patches",
    "y_embedder.embedding_table": "classes",
}
TEXTBIND = {
    "^language_model": "lm",
    "qformer.query_tokens": "queries",
    "qformer_projection": "projection",
    "vision_model.(embeddings.|encoder.)?": "tower.",
    "tower.layers": "tower.blocks",
    "class_embedding": "cls_token",
    "patch_embedding": "patch_embed.proj",
    "position_embedding": "pos_embed",
    r"layer_norm(\d)|post_layernorm": r"norm\1",
    "self_attn.qkv": "attn.qkv",
    "self_attn.projection": "attn.proj",
}
JANUS = {
    "^language_model": "lm",
    "^vision_model": "tower",
    "^aligner.layers": "aligner",
    "gen_embed": "embed.0",
    "gen_aligner.layers": "embed.1",
    "gen_head.output_mlp_projector": "head.0",
    "gen_head.vision_head": "head.2",
    "gen_vision_model": "vq",
    "encoder.conv_blocks": "encoder.down",
    "decoder.conv_blocks": "decoder.up",
    r"\.res\.": ".block.",
    "mid.0": "mid.block_1",
    "mid.1": "mid.attn_1",
    "mid.2": "mid.block_2",
}
RULES = {name: VIT for name in ("vit64", "vit192", "vit_base", "experts")}
RULES |= {"distilbert": DISTILBERT, "dit": DIT, "textbind": TEXTBIND, "janus": JANUS}


def renamed(file: Path, workload: str) -> dict[str, list[torch.Tensor]]:
    """Queries, keys and values may get one name, and are then listed in that order."""
    parts: dict[str, list[torch.Tensor]] = {}
    for name, tensor in sorted(load_file(file).items(), key=lambda item: ".query." not in item[0]):
        for pattern, replacement in RULES.get(workload, {}).items():
            name = re.sub(pattern, replacement, name)
        parts.setdefault(name, []).append(tensor)
    return parts


def load(
    twin: torch.nn.Module, optimizer: torch.optim.Optimizer, checkpoint: Path, workload: str
) -> None:
    weights = renamed(checkpoint / "model.safetensors", workload)
    moments = renamed(checkpoint / "optimizer.safetensors", workload)
    for name, parameter in twin.named_parameters():

        def like(parts: list[torch.Tensor], own: torch.Tensor = parameter) -> torch.Tensor:
            return torch.empty_like(own).copy_(torch.cat(parts).view(own.shape))

        parameter.data = like(weights.pop(name))
        if parameter.requires_grad:
            state = optimizer.state[parameter]
            state |= {key: like(moments.pop(f"{name}.{key}")) for key in ("exp_avg", "exp_avg_sq")}
            state["step"] = moments.pop(f"{name}.step")[0].to(parameter.device, torch.float32)
    if moments:
        raise SystemExit(f"the twin does not train {', '.join(moments)}")
