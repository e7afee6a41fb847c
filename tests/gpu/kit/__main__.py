"""Tests and measures Trainyard on a GPU. Each stage takes under 8 minutes, goes on past a failure,
and keeps FOLDER/STAGE.json up to date as it goes."""

import argparse
import importlib.metadata
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from tests.gpu.kit.cases import CASES
from tests.gpu.kit.report import Report

KIT = Path(__file__).resolve().parents[3]
STAGE_SECONDS = 465


def finish(command: list[str], seconds: float) -> str:
    """Runs it, and returns what went wrong, if anything did."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, cwd=KIT, stdout=log, stderr=log, start_new_session=True)
        try:
            failure = f"exit status {process.returncode}" if process.wait(seconds) else ""
        except subprocess.TimeoutExpired:
            failure = f"stopped after {seconds:.0f} s"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        log.seek(0)
        return failure and f"{failure}\n{log.read()[-4000:]}"


def check(report: Report, seconds: float) -> None:
    workers = min(6, len(os.sched_getaffinity(0)))
    options = ["-p", "xdist.plugin", "-p", "tests.gpu.kit.recorder", f"-n{workers}", "--tb=short"]
    os.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TRAINYARD_REPORT": str(report.path)}
    if failure := finish([sys.executable, "-m", "pytest", *options, "tests/gpu"], seconds):
        report.add("pytest as a whole", outcome="failed", message=failure)


def measure(report: Report, seconds: float) -> None:
    """A process for each case. One that hangs leaves the others most of their time."""
    deadline = time.monotonic() + seconds
    for left, name in zip(range(len(CASES), 0, -1), CASES, strict=True):
        share = max(0, deadline - time.monotonic()) * min(1, 1.6 / left)
        module = f"tests.gpu.kit.{report.path.stem}"
        if failure := finish([sys.executable, "-m", module, name, str(report.path)], share):
            report.add(f"{name}, unfinished", outcome="failed", message=failure)


def time_kernels(report: Report, seconds: float) -> None:
    command = [sys.executable, "-m", "tests.gpu.kit.kernels", str(report.path)]
    if failure := finish(command, seconds):
        report.add("unfinished", outcome="failed", message=failure)


def describe_machine() -> dict[str, Any]:
    script = "import torch, json; c = torch.cuda; print(json.dumps([c.get_device_name(i) for i in "
    gpus = subprocess.check_output([sys.executable, "-c", script + "range(c.device_count())]))"])
    return {
        "commit": (KIT / "COMMIT").read_text().strip(),
        "torch": importlib.metadata.version("torch"),
        "gpus": json.loads(gpus),
        "cores": len(os.sched_getaffinity(0)),
    }


STAGES = {"check": check, "kernels": time_kernels, "bench": measure, "peers": measure}


def main() -> int:
    parser = argparse.ArgumentParser("run", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="use the CPU, and tiny sizes")
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="where the JSON files go")
    parser.add_argument("stages", metavar="STAGE", nargs="*", help=f"of {[*STAGES]}; or all")
    options = parser.parse_args()
    if str(options.folder) in STAGES or not set(options.stages) <= set(STAGES):
        parser.error("name a folder and then stages, as in: run results check bench")
    if subprocess.run([KIT / "trainyard", "--version"]).returncode != 0:
        return 2
    machine = describe_machine() | {"rehearsal": options.rehearse}
    if not machine["gpus"] and not options.rehearse:
        parser.error("PyTorch finds no GPU; --rehearse runs on the CPU")
    libraries = [str(importlib.metadata.distribution("torch").locate_file("torch/lib"))]
    libraries += filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    os.environ["LD_LIBRARY_PATH"] = ":".join(libraries)
    os.environ |= {"TRAINYARD_DEVICE": "cpu" if options.rehearse else "cuda", "HF_HUB_OFFLINE": "1"}

    failures = 0
    for stage in options.stages or STAGES:
        start = time.monotonic()
        report = Report(options.folder.resolve() / f"{stage}.json")
        report.begin(machine)
        STAGES[stage](report, STAGE_SECONDS)
        failures += report.end(time.monotonic() - start)
    return 1 if failures else 0


sys.exit(main())
