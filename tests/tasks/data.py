"""Data for the five tasks, from what installed packages ship, in the files that people have."""

import ast
import gzip
import importlib.util
import random
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from tests.pictures import photo

ROOT = Path(__file__).resolve().parents[2]
TASKS = ROOT / "pipelines" / "tasks"
FASHION = Path("/usr/share/datasets/fashion-mnist")
CLOTHES = [
    "t-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
]
PACKAGES = ["pandas", "scipy", "sklearn", "torch"]
# The classes of Fashion-MNIST that the masks mark as 1, 2 and 3.
MARKED = [1, 7, 8]


def summaries(package: str) -> Iterator[tuple[str, str]]:
    """Each public function's name, and the first paragraph of its docstring."""
    spec = importlib.util.find_spec(package)
    assert spec is not None and spec.origin is not None
    files = sorted(Path(spec.origin).parent.rglob("*.py"))
    random.Random(0).shuffle(files)
    for file in files:
        if "test" in file.name or "tests" in file.parts[-3:]:
            continue
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
                words = (ast.get_docstring(node) or "").split("\n\n")[0].split()
                if 5 <= len(words) <= 60:
                    yield node.name, " ".join(words)


def docstrings(count: int) -> pd.DataFrame:
    """As many from each package, with the columns `name`, `text` and `label`, all distinct."""
    rows: list[tuple[str, str, str]] = []
    seen: set[str] = set()
    for number, package in enumerate(PACKAGES, 1):
        for name, text in summaries(package):
            if len(rows) == number * count // len(PACKAGES):
                break
            if not {name, text} & seen:
                rows.append((re.sub("_+", " ", name), text, package))
                seen |= {name, text}
    return pd.DataFrame(rows, columns=["name", "text", "label"]).sample(frac=1, random_state=0)


def write_parts(frame: pd.DataFrame, folder: Path, validation: int) -> None:
    folder.mkdir(parents=True)
    frame[validation:].to_csv(folder / "train.csv", index=False)
    frame[:validation].to_csv(folder / "val.csv", index=False)


def fashion(part: str) -> tuple[np.ndarray, np.ndarray]:
    def read(name: str, header: int) -> np.ndarray:
        stem = "train" if part == "train" else "t10k"
        packed = (FASHION / f"{stem}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)


def save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def write_clothes(folder: Path, part: str, count: int, classes: int = 10) -> None:
    images, labels = fashion(part)
    for index in np.flatnonzero(labels < classes)[:count]:
        save(Image.fromarray(images[index]), folder / CLOTHES[labels[index]] / f"{index}.png")


def write_scenes(folder: Path, part: str, count: int, side: int) -> None:
    """Trousers, sneakers and bags on photographs, in images/ and masks/."""
    images, labels = fashion(part)
    draws = random.Random(part)
    members = [np.flatnonzero(labels == label) for label in MARKED]
    for number in range(count):
        left, top = draws.randrange(3 * side), draws.randrange(2 * side)
        scene = photo(draws.randrange(8), (4 * side, 3 * side))
        scene = scene.crop((left, top, left + side, top + side))
        mask = Image.new("L", scene.size)
        for kind in draws.sample(range(len(MARKED)), 2):
            size = draws.randrange(side // 3, side * 2 // 3)
            item = Image.fromarray(images[draws.choice(members[kind])]).resize((size, size))
            shape = item.point(lambda value: 255 * (value > 25))
            corner = draws.randrange(side - size), draws.randrange(side - size)
            scene.paste(item, corner, shape)
            mask.paste(kind + 1, corner, shape)
        save(scene, folder / "images" / f"{number}.jpg")
        save(mask, folder / "masks" / f"{number}.png")
