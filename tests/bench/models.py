"""A training step of each workload. Trainyard reads and transforms its data as it goes; the twins
find the same batches ready in memory."""

import contextlib
import functools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from tests.bench.measure import (
    BINARY,
    DEVICE,
    PROBES,
    ROOT,
    in_turns,
    output_of,
    peak_bytes,
    records_in,
    run_command,
    seconds_in,
    show,
)
from tests.bench.workloads import WORKLOADS, Workload

PEER = [sys.executable, "-m", "tests.bench.models_peer"]
Measure = Callable[[], tuple[float, float]]  # Milliseconds of a step, and peak bytes.


def command(workload: Workload, folder: Path, steps: int, *settings: str) -> list[str]:
    run = f"run={{steps={steps},log_every={workload.steps // 4},device='{DEVICE}'}}"
    settings = (*workload.settings, run, "checkpointer.main.enabled=false", *settings)
    return run_command(folder, list(settings), pipeline=ROOT / "pipelines" / workload.pipeline)


def trainyard(workload: Workload, scratch: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        peak = peak_bytes(command(workload, Path(folder), workload.steps * 5 // 4))
        return 1000 * seconds_in(records_in(Path(folder))) / workload.steps, peak


@contextlib.contextmanager
def peer(*arguments: str) -> Iterator[Measure]:
    """It stays, asleep between its turns, so that it compiles once."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*PEER, *arguments], cwd=ROOT, stdin=pipe, stdout=pipe, text=True
    ) as process:

        def answer() -> list[float]:
            if not process.stdout or not (line := process.stdout.readline()):
                raise SystemExit(f"the twin of {arguments[0]} failed")
            return [float(word) for word in line.split()]

        def measure() -> tuple[float, float]:
            print(file=process.stdin, flush=True)
            milliseconds, peak = answer()
            time.sleep(0.3)  # Its threads spin for a while.
            return milliseconds, peak

        answer()
        yield measure


@functools.cache
def product_rate() -> float:
    """Operations per second of a 1024-cube product: the best that MKL or oneDNN reach."""
    a = torch.randn(1024, 1024, device=DEVICE)
    times = []
    for x in [a, a.to_mkldnn()] if DEVICE == "cpu" else [a]:
        for _ in range(30):
            start = time.perf_counter()
            y = torch.nn.functional.linear(x, x)
            if DEVICE != "cpu":
                y[0, 0].item()
            times.append(time.perf_counter() - start)
    return 2 * 1024**3 / min(times)


def training(name: str, scratch: Path, rounds: int) -> None:
    workload = WORKLOADS[name]
    wires = ",".join(f"{field}='batch.{field}'" for field in workload.fields.split())
    dumping = [
        f"plugins.paths='{PROBES}'",
        f"model.dump={{use='dump',in={{{wires}}}}}",
        "run.device=cpu",
    ]
    words = command(workload, scratch / "dumping", min(8, workload.steps), *dumping)
    output_of(words, cwd=scratch)
    arguments = [name, str(scratch / "dump")]
    theirs, operations = json.loads(output_of([*PEER, *arguments, "--count"]))
    summary = output_of(
        [str(BINARY), "check", "pipeline.toml", "--parameters"], cwd=scratch / "dumping"
    )
    ours = sum(map(int, re.findall(r"(\d+) trainable", summary.replace(",", ""))))
    if ours != theirs:
        raise SystemExit(f"{name} trains {ours:,} parameters, but its twin {theirs:,}")

    with contextlib.ExitStack() as peers:
        contenders: dict[str, Measure] = {
            "Trainyard": functools.partial(trainyard, workload, scratch),
            "PyTorch, eager, fused AdamW": peers.enter_context(peer(*arguments)),
        }
        if not os.environ.get("TORCH_COMPILE_DISABLE"):
            contenders["PyTorch, torch.compile"] = peers.enter_context(
                peer(*arguments, "--compile")
            )
        results = in_turns(contenders, rounds)
    rates = {who: [1000 / step for step, _ in runs] for who, runs in results.items()}
    show(f"{workload.title}, on {DEVICE}", "steps/s", rates)
    show("", "peak MB", {who: [peak / 1e6 for _, peak in runs] for who, runs in results.items()})
    share = operations * statistics.median(rates["Trainyard"]) / product_rate()
    print(f"  Its products run at {share:.0%} of {product_rate() / 1e9:.0f} GFLOP/s")
