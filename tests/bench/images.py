"""From JPEG files to normalised batches; and what a large folder costs."""

import importlib.metadata
import os
import random
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image

from tests.bench.measure import BINARY, CORES, PROBES, ROOT, in_turns, output_of, peak_bytes, show
from tests.pictures import photographs

PIPELINE = ROOT / "pipelines" / "vit_moe" / "imagenet.toml"
FILES, BATCH = 600, 64
OPTIONAL_PEERS = {"DALI": "nvidia-dali-cuda120", "SPDL": "spdl"}


def cut_jpegs(folder: Path) -> None:
    """500 x 375 crops at quality 90, from the photographs at a random scale."""
    draws = random.Random(0)
    for path in photographs():
        image = Image.open(path).convert("RGB")
        (folder / path.stem).mkdir(parents=True)
        for number in range(FILES // len(photographs())):
            scale = draws.uniform(1, min(image.width / 500, image.height / 375))
            left = draws.uniform(0, image.width - 500 * scale)
            top = draws.uniform(0, image.height - 375 * scale)
            crop = image.resize((500, 375), box=(left, top, left + 500 * scale, top + 375 * scale))
            crop.save(folder / path.stem / f"{number}.jpg", quality=90)


def command(scratch: Path, steps: int, *settings: str) -> list[str]:
    """Trains next to nothing on each picture, so that the loader sets the pace."""
    words = [str(BINARY), "run", str(PIPELINE)]
    for setting in (
        f"plugins.paths='{PROBES}'",
        f"vars.data={scratch}",
        f"run={{steps={steps},log_every=10,validate=[],device='cpu',precision='fp32',threads=1,dir='{scratch}/run{time.time_ns()}'}}",
        "dataset.train.epoch_size=1000000000",
        "model.net.use=glance",
        "checkpointer.main.enabled=false",
        *settings,
    ):
        words += ["--set", setting]
    return words


def trainyard(scratch: Path, full: bool) -> float:
    off = [f"dataset.train.transforms.{name}.enabled=false" for name in ("rand_augment", "erase")]
    output_of(command(scratch, 110, *([] if full else off)))
    text = (max(scratch.glob("run*")) / "metrics.jsonl").read_text()
    rates = [float(rate) for rate in re.findall(r'samples_per_second":([\d.]+)', text)][1:]
    return len(rates) / sum(1 / rate for rate in rates)


def peer(loader: str, scratch: Path, full: bool, workers: int) -> float:
    words = [loader, str(scratch / "train"), "--workers", str(workers), *["--full"] * full]
    return float(output_of([sys.executable, "-m", "tests.bench.images_peer", *words]))


def loading(scratch: Path, rounds: int) -> None:
    cut_jpegs(scratch / "train")
    for full, title in ((False, "crop and flip"), (True, "with RandAugment and erasing")):
        contenders = {"Trainyard": partial(trainyard, scratch, full)}
        for workers in (CORES, 2 * CORES):
            contenders[f"timm's DataLoader, {workers} workers"] = partial(
                peer, "timm", scratch, full, workers
            )
        for loader, package in {} if full else OPTIONAL_PEERS.items():
            if any(importlib.metadata.distributions(name=package)):
                contenders[f"{loader}, {CORES} threads"] = partial(
                    peer, loader, scratch, full, CORES
                )
            else:
                print(f"{loader} is left out; to add it: ./x exec pip install {package}")
        show(
            f"500 x 375 JPEGs to batches of 224 x 224, {title}",
            "images/s",
            in_turns(dict(contenders), rounds),
        )

    print("\nPeak memory over that with no workers")
    print(f"  {'run.workers':42}{'MB':>10}{'buffers':>20}{'Trainyard / buffers':>21}")
    idle = peak_bytes(command(scratch, 60, "run.workers=0"))
    for workers in (2, 4, 8):
        ours = peak_bytes(command(scratch, 60, f"run.workers={workers}")) - idle
        # The queue, and the samples of the batch that each worker is collating.
        buffers = (2 * workers + 2 + workers) * BATCH * 3 * 224 * 224 * 4
        print(
            f"  {workers:<42}{ours / 1e6:10,.0f}{buffers / 1e6:20,.0f}{ours / buffers:21.2f}",
            flush=True,
        )


def large_folder(scratch: Path, rounds: int) -> None:
    """A million names for a thousand small files."""
    for label in range(1000):
        folder = scratch / "train" / f"n{label:08}"
        folder.mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(folder / "0.JPEG")
        for number in range(1, 1000):
            os.link(folder / "0.JPEG", folder / f"{folder.name}_{number}.JPEG")
    time.sleep(3)  # A folder that has only just changed is not cached.
    os.environ["TRAINYARD_CACHE"] = str(scratch / "cache")

    def milliseconds(words: list[str]) -> float:
        start = time.perf_counter()
        output_of(words)
        return 1000 * (time.perf_counter() - start)

    def one_step(*settings: str) -> float:
        return milliseconds(command(scratch, 1, "run.batch_size=1", *settings))

    first = one_step()
    again = partial(
        one_step,
        f"run.dir={scratch}/finished",
        "checkpointer.main={enabled=true,best={metric='train/top1'}}",
    )
    again()
    script = f"import torchvision; torchvision.datasets.ImageFolder('{scratch}/train')"
    contenders: dict[str, Callable[[], float]] = {
        "Trainyard, a whole run of one step": one_step,
        "Trainyard, opening an existing run": again,
        "torchvision's ImageFolder, only listing": partial(
            milliseconds, [sys.executable, "-c", script]
        ),
    }
    results = in_turns(contenders, rounds) | {"Trainyard, with an empty cache": [first]}
    show("A folder of a million pictures, from the start of the process", "ms", results)
