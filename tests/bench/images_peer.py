"""timm's training transforms in a DataLoader, for images.py. Prints images per second."""

import argparse
import itertools
import time

from timm.data.dataset import ImageDataset
from timm.data.transforms_factory import create_transform
from torch.utils.data import DataLoader, RandomSampler

from tests.bench.images import BATCH

WARM_UP, STEPS = 8, 40


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("root")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--full", action="store_true")
    options = parser.parse_args()
    transform = create_transform(
        224,
        is_training=True,
        interpolation="bicubic",
        color_jitter=None,  # type: ignore[arg-type]
        auto_augment="rand-m9-mstd0.5-inc1" if options.full else None,
        re_prob=0.25 * options.full,
        re_mode="pixel",
    )
    dataset = ImageDataset(options.root, transform=transform)
    sampler = RandomSampler(dataset, num_samples=1000 * BATCH)
    loader = DataLoader(dataset, BATCH, sampler=sampler, num_workers=options.workers)
    times = [time.perf_counter() for _ in itertools.islice(loader, STEPS)]
    print(BATCH * (STEPS - WARM_UP) / (times[-1] - times[WARM_UP - 1]))


main()
