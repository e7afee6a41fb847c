"""The GPU kit and the other LibTorch versions. The first run builds for half an hour each."""

import json
import subprocess
import sys
import tarfile

from tests.harness import OFFLINE, ROOT


def test_everything_builds_against_the_versions_that_gpu_users_get():
    versions = subprocess.check_output([ROOT / "x", "libtorch"], text=True)
    assert "LibTorch 2.10" in versions and "LibTorch 2.11" in versions


def test_the_simulator_lacks_the_operators_that_the_wheel_lacks():
    python, folder = ROOT / ".tools/libtorch-2.11/bin/python", ROOT / "tests/sim"
    listing = subprocess.check_output([python, folder / "cpu_only.py"], text=True)
    assert listing == (folder / "cpu_only.inc").read_text()


def test_the_kit_rehearses_with_only_the_wheels_python(tmp_path):
    archive = subprocess.check_output([ROOT / "x", "gpu-kit"], text=True).strip()
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path, filter="data")
    # A virtual environment cannot be made from .env, since that is hidden below.
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", tmp_path / "py"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "py/bin/python"]
    subprocess.run([*pip, "install", "-q", "--no-compile", "torch==2.11.0"], check=True)

    def alone(*command):
        """With no network, and with an empty folder mounted over the checkout."""
        hiding = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs none "$0"; exec "$@"', ROOT]
        env = {"PATH": f"{tmp_path}/py/bin:/usr/bin:/bin"}
        return subprocess.check_output([*OFFLINE, *hiding, *command], cwd=tmp_path, env=env)

    result = alone("gpu-kit/trainyard", "run", "gpu-kit/pipelines/quickstart.toml")
    assert json.loads(result)["val/top1"] >= 0.84
    print(alone("gpu-kit/run", "--rehearse", "out").decode())
    reports = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("out/*.json")}
    passed = {
        stage: sum(case["outcome"] == "passed" for case in report["cases"].values())
        for stage, report in reports.items()
    }
    assert passed["check"] > 20 and passed["bench"] == len(reports["peers"]["cases"]) == 6
    assert passed["kernels"] > 10
