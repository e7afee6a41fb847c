"""Runs the commands of a task's page, and compares the export's predictions with `predict`."""

import contextlib
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.harness import ROOT


def blocks(task, language):
    page = (ROOT / f"docs/tasks/{task}.md").read_text()
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", page, re.M | re.S))


def follow(yard, task, *settings, **options):
    """Returns the run. The settings go to `init`."""
    for line in blocks(task, "sh").splitlines():
        program, command, *words = shlex.split(line)
        assert program == "trainyard"
        if command == "run":
            run = yard.train(*words, **options)
            log = run.log
        else:
            log = yard(command, *words, *settings * (command == "init"), **options).stderr
        assert "warning" not in log, log
    with contextlib.chdir(yard.folder):
        exec(blocks(task, "python"), names := {})
        CHECKS[task](names)
    return run


def check_table(names):
    ours = pd.read_csv("predictions.csv")
    pd.testing.assert_frame_equal(ours.drop(columns="prediction"), pd.read_csv("new_houses.csv"))
    np.testing.assert_allclose(ours.prediction, names["prices"], rtol=1e-5)


def check_text(names):
    ours, theirs = pd.read_csv("predictions.csv"), pd.DataFrame(names["answers"])
    assert list(ours.prediction) == list(theirs.label)
    np.testing.assert_allclose(ours.probability, theirs.score, atol=1e-4)


def check_images(names):
    ours = pd.read_csv("predictions.csv").set_index("path").loc["new_photos/first.png"]
    assert ours.prediction == names["answer"]
    assert ours.probability == pytest.approx(names["probabilities"].max().item(), abs=0.01)


def check_segments(names):
    [file] = pd.read_csv("predictions.csv").prediction
    assert (np.array(Image.open(file)) == names["classes"][0].numpy()).mean() > 0.999


def check_embeddings(names):
    ours = np.stack(pd.read_parquet("vectors.parquet").embedding)
    np.testing.assert_allclose(ours, names["vectors"], atol=1e-5)


CHECKS = {
    "table": check_table,
    "text": check_text,
    "images": check_images,
    "segments": check_segments,
    "embeddings": check_embeddings,
}
