"""Each workload in PyTorch, from timm's and transformers' classes where they have one. Those are
imported late, so that a twin's memory holds only what it uses."""

import math
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional

from tests.parity.phileo_reference import Phileo, terms_of, total_of
from tests.parity.twin import Convnet

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Batch = dict[str, Tensor]


class Twin(nn.Module):
    """`forward` takes a batch to its loss."""

    clips = True
    averages = False
    is_still = False  # It draws nothing at random.

    def compile_parts(self) -> None:
        self.compile()

    def after_loading(self) -> None:
        pass


def timm_vit(patch: int, width: int, depth: int, heads: int, **options: Any) -> Any:
    from timm.models.vision_transformer import VisionTransformer

    sizes: dict[str, Any] = {"embed_dim": width, "depth": depth, "num_heads": heads}
    return VisionTransformer(patch_size=patch, **{"img_size": 28, "in_chans": 1} | sizes | options)


def llama(vocabulary: int, width: int, depth: int, mlp_width: int, **options: Any) -> Any:
    import transformers

    sizes: dict[str, Any] = {"vocab_size": vocabulary, "hidden_size": width, "use_cache": False}
    sizes |= {"num_hidden_layers": depth, "intermediate_size": mlp_width, "num_attention_heads": 4}
    return transformers.AutoModelForCausalLM.from_config(
        transformers.LlamaConfig(**sizes, **options)
    )


def next_token(lm: Any, hidden: Tensor, labels: Tensor) -> Tensor:
    """With logits only where there is a label."""
    wanted = labels[:, 1:] != -100
    logits = lm.lm_head(hidden[:, :-1][wanted])
    total = functional.cross_entropy(logits, labels[:, 1:][wanted], reduction="sum")
    return total / wanted.sum().clamp_min(1)


def spliced(embeddings: Tensor, slots: Tensor, tokens: Tensor) -> Tensor:
    return embeddings.masked_scatter(slots.bool()[..., None], tokens)


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


class Experts(nn.Module):
    """Tokens are sorted by expert, and each expert sees only its own."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, 8, bias=False)
        self.experts = nn.ModuleList(mlp(width, 4 * width, width) for _ in range(8))

    def forward(self, x: Tensor) -> Tensor:
        scores = self.gate(x).softmax(2)
        best, chosen = scores.topk(2)
        counts = functional.one_hot(chosen.flatten(1), 8).sum(1)
        self.balance = (counts * scores.mean(1)).sum(1).mean() * 4 / x.shape[1]
        order = chosen.flatten().argsort(stable=True)
        routed: Tensor = self.route(x.flatten(0, 1), order // 2, best.flatten()[order], counts)
        return routed.view_as(x)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def route(self, x: Tensor, rows: Tensor, weights: Tensor, counts: Tensor) -> Tensor:
        """Its shapes change with every step, so compiling it would never end."""
        parts = x.index_select(0, rows).split(counts.sum(0).tolist())
        y = torch.cat([expert(part) for expert, part in zip(self.experts, parts, strict=True)])
        return torch.zeros_like(x).index_add_(0, rows, y * weights[:, None])


class Vit(Twin):
    clips = False

    def __init__(self, *sizes: int, routed: bool = False) -> None:
        super().__init__()
        self.net = timm_vit(*sizes, num_classes=10)
        self.routed = list(self.net.blocks) if routed else []
        for block in self.routed:
            block.mlp = Experts(sizes[1])

    def forward(self, batch: Batch) -> Tensor:
        loss = functional.cross_entropy(self.net(batch["image"]), batch["label"])
        for block in self.routed:
            loss = loss + 0.01 * block.mlp.balance / len(self.routed)
        return loss


class Llama(Twin):
    def __init__(self, published: str = "") -> None:
        import transformers

        super().__init__()
        self.lm: Any
        if published:
            config = transformers.AutoConfig.from_pretrained(published, use_cache=False)
            self.lm = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        else:
            self.lm = llama(258, 128, 4, 384, num_key_value_heads=2, tie_word_embeddings=True)

    def compile_parts(self) -> None:
        """Thirty layers at once would take many minutes, and gain nothing over one for all."""
        if len(self.lm.model.layers) <= 4:
            return self.compile()
        for layer in self.lm.model.layers:
            layer.compile()
        self.loss = torch.compile(self.loss)  # type: ignore[method-assign]

    def loss(self, hidden: Tensor, labels: Tensor) -> Tensor:
        logits = self.lm.lm_head(hidden[:, :-1])
        return functional.cross_entropy(logits.flatten(0, 1), labels[:, 1:].flatten())

    def forward(self, batch: Batch) -> Tensor:
        return self.loss(self.lm.model(batch["ids"]).last_hidden_state, batch["labels"])


class Classifier(Twin):
    clips = False

    def __init__(self, name: str = "") -> None:
        """One of timm's, as the image task tunes it on 12 classes, or else the quickstart's net."""
        super().__init__()
        self.smoothing = 0.1 if name else 0
        self.net: Any = Convnet()
        if name:
            from timm.models import create_model

            self.net = create_model(name, num_classes=12)
        self.net.to(memory_format=torch.channels_last)

    def compile_parts(self) -> None:
        for part in getattr(self.net, "blocks", [self]):
            part.compile()

    def forward(self, batch: Batch) -> Tensor:
        logits = self.net(batch["image"].to(memory_format=torch.channels_last))
        return functional.cross_entropy(logits, batch["label"], label_smoothing=self.smoothing)


class DistilBert(Twin):
    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.net: Any = transformers.AutoModelForSequenceClassification.from_config(
            transformers.DistilBertConfig()
        )

    def compile_parts(self) -> None:
        for layer in self.net.distilbert.transformer.layer:
            layer.compile()

    def train(self, mode: bool = True) -> Any:
        """Only dropout depends on the mode, and it is off while the losses are compared."""
        return super().train(mode and not self.is_still)

    def forward(self, batch: Batch) -> Tensor:
        return functional.cross_entropy(self.net(batch["ids"]).logits, batch["label"])


def modulated(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, functional.layer_norm(x, x.shape[-1:], eps=1e-6), 1 + scale)


class DitBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        from timm.layers.attention import Attention

        super().__init__()
        self.attention = Attention(width, heads, qkv_bias=True)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )
        self.modulation = nn.Linear(width, 6 * width)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        m = self.modulation(condition).chunk(6, 2)
        x = torch.addcmul(x, m[2], self.attention(modulated(x, m[0], m[1])))
        return torch.addcmul(x, m[5], self.mlp(modulated(x, m[3], m[4])))


class Dit(Twin):
    averages = True

    def __init__(
        self,
        shape: tuple[int, int] = (1, 28),  # Channels and side.
        patch_size: int = 4,
        width: int = 96,
        depth: int = 4,
        heads: int = 3,
        classes: int = 10,
    ) -> None:
        super().__init__()
        channels, side = shape
        self.patch_size, self.grid, self.no_class = patch_size, side // patch_size, classes
        self.patches = nn.Conv2d(channels, width, patch_size, patch_size)
        self.classes = nn.Embedding(classes + 1, width)
        self.time = nn.Sequential(nn.Linear(256, width), nn.SiLU(), nn.Linear(width, width))
        self.blocks = nn.ModuleList(DitBlock(width, heads) for _ in range(depth))
        self.modulation = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, channels * patch_size**2)
        angles = torch.arange(self.grid)[:, None] / 10000 ** (torch.arange(0, width, 4) / width)
        waves = torch.cat([angles.sin(), angles.cos()], 1)
        sides = [waves.repeat(self.grid, 1), waves.repeat_interleave(self.grid, 0)]
        self.positions = nn.Buffer(torch.cat(sides, 1))
        self.frequencies = nn.Buffer(torch.exp(-math.log(10000) * torch.arange(128) / 128))

    def forward(self, batch: Batch) -> Tensor:
        image, label = batch["image"], batch["label"]
        noise, t = torch.randn_like(image), torch.randn_like(image[:, 0, 0, 0]).sigmoid()
        noisy, target = image.lerp(noise, t.view(-1, 1, 1, 1)), noise - image
        if self.is_still:
            noisy, target, t = batch["noisy"], batch["target"], batch["time"] / 1000
        else:
            label = label.where(torch.rand_like(t) > 0.1, self.no_class)
        angles = 1000 * t[:, None] * self.frequencies
        condition = self.time(torch.cat([angles.cos(), angles.sin()], 1))
        condition = condition + self.classes(label)
        condition = functional.silu(condition)[:, None]
        x = self.patches(noisy).flatten(2).mT.contiguous()
        x = x + self.positions
        for block in self.blocks:
            x = block(x, condition)
        x = self.out(modulated(x, *self.modulation(condition).chunk(2, 2)))
        patches = x.view(len(x), self.grid, self.grid, self.patch_size, self.patch_size, -1)
        prediction = patches.permute(0, 5, 1, 3, 2, 4).reshape(image.shape)
        return functional.mse_loss(prediction, target)


class Earth(Twin):
    def __init__(self) -> None:
        super().__init__()
        self.net = Phileo(32, [1, 1, 2], [16, 32, 32], 64)

    def compile_parts(self) -> None:
        """In channels-last, inductor 2.13 fails on the gradient of the padding."""
        self.compile(options={"layout_optimization": False})

    def forward(self, batch: Batch) -> Tensor:
        return total_of(terms_of(self.net, batch))


class TextBind(Twin):
    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.tower = timm_vit(7, 96, 1, 4, mlp_ratio=1, num_classes=0).requires_grad_(False)
        sizes: dict[str, Any] = {
            "hidden_size": 64,
            "num_hidden_layers": 2,
            "intermediate_size": 128,
        }
        sizes |= {
            "num_attention_heads": 4,
            "cross_attention_frequency": 1,
            "encoder_hidden_size": 96,
        }
        sizes |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        self.qformer = transformers.AutoModel.from_config(transformers.Blip2QFormerConfig(**sizes))
        self.queries, self.projection = nn.Parameter(torch.randn(1, 4, 64)), nn.Linear(64, 64)
        self.lm = llama(261, 64, 2, 128)

    def forward(self, batch: Batch) -> Tensor:
        tokens = self.tower.forward_features(batch["pictures"])
        read = self.qformer(self.queries.expand(len(tokens), -1, -1), encoder_hidden_states=tokens)
        x = self.lm.model.embed_tokens(batch["ids"])
        x = spliced(x, batch["slots"], self.projection(read.last_hidden_state))
        # The padding is on the right, so causal attention needs no mask.
        hidden = self.lm.model(inputs_embeds=x).last_hidden_state
        return next_token(self.lm, hidden, batch["labels"])


class EightGroups(nn.GroupNorm):
    def __init__(self, num_groups: int, **options: Any) -> None:
        super().__init__(8, **options)


class Janus(Twin):
    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.tower = timm_vit(
            7, 64, 2, 4, mlp_ratio=2, num_classes=0, class_token=False, global_pool=""
        )
        sizes: dict[str, Any] = {"num_embeddings": 128, "latent_channels": 16, "base_channels": 16}
        sizes |= {"channel_multiplier": [1, 1, 2], "num_res_blocks": 1}
        sizes |= {"in_channels": 1, "out_channels": 1}
        config = transformers.JanusVQVAEConfig(**sizes)
        with mock.patch("torch.nn.GroupNorm", EightGroups):
            self.vq: Any = transformers.JanusVQVAE(config).requires_grad_(False).train(False)
        self.aligner, self.head = mlp(64, 96, 96), mlp(96, 96, 128)
        self.embed = nn.Sequential(nn.Embedding(128, 32), mlp(32, 96, 96))
        self.lm = llama(264, 96, 4, 256)

    def after_loading(self) -> None:
        """Janus compares codes of length 1, which transformers leaves to the checkpoint."""
        book = self.vq.quantize.embedding.weight
        book.data = functional.normalize(book.data)

    def forward(self, batch: Batch) -> Tensor:
        codes = self.vq.encode(batch["drawn"]).image_tokens.flatten()
        x = self.lm.model.embed_tokens(batch["ids"])
        x = spliced(x, batch["read_slots"], self.aligner(self.tower(batch["read"])))
        x = spliced(x, batch["drawn_slots"], self.embed(codes))
        hidden = self.lm.model(inputs_embeds=x, attention_mask=batch["mask"]).last_hidden_state
        logits = self.head(hidden[:, :-1][batch["drawn_slots"][:, 1:].bool()])
        text, vqa = (next_token(self.lm, hidden, batch[f"{x}_labels"]) for x in ("text", "vqa"))
        return text + vqa + functional.cross_entropy(logits, codes)


TWINS: dict[str, Any] = {
    "smollm": partial(Llama, SMOL),
    "smollm_long": partial(Llama, SMOL),
    "vit_base": partial(Classifier, "vit_base_patch16_224"),
    "distilbert": DistilBert,
    "resnet": partial(Classifier, "resnet18"),
    "quickstart": Classifier,
    "vit64": partial(Vit, 7, 64, 4, 4),
    "vit192": partial(Vit, 4, 192, 6, 3),
    "experts": partial(Vit, 4, 192, 6, 3, routed=True),
    "llama": Llama,
    "dit": Dit,
    "phileo": Earth,
    "textbind": TextBind,
    "janus": Janus,
}
