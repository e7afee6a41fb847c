"""Times each of Trainyard's kernels against the GPU's memory bandwidth: kernels REPORT.json"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from tests.bench.measure import BINARY, DEVICE, ROOT
from tests.gpu.kit.cases import IS_REHEARSAL
from tests.gpu.kit.report import Report

# In GB/s, as NVIDIA states them. The first that is part of the GPU's name counts.
BANDWIDTHS = {"H100 PCIe": 2000, "H100 NVL": 3900, "H100": 3350, "H200": 4800, "B200": 8000}


def write_pipeline(folder: Path) -> Path:
    sizes = "rows = 32\nwidth = 64\nrepeats = 1\n" if IS_REHEARSAL else ""
    short = (ROOT / "tests/plugins/synthetic.toml").read_text()
    short = short.replace("steps = 20\n", "steps = 2\n").replace("log_every = 1\n", "")
    path = folder / "kernels.toml"
    path.write_text(f'{short}\n[callback.timings]\nuse = "kernel_timings"\n{sizes}')
    return path


def rates_in(record: dict[str, Any], gpu: str) -> dict[str, dict[str, float]]:
    """A plain copy is timed too, since no kernel reaches the stated bandwidth."""
    stated = next((rate for name, rate in BANDWIDTHS.items() if name in gpu), None)
    names = [key.removeprefix("bytes/") for key in record if key.startswith("bytes/")]
    speeds = {name: record[f"bytes/{name}"] / record[f"seconds/{name}"] / 1e9 for name in names}
    return {
        name: {
            "microseconds": 1e6 * record[f"seconds/{name}"],
            "gigabytes_per_second": speed,
            "share_of_a_copy": speed / speeds["copy"],
        }
        | ({"share_of_the_bandwidth": speed / stated} if stated else {})
        for name, speed in speeds.items()
    }


def main(path: str) -> None:
    report = Report(Path(path))
    env = os.environ | {"TRAINYARD_PLUGIN_PATH": str(BINARY.parents[1] / "tests")}
    with tempfile.TemporaryDirectory() as folder:
        command = [BINARY, "run", write_pipeline(Path(folder)), "--set", f"run.device={DEVICE}"]
        result = subprocess.run(list(map(str, command)), cwd=folder, env=env, capture_output=True)
    if result.returncode != 0 or b"is not used" in result.stderr:
        raise SystemExit(result.stderr.decode())
    gpu = "".join(report.read()["machine"]["gpus"][:1])
    for name, rates in rates_in(json.loads(result.stdout), gpu).items():
        report.add(name, "passed", **rates)


if __name__ == "__main__":
    main(*sys.argv[1:])
