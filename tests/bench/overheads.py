"""What loggers, other processes and long sequences cost, and what grows in a long run."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tests.bench.convnet import DATA, need_data
from tests.bench.measure import (
    ROOT,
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


def beside_other_work(scratch: Path, rounds: int) -> None:
    need_data()
    settings = [
        f"vars.data={DATA}",
        "run={steps=400,log_every=50}",
        "checkpointer.main.enabled=false",
    ]

    def measure(busy: float) -> float:
        """Another process computes for this share of every 10 ms."""
        code = "import time\nwhile True:\n  end = time.perf_counter() + {} / 100\n"
        code += "  while time.perf_counter() < end: pass\n  time.sleep({} / 100)"
        with subprocess.Popen([sys.executable, "-c", code.format(busy, 1 - busy)]) as other:
            try:
                return 128 * 350 / seconds_in(records_of(scratch, settings))
            finally:
                other.kill()

    contenders: dict[str, Callable[[], float]] = {
        f"With {busy:.0%} of a core taken": partial(measure, busy) for busy in (0, 0.25, 1)
    }
    show("The quickstart beside another process", "images/s", in_turns(contenders, rounds))


def long_attention(scratch: Path, rounds: int) -> None:
    def measure(fused: str) -> tuple[float, float]:
        folder = scratch / str(len(os.listdir(scratch)))
        settings = ["vars.length=4096", "callback.samples.enabled=false"]
        settings += ["model.lm={width=576,heads=9,kv_heads=3,depth=1,attention_dropout=0.1}"]
        settings += [f"run={{steps=3,batch_size=1,log_every=1,fused_kernels={fused}}}"]
        settings += ["checkpointer.main.enabled=false"]
        peak = peak_bytes(run_command(folder, settings, 1, ROOT / "pipelines/llama/small.toml"))
        return 1000 * seconds_in(records_in(folder)) / 2, peak / 1e6

    contenders = {"Trainyard": partial(measure, "true"), "With ATen's": partial(measure, "false")}
    results = in_turns(dict(contenders), rounds)
    title = "One layer of width 576 on 4,096 tokens, with dropout in attention"
    for i, (heading, unit) in enumerate([(title, "ms a step"), ("", "peak MB")]):
        show(heading, unit, {name: [run[i] for run in runs] for name, runs in results.items()})
