"""What loggers cost, and whether anything grows with the length of a run."""

import os
import sys
import time
from functools import partial
from pathlib import Path

from tests.bench.convnet import DATA, need_data
from tests.bench.measure import (
    in_turns,
    peak_bytes,
    records_in,
    records_of,
    run_command,
    seconds_in,
    show,
)

LOGGERS = [
    "logger.csv.use=csv",
    "logger.tensorboard.use=tensorboard",
    f"logger.wandb={{use='wandb',mode='offline',python='{sys.executable}'}}",
]


def loggers(scratch: Path, rounds: int) -> None:
    need_data()
    os.environ.update(WANDB_BASE_URL="http://127.0.0.1:9", WANDB_ERROR_REPORTING="false")

    def measure(steps: int, *settings: str) -> tuple[float, float]:
        run = [f"vars.data={DATA}", f"run.steps={steps}", "checkpointer.main.enabled=false"]
        start = time.perf_counter()
        records = [{"step": 0.0}, *records_of(scratch, [*run, *settings])]
        return 128 * steps / seconds_in(records), time.perf_counter() - start

    # W&B's programs start after the first of these has trained, and while the second trains.
    for steps, turns in ((200, 6 * rounds), (2000, rounds)):
        contenders = {
            "The console alone": partial(measure, steps),
            "With CSV and TensorBoard": partial(measure, steps, *LOGGERS[:2]),
            "And W&B, offline": partial(measure, steps, *LOGGERS),
        }
        results = in_turns(dict(contenders), turns)
        for i, (title, unit) in enumerate(
            [(f"{steps:,} steps of the quickstart", "images/s"), ("", "s in all")]
        ):
            show(title, unit, {name: [run[i] for run in runs] for name, runs in results.items()})


def growth(scratch: Path, rounds: int) -> None:
    need_data()

    def measure(times: int, steps: int, settings: list[str]) -> tuple[float, float]:
        folder = scratch / str(len(os.listdir(scratch)))
        run = [f"vars.data={DATA}", f"run={{steps={steps},batch_size=32,log_every=10}}"]
        peak = peak_bytes(run_command(folder, [*run, *(x.format(times) for x in settings)]))
        records = records_in(folder)
        seconds = seconds_in(records) + sum(record["time/checkpoint"] for record in records[1:])
        return 1e6 * seconds / (steps - 10), peak / 1e6

    saving = ["checkpointer.main.every=20", "checkpointer.main.keep=1000"]
    for what, steps, settings in (
        ("samples", [1000, 1000], ["dataset.train.limit={}000", "checkpointer.main.every=1000"]),
        ("steps", [5000, 500], ["checkpointer.main.every=10000"]),
        ("checkpoints", [4000, 400], saving),
    ):
        contenders = {
            f"Ten times the {what}": partial(measure, 60, steps[0], settings),
            "Once": partial(measure, 6, steps[1], settings),
        }
        results = in_turns(dict(contenders), rounds)
        for i, (title, unit) in enumerate(
            [(f"The quickstart with more {what}", "µs a step"), ("", "peak MB")]
        ):
            show(title, unit, {name: [run[i] for run in runs] for name, runs in results.items()})
