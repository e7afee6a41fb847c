"""Each task beside a reference that trains on the same files, and its export in that library."""

import shutil

import pandas as pd
import pytest
from sklearn import datasets
from sklearn.model_selection import KFold

from tests.harness import hub_environment
from tests.tasks import data, references
from tests.tasks.pages import follow

HOURS = {"seconds": 7200}


@pytest.fixture(autouse=True)
def hub(yard):
    yard.env |= hub_environment()


def compare(name, ours, theirs):
    print(f"\n{name}: Trainyard {ours:.3f}, reference {theirs:.3f}")
    assert ours >= theirs - 0.02


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_table(yard, name):
    """Over five folds, since one row of these tables can be worth three points."""
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
    key = "val/r2" if name == "diabetes" else "val/top1"
    scores = []
    for fold, (train, val) in enumerate(KFold(5, shuffle=True, random_state=0).split(frame)):
        folder = yard.folder / str(fold)
        data.write_parts(frame.iloc[[*val, *train]], folder, len(val))
        run = yard.train(data.TASKS / "table.toml", f"vars.data={folder}", "vars.target=target")
        scores.append((run.column(key)[-1], references.table(folder, name == "diabetes", fold)))
    compare(name, *pd.DataFrame(scores).mean())


def test_text(yard):
    rows = data.docstrings(2400)
    data.write_parts(rows, yard.folder / "reference", 1200)
    renamed = rows.rename(columns={"text": "message", "label": "team"})
    data.write_parts(renamed, yard.folder / "tickets.csv", 1200)
    renamed[:50].drop(columns="team").to_csv(yard.folder / "new_tickets.csv", index=False)
    ours = follow(yard, "text", "run.precision=fp32", **HOURS).column("val/f1")[-1]
    compare("text", ours, references.text(yard.folder / "reference", 3)[0])


def test_images(yard):
    for part, count in (("train", 1000), ("val", 2000)):
        data.write_clothes(yard.folder / "photos" / part, part, count)
    (yard.folder / "new_photos").mkdir()
    shutil.copy(min(yard.folder.glob("photos/val/bag/*")), yard.folder / "new_photos/first.png")
    settings = "model.net.image_size=96", "run.precision=fp32"
    ours = follow(yard, "images", *settings, **HOURS).column("val/top1")[-1]
    compare("images", ours, references.images(yard.folder / "photos", 10, 96)[0])


def test_segments(yard):
    for part in ("train", "val"):
        data.write_scenes(yard.folder / "scenes" / part, part, 200, 96)
    (yard.folder / "new_scenes").mkdir()
    shutil.copy(yard.folder / "scenes/val/images/0.jpg", yard.folder / "new_scenes/first.jpg")
    settings = "vars.size=96", "run.epochs=10", "run.precision=fp32"
    ours = follow(yard, "segments", *settings, **HOURS).column("val/iou")[-1]
    compare("segments", ours, references.segments(yard.folder / "scenes", 10))


def test_embeddings(yard):
    pairs = data.docstrings(2400)[["name", "text"]].set_axis(["question", "answer"], axis=1)
    data.write_parts(pairs, yard.folder / "faq.csv", 1000)
    yard.write("questions.txt", "\n".join(pairs.answer[:50]))
    ours = follow(yard, "embeddings", "run.precision=fp32", **HOURS).column("val/recall_at_1")[-1]
    compare("embeddings", ours, references.embeddings(yard.folder / "faq.csv", 3))
