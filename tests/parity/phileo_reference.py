"""PhilEO's network and losses in PyTorch, for the parity test and the benchmark."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

HEADS = {"coordinates": 4, "clouds": 4, "buildings": 1, "land_cover": 11}
WEIGHTS = {"clouds": 100, "buildings": 100}


def norm(width: int, side: int, batch: bool) -> nn.Module:
    return nn.BatchNorm2d(width) if batch else nn.LayerNorm([width, side, side])


def wide_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="replicate", bias=False)


class Mix(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.x_scale, self.x_bias, self.y_scale, self.y_bias = (
            nn.Parameter(mean + 0.01 * torch.randn(width, 1, 1)) for mean in (1, 0, 1, 0)
        )

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.x_scale * x + self.x_bias) + (self.y_scale * y + self.y_bias)


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, side: int, batch: bool) -> None:
        super().__init__()
        self.conv1, self.norm1 = nn.Conv2d(inputs, width, 1, bias=False), norm(width, side, batch)
        self.conv2, self.norm2 = wide_conv(width, width), norm(width, side, batch)
        self.conv3 = nn.Conv2d(width, width, 1)
        self.squeeze = nn.Linear(width, max(1, width // 16), bias=False)
        self.excite = nn.Linear(max(1, width // 16), width, bias=False)
        self.match = nn.Identity() if inputs == width else nn.Conv2d(inputs, width, 1, bias=False)
        self.mix = Mix(width)

    def forward(self, x: Tensor) -> Tensor:
        y = functional.gelu(self.norm1(self.conv1(x)))
        y = self.conv3(functional.gelu(self.norm2(self.conv2(y))))
        gate = self.excite(functional.gelu(self.squeeze(y.mean((2, 3))))).sigmoid()
        mixed: Tensor = self.mix(y * gate[..., None, None], self.match(x))
        return mixed


class Stage(nn.Module):
    def __init__(self, depth: int, width: int, side: int, batch: bool) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width, width, side, batch) for _ in range(depth))
        self.mix = Mix(width) if depth > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for block in self.blocks:
            y = functional.gelu(block(y))
        return y if self.mix is None else self.mix(y, x)


class Encoder(nn.Module):
    def __init__(self, levels: list[tuple[int, int, int]], embedding: int, batch: bool) -> None:
        super().__init__()
        _, width, side = levels[-1]
        self.stages = nn.ModuleList(Stage(*level, batch) for level in levels)
        self.downs = nn.ModuleList(nn.Conv2d(a[1], b[1], 1) for a, b in pairwise(levels))
        self.norm, self.linear = norm(width, side, batch), nn.Linear(width * side**2, embedding)
        self.embedding_norm = nn.LayerNorm(embedding)

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        skips = [self.stages[0](x)]
        for i, down in enumerate(self.downs):
            skips.append(self.stages[i + 1](functional.max_pool2d(down(skips[-1]), 2)))
        return self.embedding_norm(
            self.linear(functional.gelu(self.norm(skips[-1]).flatten(1)))
        ), skips


class Decoder(nn.Module):
    def __init__(self, levels: list[tuple[int, int, int]], embedding: int, batch: bool) -> None:
        super().__init__()
        _, width, side = levels[-1]
        self.linear, self.linear_norm = (
            nn.Linear(embedding, width * side**2),
            norm(width, side, batch),
        )
        self.skips = nn.ModuleList(Mix(level[1]) for level in levels)
        self.stages = nn.ModuleList(Stage(*level, batch) for level in levels)
        self.ups = nn.ModuleList(wide_conv(b[1], a[1]) for a, b in pairwise(levels))
        self.up_norms = nn.ModuleList(norm(*level[1:], batch) for level in levels[:-1])
        self.norm = norm(*levels[0][1:], batch)

    def forward(self, z: Tensor, skips: list[Tensor]) -> Tensor:
        x: Tensor = self.linear_norm(self.linear(z).view(skips[-1].shape))
        for i in reversed(range(len(skips))):
            if i < len(self.ups):
                x = functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
                x = functional.gelu(self.up_norms[i](self.ups[i](x)))
            x = self.stages[i](self.skips[i](x, skips[i]))
        x = self.norm(x)
        return x


class Phileo(nn.Module):
    def __init__(
        self, side: int, depths: list[int], widths: list[int], embedding: int, batch: bool = False
    ) -> None:
        super().__init__()
        levels = [(depth, widths[i], side >> i) for i, depth in enumerate(depths)]
        self.stem, self.head = Block(10, widths[0], side, batch), Block(widths[0], 10, side, batch)
        self.encoder, self.decoder = (
            Encoder(levels, embedding, batch),
            Decoder(levels, embedding, batch),
        )
        self.heads = nn.ModuleDict({name: nn.Linear(embedding, n) for name, n in HEADS.items()})

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        z, skips = self.encoder(functional.gelu(self.stem(x)))
        out = {name: head(z) for name, head in self.heads.items()}
        return out | {"z": z, "image": self.head(self.decoder(z, skips)).sigmoid()}


def terms_of(net: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """Unweighted."""
    views = [net(batch[f"view_{i}"]) for i in (1, 2)]

    def of_view(out: dict[str, Tensor], target: Tensor) -> dict[str, Tensor]:
        built = (out["buildings"].sigmoid() - batch["buildings"]).square()[:, 0]
        land = functional.cross_entropy(out["land_cover"], batch["land_cover"], reduction="none")
        return {
            "reconstruction": functional.mse_loss(out["image"], target),
            "coordinates": functional.mse_loss(out["coordinates"].sigmoid(), batch["coordinates"]),
            "clouds": functional.cross_entropy(out["clouds"], batch["clouds"]),
            "buildings": (built * batch["buildings_weight"]).mean(),
            "land_cover": (land * batch["land_cover_weight"]).mean(),
        }

    first, second = of_view(views[0], batch["target_1"]), of_view(views[1], batch["target_2"])
    a, b = views[0]["z"], views[1]["z"]
    together = 1.5 * (1 - functional.cosine_similarity(a, b)) + (a - b).norm(dim=1)
    apart = functional.cosine_embedding_loss(a.roll(1, 0), b, -torch.ones(len(a)))
    return {name: (first[name] + second[name]) / 2 for name in first} | {
        "similarity": together.mean() + 0.5 * apart
    }


def total_of(terms: dict[str, Tensor]) -> Tensor:
    return torch.stack([WEIGHTS.get(name, 1) * term for name, term in terms.items()]).sum()
