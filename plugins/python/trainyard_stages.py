"""The Python half of the plugin `python`: what its C++ half calls."""

import json
import os
import sys
from pathlib import Path

# Python trusts a compiled module if the source's size and second are the same, and so misses edits.
sys.dont_write_bytecode = True
sys.path.append(os.path.dirname(__file__))  # For its neighbours.
sys.stdout = sys.stderr  # The real one is for results.
try:
    import torch
    from trainyard_calls import Misuse, explained
    from trainyard_objects import Fields, find, plain
except ImportError as error:
    raise ImportError(
        f"{sys.executable} cannot import {error.name}: {error}; install pytorch and numpy for it, "
        "or set TRAINYARD_PYTHON"
    ) from None


def tensor_library(version: str) -> str:
    if torch.__version__.split("+")[0].split(".")[:3] != version.split("."):
        raise Misuse(f"{sys.executable} has torch {torch.__version__}; install {version}")
    return str(Path(torch.__file__).parent / "lib" / "libtorch_python.so")


def create(kind: str, options: str, services: Fields) -> object:
    with explained():
        settings = json.loads(options) | services
        sys.path[:0] = [path for path in settings["paths"] if path not in sys.path]
        stage: object = find(kind)(settings)
        return stage


def call(stage: object, method: str, fields: Fields) -> Fields:
    with explained():
        return {name: plain(value) for name, value in getattr(stage, method)(fields).items()}
