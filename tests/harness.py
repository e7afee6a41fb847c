"""Runs the built binary as a user would, in a folder of its own."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("TRAINYARD_BUILD", ROOT / "build"))
BINARY = BUILD / "bin" / "trainyard"
QUICKSTART = ROOT / "pipelines" / "quickstart.toml"
SYNTHETIC = ROOT / "tests" / "plugins" / "synthetic.toml"
EMBEDDED = ROOT / "pipelines" / "data" / "fashion-mnist"
SHARD_MODES = ["none", "optimizer", "gradients", "parameters"]

# The quickstart in a fraction of a second.
BRIEF = ["run.steps=4", "run.batch_size=16", "dataset.train.limit=64", "dataset.val.limit=32"]

# In a network namespace of its own, since mpirun and torchrun listen on every interface.
OFFLINE = ["unshare", "--map-root-user", "--net", "sh", "-ec"]
OFFLINE += [f'{shutil.which("ip")} link set lo up; exec "$@"', "sh"]
MPIRUN = [*OFFLINE, shutil.which("mpirun"), "--allow-run-as-root", "--oversubscribe"]
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "self,sm", "--prtemca", "plm_ssh_agent", ""]
TWO_HOSTS = ["unshare", "--map-root-user", "--net", "--mount", "--uts"]
TWO_HOSTS += [ROOT / "tests/dist/two_hosts.sh"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--master-addr=127.0.0.1"]
# The variables that put a process on simulated GPUs, as `./x sim` sets them.
SIMULATED = {"LD_LIBRARY_PATH": str(BUILD / "tests/sim"), "LD_PRELOAD": "libcuda.so.1 libnccl.so.2"}


def arguments(words):
    """KEY=VALUE stands for --set KEY=VALUE."""
    result = []
    for word in map(str, words):
        result += ["--set", word] if "=" in word and not word.startswith("-") else [word]
    return result


class Yard:
    def __init__(self, folder):
        self.folder = folder
        # No environment is active, and no launcher's variables leak in.
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(folder),
            "TRAINYARD_PLUGIN_PATH": str(BUILD / "tests"),
        }
        for name in ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES"):
            if name in os.environ:
                self.env[name] = os.environ[name]

    def start(self, *words, env=None, prefix=(), **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [*map(str, prefix), BINARY, *arguments(words)]
        environment = self.env | (env or {})
        return subprocess.Popen(command, cwd=self.folder, env=environment, text=True, **options)

    def __call__(self, *words, status=0, seconds=180, **options):
        process = self.start(*words, **options)
        try:
            out, err = process.communicate(timeout=seconds)
        finally:
            process.kill()
        assert process.returncode in (status if isinstance(status, tuple) else [status]), err
        assert "frame #" not in err, err
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def fails(self, *words, status=2, **options):
        """What a command that must fail says."""
        result = self(*words, status=status, **options)
        assert result.stdout == ""
        return result.stderr

    def train(self, *words, command="run", **options):
        process = self(command, *words, **options)
        result = json.loads(process.stdout)
        return Run(self.folder / result["run"], result, process.stderr)

    def counted(self, *words, env=None, **options):
        """A run on the simulated GPU, with the simulator's counts in its `counts`."""
        path = self.folder / "counts.json"
        variables = SIMULATED | {"TRAINYARD_SIM_COUNTS": str(path)} | (env or {})
        run = self.train(*words, env=variables, **options)
        run.counts = json.loads(path.read_text())
        return run

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def write_idx(self, pictures):
        """Returns the options of an `idx` dataset of these pictures, in two classes."""
        sizes = b"".join(size.to_bytes(4, "big") for size in pictures.shape)
        self.write("x", b"\0\0\x0d\x03" + sizes + pictures.astype(">f4").tobytes())
        self.write("y", b"\0\0\x08\x01" + sizes[:4] + bytes(i % 2 for i in range(len(pictures))))
        return 'images="x",labels="y"'

    def recorded(self, name, rank=0):
        """The lines that a `recorder` node wrote."""
        path = self.folder / f"{name}.{rank}"
        return [json.loads(line) for line in path.read_text().splitlines()]


def wait_for(condition, process):
    deadline = time.monotonic() + 60
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.0002)


def stopped_at(step):
    """The options for a command whose `saboteur` sends SIGTERM after this step."""
    return {"env": {"PROBE_FAULT": f"term@{step}"}, "status": 143}


def is_overlay(file):
    """Of the files in pipelines/, those that do not run alone."""
    if file.parent.name == "chat":
        return file.stem not in ("sft", "dpo")
    return file.stem in ("any_family", "common", "experts", "lora", "names", "t2i_parquet")


def recorder(path, on="train"):
    wires = 'id="batch.id",draw="batch.draw",team="batch.team"'
    return f'model.seen={{use="recorder",path="{path}",on="{on}",in={{{wires}}}}}'


class Run:
    def __init__(self, folder, result=None, log=""):
        self.folder = folder
        self.result = result
        self.log = log

    def records(self):
        lines = (self.folder / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def figures(self):
        """The records without their times."""
        return [
            {key: value for key, value in record.items() if not key.startswith("time/")}
            for record in self.records()
        ]

    def column(self, key):
        return [record[key] for record in self.records() if key in record]

    def steps(self):
        return sorted(int(path.name[5:]) for path in self.folder.glob("checkpoints/step-*"))

    def checkpoint(self, step=None):
        return self.folder / "checkpoints" / f"step-{self.steps()[-1] if step is None else step:08}"

    def saved_bytes(self):
        files = {path.name: path.read_bytes() for path in self.checkpoint().glob("*.safetensors")}
        assert files
        return files

    def tensors(self, part="model", step=None):
        from tests.shares import load_part  # The GPU kit runs without safetensors.

        return load_part(self.checkpoint(step), part)


def assert_same_weights(ours, theirs, tolerance=1e-5):
    assert ours.keys() == theirs.keys()
    for name in ours:
        assert ours[name].shape == theirs[name].shape, name
        assert abs(ours[name] - theirs[name]).max() <= tolerance, name


def hub_environment():
    """What the binary needs to share this user's cache of the hub, and to reach the hub."""
    wanted = ("HF_", "SSL_", "CURL_CA", "REQUESTS_CA", "XDG_CACHE", "HOME")
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(wanted) or name.lower().endswith("_proxy")
    }
