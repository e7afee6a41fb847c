"""Runs of minutes, or of many gigabytes: ./x test tests/long -s"""

import json
import os

import numpy as np
import pytest

from tests.harness import ROOT, Yard
from tests.loading import save
from tests.parity.test_janus import ADDED
from tests.pictures import photo, toml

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
