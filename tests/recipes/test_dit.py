"""The shipped DiT pipelines."""

import json

import numpy as np
import pytest
import torch

from tests.families.zoo import CASES
from tests.harness import ROOT, SHARD_MODES, Yard, assert_same_weights
from tests.loading import save
from tests.parity.steps import assert_close, dumped
from tests.pictures import photo
from tests.shards import write_records

FOLDER, CONFIGS = ROOT / "pipelines/dit", ROOT / "configs/dit"
TINY = [
    "model.net={width=16,depth=2,heads=2,patch_size=7,class_dropout=0.4}",
    "run={steps=6,batch_size=7,threads=1}",
    "dataset.val.limit=9",
    "model.sample.steps=3",
    "callback.samples={count=3,save=true}",
    "callback.saboteur.use=saboteur",
]
# AdamW would blow up the rounding of gradients that are next to zero.
SMALL = [FOLDER / "small.toml", *TINY, "optimizer.main={use='sgd',lr=0.3,momentum=0.9}"]


def samples_of(run):
    return np.load(run.folder / run.result["array/samples/sample.image"]["file"])


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return Yard(tmp_path_factory.mktemp("alone")).train(*SMALL)


@pytest.mark.parametrize(
    ("ranks", "micro", "shard"), [(1, 2, "none"), *((2, 3, mode) for mode in SHARD_MODES)]
)
def test_the_layout_changes_neither_weights_nor_average_nor_samples(
    yard, alone, ranks, micro, shard
):
    run = yard.train(*SMALL, f"run={{micro_batch_size={micro},shard='{shard}'}}", "--ranks", ranks)
    for part in ("model", "weights-ema"):
        assert_same_weights(run.tensors(part), alone.tensors(part))
    assert abs(samples_of(run) - samples_of(alone)).max() < 1e-4
    for key in ("train/loss", "val/loss", "grad_norm", "val/by_time/1"):
        assert run.column(key) == pytest.approx(alone.column(key), rel=1e-4) and run.column(key)


@pytest.mark.parametrize(
    ("fragments", "ranks"),
    [
        ([], 1),
        (
            [
                CONFIGS / "learned_variance.toml",
                CONFIGS / "ttt.toml",
                ROOT / "configs/sharding/full.toml",
            ],
            2,
        ),
    ],
)
def test_a_resume_is_exact_with_the_average(yard, fragments, ranks):
    words = [
        FOLDER / "small.toml",
        *fragments,
        *TINY,
        "checkpointer.main.every=2",
        "--ranks",
        ranks,
    ]
    unbroken = yard.train(*words, "run.dir=unbroken")
    yard.fails("run", *words, env={"PROBE_FAULT": "usr1@3"}, status=138)
    run = yard.train(*words)
    assert "weights-ema.safetensors" in run.saved_bytes() and "resuming" in run.log
    assert run.saved_bytes() == unbroken.saved_bytes() and run.figures() == unbroken.figures()
    assert (samples_of(run) == samples_of(unbroken)).all()
    if fragments:
        assert run.result["train/inner/1.after"] < run.result["train/inner/1.before"]
        assert run.result["train/activations/0.rms"] > 0 and run.result["train/bound"] > 0


def test_the_imagenet_pipeline_trains_on_records_and_logs_densely_at_first(yard):
    draws = np.random.default_rng(0)
    for shard in range(3):
        latents = draws.normal(size=(5, 4, 32, 32)).astype("float32")
        write_records(yard.folder / f"d/{shard}.tfrecord", latents, draws.integers(1000, size=5))
    words = [
        "vars.data=d",
        "model.net={width=8,depth=1,heads=1,patch_size=8}",
        "run={steps=230,batch_size=2,precision='fp32'}",
    ]
    run = yard.train(FOLDER / "imagenet.toml", *words)
    assert run.column("step") == [*range(1, 10), *range(10, 101, 10), 200, 230]
    assert samples_of(run).shape == (8, 4, 32, 32) and run.result["time/steps_per_second"] > 0


def test_a_network_that_does_not_fit_its_objective_or_data_is_explained(yard):
    text = yard.fails(
        "run",
        FOLDER / "small.toml",
        CONFIGS / "learned_variance.toml",
        *TINY,
        "model.net.learn_variance=false",
        status=1,
    )
    assert "learn_variance" in text
    assert "label 9" in yard.fails(
        "run", *SMALL, "model.net.classes=9", "run.batch_size=64", status=1
    )
    assert "[1, 14, 14]" in yard.fails("run", *SMALL, "model.net.shape=[1,14,14]", status=1)


def test_it_trains_from_images_and_previews_images_through_a_vae(yard):
    vae = CASES["autoencoder_kl"].build(yard.folder / "vae")
    for i in range(4):
        save(yard, f"d/{i % 2}/{i}.png", photo(i))
    words = [FOLDER / "images.toml", "vars={data='d',vae='vae',image_size=16,latents=[3,8,8]}"]
    words += [
        "model.net={width=16,depth=1,heads=2}",
        "run={steps=1,batch_size=4,precision='fp32'}",
        "model.sample.steps=2",
    ]
    words += ["callback.samples={save=true}"]
    words += ["model.dump={use='dump',in={image='batch.image',latents='vae.latents'}}"]
    run = yard.train(*words)
    seen = dumped(yard)
    assert -1 <= seen["image"].min() < -0.5 and seen["image"].max() <= 1
    theirs = vae.encode(seen["image"]).latent_dist
    draws = (seen["latents"] / 0.4 + 0.1 - theirs.mean) / theirs.std
    assert abs(draws.mean()) < 0.15 and 0.9 < draws.std() < 1.1

    ports = ["--output", "sample.image", "--output", "decoded.image"]
    line = yard("predict", run.folder, "--dataset", "labels", *ports).stdout.splitlines()[0]
    latents, image = (torch.tensor([json.loads(line)[port]]) for port in ports[1::2])
    assert_close(image, vae.decode(latents / 0.4 + 0.1).sample)
    assert np.load(run.folder / run.result["array/samples/decoded.image"]["file"]).shape == (
        8,
        3,
        16,
        16,
    )
