"""Runs of minutes, or of many gigabytes: ./x test tests/long -s"""

import gzip
import json
import os

import numpy as np
import pytest

from tests.harness import EMBEDDED, ROOT, Yard, hub_environment
from tests.loading import save
from tests.parity.test_janus import ADDED
from tests.parity.test_llama import assert_small_pipeline_learns, assert_smollm2_fine_tunes_alike
from tests.pictures import photo, toml
from tests.recipes.test_phileo import TERMS

PIPELINES = ROOT / "pipelines"
WHOLE = "vars.data=" + os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
TWENTY_MINUTES = 1200


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return Yard(tmp_path_factory.mktemp("classifier")).train(
        PIPELINES / "fashion_mnist.toml", WHOLE
    )


def share_recognised(yard, classifier, run, key):
    """The pictures show the classes in turn, from -1 to 1."""
    pictures = np.load(run.folder / run.result[key]["file"])
    np.save(yard.folder / "x.npy", (127.5 * (pictures + 1)).round().clip(0, 255).astype("uint8"))
    np.save(yard.folder / "y.npy", np.arange(len(pictures)) % 10)
    result = yard(
        "eval", classifier.folder, "dataset.val={use='npy',images='x.npy',labels='y.npy'}"
    )
    share = json.loads(result.stdout)["val/top1"]
    print(f"\n{run.log}{share:.1%} of {len(pictures)} pictures are taken for their class")
    return share


def test_the_whole_set_reaches_its_accuracy(classifier):
    assert classifier.result["step"] == 2 * 469
    assert classifier.result["val/top1"] >= 0.89


def test_the_small_vit_learns_all_of_fashion_mnist(yard):
    run = yard.train(PIPELINES / "vit_moe/small.toml", WHOLE, seconds=TWENTY_MINUTES)
    assert run.result["epoch"] == 5 and run.result["val/top1"] >= 0.86
    assert 1 <= run.result["val/load"] < 2


def test_the_small_phileo_lowers_every_term(yard):
    run = yard.train(PIPELINES / "phileo/small.toml", seconds=900)
    untrained = json.loads(yard("eval", PIPELINES / "phileo/small.toml").stdout)
    for term in TERMS:
        assert run.result[f"val/{term}"] < 0.7 * untrained[f"val/{term}"], term
    # The similarity is lowest after two epochs, while all embeddings are still alike.
    for key in (f"{part}/{term}" for part in ("train", "val") for term in TERMS[:-1]):
        assert run.column(key)[-1] < 0.9 * run.column(key)[0], key


def test_textbind_learns_to_look_in_two_stages_on_two_sharded_ranks(yard):
    yard.train(PIPELINES / "textbind/small_stage1.toml", "--ranks", 2)
    second = yard.train(PIPELINES / "textbind/small_stage2.toml", "--ranks", 2, seconds=600)
    assert second.result["val/named"] >= 0.7

    images = gzip.decompress((EMBEDDED / "t10k-images-idx3-ubyte.gz").read_bytes())
    rows = np.frombuffer(images, "uint8", offset=16).reshape(1000, -1)
    yard.write("shuffled", images[:16] + np.random.default_rng(0).permutation(rows).tobytes())
    blind = json.loads(yard("eval", second.folder, "dataset.val.images=shuffled").stdout)
    assert blind["val/named"] < 0.14 and blind["val/loss"] > second.result["val/loss"]


def test_textbind_learns_between_a_published_tower_and_language_model(yard):
    file = PIPELINES / "textbind/pretrained.toml"
    run = yard.train(file, env=hub_environment(), seconds=3 * TWENTY_MINUTES)
    print(f"\n{run.log}")
    assert run.result["val/named"] >= 0.5


def test_dit_trains_through_the_published_vae(yard):
    for i in range(4):
        save(yard, f"d/{i % 2}/{i}.png", photo(i))
    words = ["vars={data='d',image_size=64,latents=[4,8,8]}", "run={steps=3,batch_size=4}"]
    words += ["model.net={width=32,depth=1,heads=2}", "model.sample.steps=2"]
    run = yard.train(PIPELINES / "dit/images.toml", *words, env=hub_environment())
    assert "warning" not in run.log and list(run.folder.glob("media/*.png"))


def test_the_small_llama_learns_its_book(yard):
    assert_small_pipeline_learns(yard, "run.epochs=1", loss=1.9)


def test_smollm2_follows_transformers_for_twenty_steps(yard):
    assert_smollm2_fine_tunes_alike(yard, steps=20)


def test_the_small_janus_names_and_draws(yard, classifier):
    words = ["callback.drawings={count=500,save=true,every=1000000}"]
    run = yard.train(PIPELINES / "janus/small.toml", *words, seconds=TWENTY_MINUTES)
    assert run.result["val/named"] >= 0.7
    assert share_recognised(yard, classifier, run, "array/drawings/draw.image") >= 0.5


def test_the_small_dit_draws_each_class(yard, classifier):
    words = [WHOLE, "callback.samples={count=500,save=true,every=1000000}"]
    run = yard.train(PIPELINES / "dit/small.toml", *words, seconds=TWENTY_MINUTES)
    assert share_recognised(yard, classifier, run, "array/samples/sample.image") >= 0.6


def test_janus_1b_takes_a_step_of_stage_1_from_random_weights(yard):
    save(yard, "d/vqa/a.jpg", photo(1, (500, 375)))
    turns = [{"from": "human", "value": "<image> What is it?"}, {"from": "gpt", "value": "A bay."}]
    yard.write("d/vqa.json", json.dumps([{"image": "a.jpg", "conversations": turns}]))
    yard.write("d/t2i.csv", "image_path,text_en\nvqa/a.jpg,A bay\n")
    words = [f"vars={{data='d',weights=[],tokenizer='builtin:bytes',added_tokens={toml(ADDED)}}}"]
    words += [
        "run={steps=1,batch_size=2,micro_batch_size=1,precision='fp32'}",
        "dataset.train.weights=[]",
    ]
    words += ["callback.drawings.enabled=false", "checkpointer.main.enabled=false"]
    run = yard.train(PIPELINES / "janus/stage1.toml", *words, seconds=TWENTY_MINUTES)
    print(f"\n{run.log}")
    assert run.result["train/t2i"] == pytest.approx(np.log(16384), abs=1)
    assert run.result["train/vqa"] == pytest.approx(np.log(102400), abs=1.5)
    assert run.result["grad_norm"] > 0 and run.result["skipped_updates"] == 0
