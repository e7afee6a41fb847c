"""The text and image tasks beside their usual libraries, and a large CSV file beside pandas."""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tests.bench import tuning
from tests.bench.images import cut_jpegs
from tests.bench.measure import (
    BINARY,
    in_turns,
    output_of,
    records_in,
    seconds_in,
    seconds_of,
    show,
)
from tests.tasks import data

ROWS = 2_000_000
READ = "import pandas, sys; rows = pandas.read_csv(sys.argv[1])"
PREPARE = """
rows = rows.astype({"town": "category", "label": "category"})
val = rows.groupby("label").sample(frac=0.2, random_state=0)
train = rows.drop(val.index)
train.mean(numeric_only=True), train.std(numeric_only=True), train.town.value_counts()
"""


def trainyard(scratch: Path, task: str, batch: int, *settings: str) -> float:
    """The samples per second of one epoch, after the second update."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        command = [str(BINARY), "run", str(data.TASKS / f"{task}.toml")]
        for setting in (
            f"vars.data={scratch}/data",
            f"run={{epochs=1,log_every=1,validate=[],device='cpu',precision='fp32',dir='{folder}'}}",
            "checkpointer.main.enabled=false",
            *settings,
        ):
            command += ["--set", setting]
        output_of(command)
        records = records_in(Path(folder))[1:]
    return batch * (len(records) - 1) / seconds_in(records)


def reference(scratch: Path, function: str, arguments: str) -> float:
    """In a process of its own, as Trainyard is."""
    call = f"references.{function}(pathlib.Path(sys.argv[1]), 1, {arguments})"
    code = f"import sys, pathlib; from tests.tasks import references; print({call}[1])"
    return float(
        output_of(
            [sys.executable, "-c", code, str(scratch / "data")], env=tuning.for_peers()
        ).split()[-1]
    )


def text(scratch: Path, rounds: int) -> None:
    data.write_parts(data.docstrings(16 * 31), scratch / "data", 16)
    grouped = "train_sampling_strategy='group_by_length'"
    contenders: dict[str, Callable[[], float]] = {
        "Trainyard": partial(trainyard, scratch, "text", 16),
        "transformers' Trainer": partial(reference, scratch, "text", ""),
        "the same, grouped by length": partial(reference, scratch, "text", grouped),
    }
    show("DistilBERT on short texts, in batches of 16", "samples/s", in_turns(contenders, rounds))


def images(scratch: Path, rounds: int) -> None:
    cut_jpegs(scratch / "data/train")
    files = sorted(scratch.glob("data/train/*/*"), key=lambda file: int(file.stem))
    for file in files[: len(list(scratch.glob("data/train/*")))]:
        (scratch / "data/val" / file.parent.name).mkdir(parents=True)
        shutil.copy(file, scratch / "data/val" / file.parent.name)
    for file in files[32 * 12 :]:
        file.unlink()
    contenders: dict[str, Callable[[], float]] = {
        "Trainyard": partial(trainyard, scratch, "images", 32),
        "timm": partial(reference, scratch, "images", "224, channels_last=False"),
        "timm, channels last": partial(reference, scratch, "images", "224"),
    }
    title = "ResNet-18 on JPEGs of 500 x 375, in batches of 32 x 224 x 224"
    show(title, "images/s", in_turns(contenders, rounds))


def csv(scratch: Path, rounds: int) -> None:
    draws = np.random.default_rng(0)
    columns: dict[str, np.ndarray] = {
        f"x{i}": draws.normal(50, 20, ROWS).round(4) for i in range(6)
    }
    columns |= {f"n{i}": draws.integers(1000, size=ROWS) for i in range(2)}
    columns |= {"town": draws.choice([f"Town {i}" for i in range(50)], ROWS)}
    columns |= {"label": draws.choice(["kept", "returned", "exchanged"], ROWS)}
    file = scratch / "rows.csv"
    pd.DataFrame(columns).to_csv(file, index=False)

    def ours() -> float:
        out = scratch / f"{time.time_ns()}.toml"
        words = ["init", "table", str(file), "--target", "label", "--out", str(out)]
        return seconds_of([str(BINARY), *words])

    def pandas(code: str) -> float:
        return seconds_of([sys.executable, "-c", READ + code, str(file)])

    contenders: dict[str, Callable[[], float]] = {
        "Trainyard: read, split and fit": ours,
        "pandas: the same": partial(pandas, PREPARE),
        "pandas: read_csv alone": partial(pandas, ""),
    }
    title = f"Opening {ROWS:,} rows of 10 columns, from the start of the process to its end"
    show(title, "seconds", in_turns(contenders, rounds))
