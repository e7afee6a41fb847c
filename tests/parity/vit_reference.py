"""A ViT from other people's parts: transformers' rotary positions and latent attention, and experts
that compute every token and are then masked."""

import torch
from torch.nn import functional
from transformers import DeepseekV3Config
from transformers.models.deepseek_v3.modeling_deepseek_v3 import (
    DeepseekV3Attention,
    DeepseekV3RotaryEmbedding,
)
from transformers.models.roformer.modeling_roformer import (
    RoFormerSelfAttention,
    RoFormerSinusoidalPositionalEmbedding,
)


def sinusoids(length, width):
    return RoFormerSinusoidalPositionalEmbedding(length, width).create_weight()


class Reference:
    """`weights` has timm's names, and `options` are those of the model `vit`."""

    def __init__(self, weights, options):
        self.weights = weights
        self.options = options
        self.balances = []
        self.loads = []

    def linear(self, name, x):
        return functional.linear(
            x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")
        )

    def norm(self, name, x):
        parts = (self.weights[f"{name}.{part}"] for part in ("weight", "bias"))
        return functional.layer_norm(x, x.shape[-1:], *parts, eps=1e-12)

    def mlp(self, name, x):
        return self.linear(f"{name}.fc2", functional.gelu(self.linear(f"{name}.fc1", x)))

    def attention(self, name, x):
        q, k, v = (
            self.linear(f"{name}.qkv", x)
            .unflatten(2, (3, self.options["heads"], -1))
            .permute(2, 0, 3, 1, 4)
        )
        if self.options.get("positions") == "rotary":
            table = sinusoids(*q.shape[2:])[None, None]
            q, k, turned = RoFormerSelfAttention.apply_rotary_position_embeddings(table, q, k, v)
            v = turned if self.options.get("rotary_values") else v
        mixed = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v
        return self.linear(f"{name}.proj", mixed.transpose(1, 2).flatten(2))

    def latent_attention(self, name, x):
        o = self.options
        sizes = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
        config = DeepseekV3Config(
            hidden_size=o["width"],
            num_attention_heads=o["heads"],
            num_key_value_heads=o["heads"],
            q_lora_rank=o["q_lora_rank"] or None,
            attention_bias=True,
            attn_implementation="eager",
            **{size: o[size] for size in sizes},
        )
        own = {
            key.removeprefix(f"{name}.").replace(
                "proj.", "o_proj.", key.startswith(f"{name}.proj")
            ): value
            for key, value in self.weights.items()
            if key.startswith(f"{name}.")
        }
        angles = DeepseekV3RotaryEmbedding(config)(x, torch.arange(x.shape[1])[None])
        module = DeepseekV3Attention(config, 0)
        return torch.func.functional_call(module, own, (x, angles, None), strict=True)[0]

    def experts(self, name, x):
        count, k = self.options["routed_experts"], self.options["top_k"]
        logits = self.linear(f"{name}.gate", x)
        sigmoid = self.options.get("gate") == "sigmoid"
        scores = logits.sigmoid() if sigmoid else logits.softmax(-1)
        chosen = scores >= scores.sort(-1).values[..., -k, None]
        gates = scores * chosen
        if sigmoid:
            gates = gates / gates.sum(-1, keepdim=True)
        shares = (scores / scores.sum(-1, keepdim=True)).mean(1)
        self.balances.append((count / k * chosen.float().mean(1) * shares).sum(-1).mean())
        self.loads.append(chosen.sum((0, 1)) / chosen.sum())
        outputs = torch.stack([self.mlp(f"{name}.experts.{e}", x) for e in range(count)], -1)
        return self.options.get("routed_scaling", 1) * (outputs * gates[:, :, None]).sum(-1)

    def __call__(self, images):
        o, w = self.options, self.weights
        x = functional.conv2d(
            images, w["patch_embed.proj.weight"], w["patch_embed.proj.bias"], o["patch_size"]
        )
        x = torch.cat([w["cls_token"].expand(len(x), -1, -1), x.flatten(2).mT], 1)
        x = x + w.get("pos_embed", sinusoids(*x.shape[1:]) * (o.get("positions") == "sinusoidal"))
        attention = self.latent_attention if o.get("attention") == "latent" else self.attention
        for i in range(o["depth"]):
            x = x + attention(f"blocks.{i}.attn", self.norm(f"blocks.{i}.norm1", x))
            normed = self.norm(f"blocks.{i}.norm2", x)
            if f"blocks.{i}.mlp.fc1.weight" in w:
                x = x + self.mlp(f"blocks.{i}.mlp", normed)
            if f"blocks.{i}.moe.gate.weight" in w:
                x = x + self.experts(f"blocks.{i}.moe", normed)
        x = self.norm("norm", x)
        return self.linear("head", x[:, 1:].mean(1) if o.get("pool") == "mean" else x[:, 0])
