"""The pipelines of pipelines/examples really learn: ./x test tests/long/test_examples.py -s"""

import json

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.compose.test_examples import EXAMPLES
from tests.harness import EMBEDDED, QUICKSTART, Yard
from tests.parity.twin import read_set

MINUTES = {"seconds": 1800}


def predicted(yard, run, dataset, port, *settings):
    lines = yard("predict", run.folder, "--dataset", dataset, "--output", port, *settings).stdout
    return np.array([json.loads(line)[port] for line in lines.splitlines()])


def test_the_student_beats_itself_trained_alone(yard):
    taught = yard.train(EXAMPLES / "distil.toml", **MINUTES)
    alone = yard.train(
        EXAMPLES / "distil.toml", "loss.distil.weight=0", "run.eval_every=50", **MINUTES
    )
    print(
        f"\ntaught {taught.result['val/top1']}, alone at its best {max(alone.column('val/top1'))}"
    )
    assert taught.result["val/top1"] > max(alone.column("val/top1")) + 0.08


@pytest.mark.parametrize("name", ["simclr", "byol"])
def test_a_linear_probe_beats_one_on_random_features(yard, name):
    def probed(*settings):
        run = yard.train(EXAMPLES / f"{name}.toml", *settings, **MINUTES)
        train, val = (
            predicted(
                yard,
                run,
                "val",
                "encoder.output",
                f"dataset.val.images={EMBEDDED}/{part}-images-idx3-ubyte.gz",
                f"dataset.val.labels={EMBEDDED}/{part}-labels-idx1-ubyte.gz",
            )
            for part in ("train", "t10k")
        )
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=3000))
        probe.fit(train, read_set(EMBEDDED, "train")[1])
        return probe.score(val, read_set(EMBEDDED, "t10k")[1]), run.result["val/top1"]

    # At rate 0 the weights stay random, and batch normalisation still learns its statistics.
    learnt, random = probed(), probed("optimizer.main.lr=0", "run.steps=100")
    print(f"\n{name}: {learnt[0]} (its own probe: {learnt[1]}), random features: {random[0]}")
    assert learnt[0] > random[0] + 0.06


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return Yard(tmp_path_factory.mktemp("classifier")).train(QUICKSTART, **MINUTES)


@pytest.mark.parametrize("name", ["gan", "vae"])
def test_a_classifier_recognises_several_kinds_of_garment(yard, classifier, name):
    run = yard.train(EXAMPLES / f"{name}.toml", "callback.samples={count=500,save=true}", **MINUTES)
    entry = next(value for key, value in run.result.items() if key.startswith("array/"))
    np.save(
        yard.folder / "x.npy", (255 * np.load(run.folder / entry["file"])).round().astype("uint8")
    )
    logits = predicted(
        yard, classifier, "val", "net.logits", "dataset.val={use='npy',images='x.npy'}"
    )
    chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    sure = np.bincount(chances.argmax(1)[chances.max(1) > 0.8], minlength=10)
    print(f"\n{name}: of 500 images, so many are taken for each class with over 80%: {sure}")
    assert sure.sum() > 150 and (sure >= 10).sum() >= 6
