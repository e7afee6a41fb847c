"""Running contenders in turns, and showing the result."""

import contextlib
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TRAINYARD_BUILD", ROOT / "build")) / "bin" / "trainyard"
QUICKSTART = ROOT / "pipelines" / "quickstart.toml"


def output_of(command: list[str]) -> str:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result.stdout


def run_command(folder: Path, settings: list[str], ranks: int = 1) -> list[str]:
    """The quickstart, changed by `settings`, without validation."""
    command = [str(BINARY), "run", str(QUICKSTART), "--ranks", str(ranks)]
    command += ["--unset", "checkpointer.main.best"]
    for setting in [f"run.dir={folder}", "run.validate=[]", *settings]:
        command += ["--set", setting]
    return command


def records_of(scratch: Path, settings: list[str], ranks: int = 1) -> list[dict[str, float]]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        output_of(run_command(Path(folder), settings, ranks))
        return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def descendants(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return children + [further for child in children for further in descendants(child)]


def peak_bytes(command: list[str]) -> int:
    """Of the largest of its processes, from its start to its end."""
    peak = 0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(OSError):  # Processes come and go.
                for pid in [process.pid, *descendants(process.pid)]:
                    status = Path(f"/proc/{pid}/status").read_text()
                    peak = max([peak, *map(int, re.findall(r"VmHWM:\s+(\d+) kB", status))])
            time.sleep(0.01)
        if process.returncode != 0:
            log.seek(0)
            raise SystemExit(log.read())
    return 1024 * peak


def in_turns(contenders: dict[str, Callable[[], Result]], rounds: int) -> dict[str, list[Result]]:
    """So that a slow spell of the machine falls on all alike."""
    results: dict[str, list[Result]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            results[name].append(measure())
    return results


def show(title: str, unit: str, results: dict[str, list[float]]) -> None:
    """The first row is Trainyard's; each ratio is its median over that row's."""
    print(f"\n{title}\n{'':44}{unit:>10}{'range':>20}{'Trainyard / this':>19}")
    ours = statistics.median(next(iter(results.values())))
    for name, values in results.items():
        median = statistics.median(values)
        spread = f"{min(values):,.0f} to {max(values):,.0f}"
        print(f"  {name:42}{median:10,.0f}{spread:>20}{ours / median:19.2f}", flush=True)
