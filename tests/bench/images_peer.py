"""The loaders that images.py measures: a random resized crop, a flip and normalisation, to batches
of floats. Prints images per second."""

import argparse
import itertools
import math
import random
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, RandomSampler

from tests.bench.images import BATCH

WARM_UP, STEPS = 8, 40
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def timm_batches(root: str, workers: int, full: bool) -> Iterable[object]:
    from timm.data.dataset import ImageDataset
    from timm.data.transforms_factory import create_transform

    transform = create_transform(
        224,
        is_training=True,
        interpolation="bicubic",
        color_jitter=None,  # type: ignore[arg-type]
        auto_augment="rand-m9-mstd0.5-inc1" if full else None,
        re_prob=0.25 * full,
        re_mode="pixel",
    )
    dataset = ImageDataset(root, transform=transform)
    sampler = RandomSampler(dataset, num_samples=1000 * BATCH)
    return DataLoader(dataset, BATCH, sampler=sampler, num_workers=workers)


def dali_batches(root: str, workers: int) -> Iterator[object]:
    from nvidia.dali import Pipeline, fn, types

    with Pipeline(BATCH, num_threads=workers, device_id=None) as pipeline:
        files, labels = fn.readers.file(file_root=root, random_shuffle=True, initial_fill=BATCH)
        crops = fn.decoders.image_random_crop(files, device="cpu")
        crops = fn.resize(crops, size=(224, 224), interp_type=types.INTERP_CUBIC)
        flip = fn.random.coin_flip()
        pipeline.set_outputs(
            fn.crop_mirror_normalize(crops, mean=MEAN, std=STD, mirror=flip), labels
        )
    while True:
        yield pipeline.run()


def spdl_batches(root: str, workers: int) -> Iterator[object]:
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    torch.set_num_threads(1)
    scale = 1 / torch.tensor(STD).view(3, 1, 1)
    shift = -torch.tensor(MEAN).view(3, 1, 1) * scale

    def decode(path: Path) -> Any:
        area, ratio = random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        width, height = (f"sqrt(iw*ih*{area * math.pow(ratio, sign)})" for sign in (1, -1))
        corner = f"(iw-ow)*{random.random()}:(ih-oh)*{random.random()}"
        crop = f"crop='min(iw,{width})':'min(ih,{height})':{corner}"
        steps = [
            crop,
            "scale=224:224:flags=bicubic",
            *["hflip"] * random.randrange(2),
            "format=rgb24",
        ]
        return spdl.io.decode_packets(spdl.io.demux_image(str(path)), filter_desc=",".join(steps))

    def load(paths: list[Path]) -> torch.Tensor:
        pixels = spdl.io.to_torch(spdl.io.convert_frames([decode(path) for path in paths]))
        return torch.addcmul(shift, pixels.permute(0, 3, 1, 2).contiguous(), scale)

    files = sorted(Path(root).glob("*/*"))
    builder = PipelineBuilder().add_source(
        random.sample(files, BATCH) for _ in range(WARM_UP + STEPS)
    )
    pipeline = builder.pipe(load, concurrency=workers).add_sink(2).build(num_threads=workers)
    with pipeline.auto_stop():
        yield from pipeline


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("loader", choices=["timm", "DALI", "SPDL"])
    parser.add_argument("root")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--full", action="store_true", help="timm's RandAugment and erasing too")
    options = parser.parse_args()
    if options.loader == "timm":
        batches = timm_batches(options.root, options.workers, options.full)
    else:
        batches = (dali_batches if options.loader == "DALI" else spdl_batches)(
            options.root, options.workers
        )
    times = [time.perf_counter() for _ in itertools.islice(batches, STEPS)]
    print(BATCH * (STEPS - WARM_UP) / (times[-1] - times[WARM_UP - 1]))


main()
