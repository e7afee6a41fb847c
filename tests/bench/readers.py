"""Tar shards and windows of satellite tiles, from files to batches."""

import shutil
import sys
from functools import partial
from pathlib import Path

from tests.bench.images import cut_jpegs
from tests.bench.measure import CORES, PROBES, in_turns, output_of, records_of, seconds_in, show
from tests.bench.readers_peer import BATCH, WINDOW
from tests.shards import write_tars
from tests.tiles import random_tile, write_folder

GLANCE = """
plugins.paths = ['{probes}']
run = {{ steps = {steps}, batch_size = {batch}, log_every = 10, threads = 1 }}
dataset.train = {{ {dataset}, epoch_size = 1_000_000_000 }}
model.net = {{ use = "glance", classes = 4, in = {{ image = "batch.image" }} }}
loss.mean = {{ use = "mean", in = {{ value = "net.logits" }} }}
optimizer.main = {{ use = "sgd", lr = 0 }}
"""


def compare(scratch: Path, rounds: int, title: str, reader: str, dataset: str, steps: int) -> None:
    """Trainyard trains next to nothing on each sample, so that its loader sets the pace."""
    pipeline = scratch / "glance.toml"
    pipeline.write_text(
        GLANCE.format(probes=PROBES, steps=steps + 10, batch=BATCH, dataset=dataset)
    )

    def peer(workers: int) -> float:
        words = [reader, str(scratch / "data"), str(workers)]
        return float(output_of([sys.executable, "-m", "tests.bench.readers_peer", *words]))

    contenders = {
        "Trainyard": lambda: BATCH * steps / seconds_in(records_of(scratch, [], pipeline=pipeline))
    }
    for workers in (CORES, 2 * CORES):
        contenders[f"{reader} in a DataLoader, {workers} workers"] = partial(peer, workers)
    show(title, "samples/s", in_turns(contenders, rounds))


def shards(scratch: Path, rounds: int) -> None:
    cut_jpegs(scratch / "jpegs")
    samples: list[dict[str, object]] = [
        {"__key__": f"{i:06}", "jpg": path.read_bytes(), "txt": f"Part {i} of {path.parent.name}."}
        for i, path in enumerate(sorted(scratch.glob("jpegs/*/*")) * 2)
    ]
    write_tars(scratch / "data", samples, len(samples) // 8)
    steps = (
        "{use='resize',size=[224,224],interpolation='bicubic'},{use='normalize',mean=0.5,std=0.5}"
    )
    dataset = f"use='webdataset',files='{scratch}/data/*.tar',shuffle='blocks',transforms=[{steps}]"
    title = "Shards of 500 x 375 JPEGs with captions, to normalised batches of 224 x 224"
    compare(scratch, rounds, title, "webdataset", dataset, 150)


def windows(scratch: Path, rounds: int) -> None:
    for tiled, layout in ((False, "strips, as GDAL writes by default"), (True, "tiles of 256")):
        shutil.rmtree(scratch / "data", ignore_errors=True)
        for seed in range(6):
            tile = random_tile(seed, 1068, compress="deflate", predictor=2, tiled=tiled)
            write_folder(scratch / f"data/{seed}", tile)
        dataset = f"use='major_tom',root='{scratch}/data',window={WINDOW}"
        title = f"Windows of {WINDOW} from ten bands and a mask of 1068, Deflate in {layout}"
        compare(scratch, rounds, title, "rasterio", dataset, 30)
