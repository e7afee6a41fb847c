"""The shipped PhilEO pipelines."""

import math

import pytest
from PIL import Image

from tests.harness import ROOT, assert_same_weights
from tests.tiles import random_tile, write_folder

FOLDER = ROOT / "pipelines/phileo"
TERMS = ["reconstruction", "coordinates", "clouds", "buildings", "land_cover", "similarity"]


def test_two_ranks_with_synchronised_batch_norm_match_one_and_stop_together(yard):
    words = [
        FOLDER / "small.toml",
        "vars.window=16",
        "model.net={norm='batch',sync_batch_norm=true}",
        "run={batch_size=6,threads=1}",
    ]
    words += [
        "dataset.train.epoch_size=11",
        "loss.similarity.negative=0",
        "optimizer.main={use='sgd',lr=0.01}",
    ]
    words += ["callback.patience={patience=2,delta=1000}"]
    alone = yard.train(*words, "run.dir=alone")
    run = yard.train(*words, "--ranks", 2)
    assert run.result["step"] == alone.result["step"] == 6 and "stopped early" in run.log
    assert_same_weights(run.tensors(), alone.tensors(), 1e-4)
    for term in TERMS:
        assert run.column(f"val/{term}") == pytest.approx(alone.column(f"val/{term}"), rel=1e-3)
    assert Image.open(run.folder / run.result["image/views"]["image"]).mode == "RGB"
    assert sum(file.stat().st_size for file in (FOLDER / "../data/generated-tiles").iterdir()) < 2e6


def test_the_full_size_takes_steps_on_folders_without_rasters(yard):
    for i in range(4):
        write_folder(yard.folder / f"d/{i}", random_tile(i, 140))
    words = [
        "vars.data=d",
        "dataset.train.split=0.5",
        "dataset.val.split=0.5",
        "run={epochs=2,batch_size=2,precision='fp32'}",
    ]
    run = yard.train(FOLDER / "majortom.toml", *words)
    assert run.column("lr")[0] == pytest.approx(1e-4 * math.sqrt(2 / 4))
    assert run.result["train/buildings"] == run.result["train/land_cover"] == 0
    assert run.result["skipped_updates"] == 0 and run.result["val/reconstruction"] > 0
