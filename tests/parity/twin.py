"""The quickstart's net and data in PyTorch, for the parity tests and the benchmark."""

import gzip
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

MEAN, STD = 0.286, 0.353


class Convnet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.conv2 = nn.Conv2d(16, 32, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(32)
        self.fc1 = nn.Linear(32 * 7 * 7, 128)
        self.fc2 = nn.Linear(128, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu_(), 2)
        x = functional.max_pool2d(self.bn2(self.conv2(x)).relu_(), 2)
        logits: torch.Tensor = self.fc2(self.fc1(x.flatten(1)).relu_())
        return logits


def read_set(folder: Path, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Images as uint8 [N, 1, 28, 28], and labels. `part` is train or t10k."""

    def array(name: str, header: int) -> torch.Tensor:
        data = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header)

    return array("images-idx3", 16).view(-1, 1, 28, 28), array("labels-idx1", 8).long()


def normalized(images: torch.Tensor) -> torch.Tensor:
    return (images / 255 - MEAN) / STD
