"""Real photographs, and a look at what the loader makes of them."""

import functools
import json
import os
from pathlib import Path

import numpy as np
from PIL import Image

FOLDER = Path(os.environ.get("PHOTOGRAPHS", "/usr/share/backgrounds/mate/nature"))


def photographs() -> list[Path]:
    files = sorted(FOLDER.glob("*.jpg"))
    if not files:
        raise RuntimeError(f"{FOLDER} has no JPEGs: install mate-backgrounds, or set PHOTOGRAPHS")
    return files


@functools.cache
def photo(number: int = 2, size: tuple[int, int] = (203, 150)) -> Image.Image:
    """Shared between callers, so not to be changed."""
    image = Image.open(photographs()[number])
    image.draft("RGB", size)
    return image.convert("RGB").resize(size)


def toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


def read_dump(path: Path) -> list[tuple[str, object]]:
    """What the probe `dump` wrote: each port of each micro-batch."""
    items: list[tuple[str, object]] = []
    with path.open("rb") as file:
        while line := file.readline():
            head = json.loads(line)
            if "text" in head:
                items.append((head["port"], head["text"]))
                continue
            array = np.fromfile(file, head["dtype"], int(np.prod(head["shape"])))
            items.append((head["port"], array.reshape(head["shape"])))
    return items
