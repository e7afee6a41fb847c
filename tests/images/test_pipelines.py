"""The shipped image pipelines."""

import pytest

from tests.harness import ROOT, is_overlay
from tests.loading import save
from tests.pictures import photo

VIT = ROOT / "pipelines/vit_moe"


@pytest.mark.parametrize(
    "file",
    sorted(file for file in ROOT.glob("pipelines/**/*.toml") if not is_overlay(file)),
    ids=lambda p: f"{p.parent.name}/{p.stem}",
)
def test_every_pipeline_passes_check_without_its_data_or_weights(yard, file):
    assert "no faults" in yard("check", file, env={"HF_HUB_OFFLINE": "1"}).stdout


def test_the_full_size_vit_takes_a_step(yard):
    for part in ("train", "val"):
        for number in range(2):
            save(yard, f"d/{part}/{number}/a.jpg", photo(number, (500, 375)))
    words = [
        "vars.data=d",
        "run={steps=1,precision='fp32'}",
        "model.net.classes=1000",
        "checkpointer.main.enabled=false",
    ]
    run = yard.train(VIT / "imagenet.toml", *words)
    assert "86,416,360 trainable" in run.log  # ViT-B/16, less the 197 x 768 learned positions.
    assert (
        run.result["lr"] == 1e-6
        and 6 < run.result["train/loss"] < 9
        and run.result["grad_norm"] > 0
    )


def test_an_augmented_run_on_jpegs_resumes_exactly_on_other_workers(yard):
    for part in ("train", "val"):
        for number in range(12):
            save(yard, f"d/{part}/{number % 3}/{number}.jpg", photo(number))
    command = [
        VIT / "imagenet.toml",
        VIT / "experts.toml",
        ROOT / "configs/augmentation/mixup.toml",
    ]
    command += [
        "vars.data=d",
        "run={steps=6,batch_size=5,threads=2}",
        "callback.saboteur.use=saboteur",
    ]
    command += ["model.net={width=16,depth=2,heads=2,patch_size=56,drop_path=0.2,dropout=0.1}"]
    unbroken = yard.train(*command, "run={dir='unbroken',workers=0}")
    yard.fails("run", *command, "run.workers=3", env={"PROBE_FAULT": "term@2"}, status=143)
    assert yard.train(*command).saved_bytes() == unbroken.saved_bytes()
