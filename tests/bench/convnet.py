"""Training speed of the Fashion-MNIST net, after a warm-up, without validation or saving."""

import gzip
import importlib.util
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from tests.bench import tuning
from tests.bench.measure import (
    DEVICE,
    ROOT,
    in_turns,
    output_of,
    peak_bytes,
    records_of,
    run_command,
    seconds_in,
    seconds_of,
    show,
)

DATA = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
BATCH, WARM_UP, STEPS = 128, 50, 300
PEER = [sys.executable, "-m", "tests.bench.convnet_peer"]


SETTINGS = [
    f"vars.data={DATA}",
    f"run={{steps={STEPS},log_every={WARM_UP},device='{DEVICE}'}}",
    "checkpointer.main.enabled=false",
]


def trainyard(scratch: Path, ranks: int = 1, *settings: str) -> float:
    records = records_of(scratch, [*SETTINGS, *settings, *["run.threads=1"] * (ranks > 1)], ranks)
    return BATCH * (STEPS - WARM_UP) / seconds_in(records)


def peer(*arguments: str) -> float:
    return float(output_of([*PEER, *arguments], env=tuning.for_peers()))


def ddp(scratch: Path) -> float:
    (scratch / "store").unlink(missing_ok=True)
    arguments = ["tuned", "--store", str(scratch / "store"), "--rank"]
    env = os.environ | tuning.for_peers()
    with subprocess.Popen([*PEER, *arguments, "1"], cwd=ROOT, env=env, stdout=subprocess.DEVNULL):
        return peer(*arguments, "0")


def need_data() -> None:
    if not (DATA / "train-images-idx3-ubyte.gz").exists():
        raise SystemExit(
            f"{DATA} lacks Fashion-MNIST: install dataset-fashion-mnist, or set FASHION_MNIST"
        )


def unpack(scratch: Path) -> Path:
    """As torchvision keeps it."""
    need_data()
    raw = scratch / "FashionMNIST" / "raw"
    raw.mkdir(parents=True)
    for file in DATA.glob("*.gz"):
        (raw / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    return raw


def one_process(scratch: Path, rounds: int) -> None:
    unpack(scratch)
    root = ["--root", str(scratch), "--workers"]
    peers = {
        "PyTorch, in memory, channels-last, fused": ("torch", ["tuned"]),
        "The same with torch.compile": ("torch", ["tuned", "--compile"]),
        "PyTorch, DataLoader with no workers": ("torchvision", ["loader", *root, "0"]),
        "PyTorch, DataLoader with 2 workers": ("torchvision", ["loader", *root, "2"]),
        "Lightning, DataLoader with 2 workers": ("lightning", ["lightning", *root, "2"]),
    }
    contenders = {"Trainyard": partial(trainyard, scratch)}
    for name, (package, arguments) in peers.items():
        if importlib.util.find_spec(package) is None:
            print(f"Left out, for want of {package}: {name}")
        else:
            contenders[name] = partial(peer, *arguments)
    title = f"The Fashion-MNIST net, batch {BATCH}, on {DEVICE}"
    show(title, "images/s", in_turns(dict(contenders), rounds))
    commands = {"Trainyard": run_command(scratch / "run", SETTINGS)}
    if importlib.util.find_spec("torchvision") is not None:
        commands["PyTorch, DataLoader with no workers"] = [*PEER, "loader", *root, "0"]
    commands["PyTorch, in memory, channels-last, fused"] = [*PEER, "tuned"]
    show("", "peak MB", {name: [peak_bytes(words) / 1e6] for name, words in commands.items()})


def start(scratch: Path, rounds: int) -> None:
    """Both read the unpacked files."""
    raw = unpack(scratch)
    files = f"images='{raw}/train-images-idx3-ubyte',labels='{raw}/train-labels-idx1-ubyte'"
    settings = [*SETTINGS, f"dataset.train={{{files}}}", "run.steps=1"]
    script = [*PEER, "loader", "--root", str(scratch), "--workers", "0", "--one-step"]
    contenders = {
        "Trainyard": lambda: (
            1000 * seconds_of(run_command(scratch / str(time.time_ns()), settings))
        ),
        "PyTorch, DataLoader with no workers": lambda: 1000 * seconds_of(script),
    }
    show("A whole process that makes one update", "ms", in_turns(contenders, rounds))


def two_ranks(scratch: Path, rounds: int) -> None:
    need_data()
    contenders = {
        "Trainyard over MPI": partial(trainyard, scratch, 2),
        "PyTorch DDP over Gloo, tuned": partial(ddp, scratch),
    }
    title = f"The Fashion-MNIST net, batch {BATCH}, on 2 ranks of one thread"
    show(title, "images/s", in_turns(dict(contenders), rounds))
