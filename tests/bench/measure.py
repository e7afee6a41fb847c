"""Running contenders in turns, and showing the result."""

import contextlib
import itertools
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TRAINYARD_BUILD", ROOT / "build")) / "bin" / "trainyard"
PROBES = BINARY.parents[1] / "tests"
QUICKSTART = ROOT / "pipelines" / "quickstart.toml"
DEVICE = os.environ.get("TRAINYARD_DEVICE", "cpu")
CORES = len(os.sched_getaffinity(0))
Records = list[dict[str, float]]


def output_of(command: list[str], cwd: Path = ROOT, env: Mapping[str, str] | None = None) -> str:
    env = {**os.environ, **(env or {})}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result.stdout


def run_command(
    folder: Path, settings: list[str], ranks: int = 1, pipeline: Path = QUICKSTART
) -> list[str]:
    """The pipeline, changed by `settings`, without validation."""
    command = [str(BINARY), "run", str(pipeline), "--ranks", str(ranks)]
    for setting in [f"run.dir={folder}", "run.validate=[]", *settings]:
        command += ["--set", setting]
    if "\nbest" in pipeline.read_text():
        command += ["--unset", "checkpointer.main.best"]
    return command


def records_in(folder: Path) -> Records:
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def records_of(
    scratch: Path, settings: list[str], ranks: int = 1, pipeline: Path = QUICKSTART
) -> Records:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        output_of(run_command(Path(folder), settings, ranks, pipeline))
        return records_in(Path(folder))


def seconds_in(records: Records) -> float:
    """Of loading, computing and logging, from the first record to the last."""
    return sum(
        (now["step"] - before["step"]) * (now["time/data"] + now["time/step"]) + now["time/log"]
        for before, now in itertools.pairwise(records)
    )


def seconds_of(command: list[str]) -> float:
    start = time.perf_counter()
    output_of(command)
    return time.perf_counter() - start


def need_vectorised_compiler() -> None:
    from torch._inductor.cpu_vec_isa import valid_vec_isa_list

    if DEVICE == "cpu" and not valid_vec_isa_list():
        raise SystemExit("torch.compile cannot vectorise here, so it would be no fair peer")


def own_peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def descendants(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return children + [further for child in children for further in descendants(child)]


def peak_bytes(command: list[str], env: Mapping[str, str] | None = None) -> int:
    """Of the largest of its processes, from its start to its end."""
    peak = 0
    with tempfile.TemporaryFile("w+") as log:
        env = {**os.environ, **(env or {})}
        process = subprocess.Popen(command, cwd=ROOT, env=env, stdout=log, stderr=log)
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


def in_turns(
    contenders: Mapping[str, Callable[[], Result]], rounds: int
) -> dict[str, list[Result]]:
    """So that a slow spell of the machine falls on all alike."""
    results: dict[str, list[Result]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            results[name].append(measure())
    return results


def show(title: str, unit: str, results: dict[str, list[float]]) -> None:
    """The first row is Trainyard's; each ratio is its median over that row's."""
    print(f"\n{title}\n" * bool(title) + f"{'':44}{unit:>10}{'range':>20}{'Trainyard / this':>19}")
    ours = statistics.median(next(iter(results.values())))
    digits = 2 * (ours < 100)
    for name, values in results.items():
        median = statistics.median(values)
        spread = f"{min(values):,.{digits}f} to {max(values):,.{digits}f}"
        print(f"  {name:42}{median:10,.{digits}f}{spread:>20}{ours / median:19.2f}", flush=True)
