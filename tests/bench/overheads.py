"""What loggers cost, and whether anything grows with the length of a run."""

import os
import sys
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
    """W&B's programs start while the run trains, so the first steps are shown apart."""
    need_data()
    os.environ.update(WANDB_BASE_URL="http://127.0.0.1:9", WANDB_ERROR_REPORTING="false")

    def rates(*settings: str) -> tuple[float, float]:
        run = [f"vars.data={DATA}", "run.steps=2000", "checkpointer.main.enabled=false"]
        records = records_of(scratch, [*run, *settings])
        first, rest = (
            [{"step": 0.0}, *(r for r in records if r["step"] <= 500)],
            [r for r in records if r["step"] >= 500],
        )
        return 128 * 500 / seconds_in(first), 128 * 1500 / seconds_in(rest)

    contenders = {
        "Console, CSV, TensorBoard and W&B offline": partial(rates, *LOGGERS),
        "Without W&B": partial(rates, *LOGGERS[:2]),
        "The console alone": partial(rates),
    }
    results = in_turns(dict(contenders), rounds)
    for i, title in enumerate(["Steps 1 to 500 of the quickstart", "Steps 501 to 2,000"]):
        show(title, "images/s", {name: [run[i] for run in runs] for name, runs in results.items()})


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
