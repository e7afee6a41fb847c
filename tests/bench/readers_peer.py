"""The DataLoaders that readers.py measures. Prints samples per second."""

import itertools
import random
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

BATCH, WINDOW, WARM_UP = 32, 128, 8


def shards(folder: Path) -> Any:
    import webdataset
    from torchvision import transforms

    resize = transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC)
    steps = transforms.Compose([resize, transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
    files = sorted(map(str, folder.glob("*.tar")))
    samples = webdataset.WebDataset(files, shardshuffle=8).repeat().shuffle(100).decode("pil")
    return samples.to_tuple("jpg", "txt").map_tuple(steps, None)


class Windows(Dataset[dict[str, torch.Tensor]]):
    """A dataset of millions of tiles cannot keep its files open, so neither side does."""

    def __init__(self, folder: Path) -> None:
        self.tiles = sorted(folder.iterdir())

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        import rasterio

        from tests.tiles import read_window

        top, left = (random.randrange(0, 1068 - WINDOW + 1, 2) for _ in range(2))
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"):
            return read_window(self.tiles[index % len(self.tiles)], top, left, WINDOW)


def main(reader: str, folder: str, workers: str) -> None:
    dataset, steps = (
        (Windows(Path(folder)), 16) if reader == "rasterio" else (shards(Path(folder)), 60)
    )
    loader = DataLoader(dataset, BATCH, num_workers=int(workers))
    times = [time.perf_counter() for _ in itertools.islice(loader, WARM_UP + steps)]
    print(BATCH * steps / (times[-1] - times[WARM_UP - 1]))


if __name__ == "__main__":
    main(*sys.argv[1:])
