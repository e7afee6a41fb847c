"""Real models from the hub, on real photographs."""

import json

import pytest
import timm
import torch
import transformers
from PIL import Image
from torchvision import transforms

from tests.harness import ROOT, hub_environment
from tests.pictures import FOLDER, photographs, read_dump, toml

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def python_model(name):
    if name.startswith("timm/"):
        return timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    model = transformers.ViTForImageClassification.from_pretrained(name).eval()
    return lambda x: model(x).logits


@pytest.mark.parametrize(
    ("use", "name", "statistics"),
    [
        ("vit", "google/vit-base-patch16-224", {"mean": [0.5], "std": [0.5]}),
        ("resnet", "timm/resnet18.a1_in1k", IMAGENET),
    ],
)
def test_logits_and_top_classes_are_pythons(yard, use, name, statistics):
    steps = [
        {"use": "resize", "size": 256},
        {"use": "center_crop", "size": 224},
        {"use": "normalize", **statistics},
    ]
    tables = {
        "run": {"batch_size": 100},
        "dataset.val": {
            "use": "image_folder",
            "root": FOLDER,
            "labels": False,
            "transforms": steps,
        },
        "model.net": {
            "use": use,
            "weights": f"hf:{name}",
            "classes": 1000,
            "in": {"image": "batch.image"},
        },
        "model.dump": {"use": "dump", "in": {"image": "batch.image", "logits": "net.logits"}},
    }
    yard.write("p.toml", "\n".join(f"{key} = {toml(table)}" for key, table in tables.items()))
    yard("eval", "p.toml", env=hub_environment())
    ours = {port: torch.from_numpy(value) for port, value in read_dump(yard.folder / "dump")}

    model = python_model(name)
    crop = [
        transforms.Resize(256, transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(224),
    ]
    prepare = transforms.Compose([*crop, transforms.ToTensor(), transforms.Normalize(**statistics)])
    with torch.no_grad():
        gap = (model(ours["image"]) - ours["logits"]).abs().max()
        theirs = model(
            torch.stack([prepare(Image.open(path).convert("RGB")) for path in photographs()])
        )
    print("largest difference:", gap.item())
    assert gap < 1e-3
    assert ours["logits"].argmax(1).tolist() == theirs.argmax(1).tolist()


def test_fine_tuning_learns_a_folder_and_predicts_by_name_without_it(yard):
    names = [path.stem for path in photographs()[:3]]
    for path in photographs()[:3]:
        image = Image.open(path).convert("RGB").resize((400, 300))
        for i in range(10):
            target = yard.folder / "d" / ("train" if i % 5 else "val") / path.stem / f"{i}.jpg"
            target.parent.mkdir(parents=True, exist_ok=True)
            image.crop((10 * i, 0, 10 * i + 300, 300)).save(target)
    command = [
        ROOT / "pipelines/finetune_images.toml",
        "vars.data=d",
        "run={batch_size=12,epochs=10,dir='r'}",
    ]
    command += ["dataset.train.transforms.random_resized_crop.size=96", "optimizer.main.lr=1e-3"]
    command += [
        "dataset.val.transforms.resize.size=110",
        "dataset.val.transforms.center_crop.size=96",
    ]
    yard("check", *command, "--data", "--sheet", "sheet.png", env=hub_environment())
    assert Image.open(yard.folder / "sheet.png").convert("RGB").size == (8 * 98 + 2, 3 * 98 + 2)
    assert yard.train(*command, env=hub_environment()).result["val/top1"] == 1

    (yard.folder / "d/train" / names[0]).rename(yard.folder / "d/train/zebra")
    (yard.folder / "d/val" / names[0]).rename(yard.folder / "new")
    text = yard.fails("run", *command, "--allow-changed-data", env=hub_environment())
    assert "class_names have changed" in text and f'number 0 was "{names[0]}"' in text
    (yard.folder / "d").rename(yard.folder / "gone")
    words = ["dataset.val={root='new',labels=false}", "--dataset", "val", "--output", "net.logits"]
    lines = [json.loads(line) for line in yard("predict", "r", *words).stdout.splitlines()]
    assert [(line["path"], line["class"]) for line in lines] == [
        (str(yard.folder / f"new/{i}.jpg"), names[0]) for i in (0, 5)
    ]
