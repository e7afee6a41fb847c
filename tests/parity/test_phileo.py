"""PhilEO's network, terms and gradients against PyTorch."""

import pytest
import rasterio
import torch

from tests.harness import ROOT
from tests.parity.phileo_reference import Phileo, terms_of, total_of
from tests.parity.steps import ONE_STEP, assert_gradients, dumped, overlay, save_tensors, shaken

FIELDS = [
    "view_1",
    "view_2",
    "target_1",
    "target_2",
    "coordinates",
    "clouds",
    "buildings",
    "buildings_weight",
    "land_cover",
    "land_cover_weight",
]


def with_holes(yard, name):
    """The embedded raster, without data in its east and in every third row."""
    with rasterio.open(ROOT / f"pipelines/data/generated-tiles/{name}.tif") as source:
        pixels, profile = source.read(1), source.profile
    pixels[:, 450:] = pixels[::3] = 255
    with rasterio.open(yard.folder / f"{name}.tif", "w", **profile | {"nodata": 255}) as raster:
        raster.write(pixels, 1)
    return f"dataset.train.{name}={name}.tif"


@pytest.mark.parametrize("norm", ["layer", "batch"])
def test_the_six_terms_and_the_gradients_match(yard, norm):
    torch.manual_seed(1)  # With 0, two inputs of a max-pool lie within rounding of each other.
    net = shaken(Phileo(12, [2, 1, 2], [6, 32, 19], 9, norm == "batch"), 0.05)
    save_tensors(yard, "net.safetensors", net.state_dict())
    before = {f"net.{name}": x.clone() for name, x in net.state_dict().items()}
    tables = ONE_STEP | {
        "vars.window": 12,
        "model.net": {
            "depths": [2, 1, 2],
            "widths": [6, 32, 19],
            "embedding_width": 9,
            "norm": norm,
            "weights": "net.safetensors",
        },
        "model.dump": {"use": "dump", "in": {name: f"batch.{name}" for name in FIELDS}},
        "callback.patience.enabled": False,
    }
    words = ["run.batch_size=7", with_holes(yard, "buildings"), with_holes(yard, "land_cover")]
    words += ["--unset", "optimizer.main.lr_scale", "--unset", "checkpointer.main.best"]
    run = yard.train(ROOT / "pipelines/phileo/small.toml", overlay(yard, tables), *words)

    batch = dumped(yard)
    assert (
        set(batch["buildings_weight"].tolist()) == {0, 1}
        and 0.5 < batch["land_cover_weight"].max() < 0.8
    )
    erased = (batch["view_1"] != batch["target_1"]).flatten(1)
    assert len(erased.unique(dim=0)) > 3 and not erased.equal(
        (batch["view_2"] != batch["target_2"]).flatten(1)
    )
    terms = terms_of(net, batch)
    for name, term in terms.items():
        assert run.result[f"train/{name}"] == pytest.approx(term.item(), rel=1e-4)
    total_of(terms).backward()
    moved = {f"net.{name}": before[f"net.{name}"] - x for name, x in net.named_buffers()}
    assert_gradients(
        run, before, {name: x.grad for name, x in net.named_parameters("net")} | moved, floor=1e-4
    )


def test_the_full_size_has_the_published_count(yard):
    with torch.device("meta"):
        net = Phileo(128, [3, 3, 4, 4, 5], [32, 32, 64, 64, 128], 1024)
    assert sum(x.numel() for x in net.parameters()) == 43_667_714
    assert (
        "43,667,714 trainable"
        in yard("check", ROOT / "pipelines/phileo/majortom.toml", "--parameters").stdout
    )


def test_equal_views_give_finite_gradients(yard):
    words = ["run={steps=2,batch_size=3}", "model.twin.in.image=batch.view_1"]
    run = yard.train(ROOT / "pipelines/phileo/small.toml", *words)
    assert run.result["skipped_updates"] == 0 and 0 < run.result["train/similarity"] <= 0.5
