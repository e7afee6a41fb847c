"""Training speed of the Fashion-MNIST net, after a warm-up, without validation or saving."""

import gzip
import importlib.util
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from tests.bench.measure import ROOT, in_turns, output_of, records_of, show

DATA = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
DEVICE = os.environ.get("TRAINYARD_DEVICE", "cpu")
BATCH, WARM_UP, STEPS = 128, 50, 300
PEER = [sys.executable, "-m", "tests.bench.convnet_peer"]


def trainyard(scratch: Path, ranks: int) -> float:
    settings = [
        f"vars.data={DATA}",
        f"run.steps={STEPS}",
        f"run.log_every={WARM_UP}",
        f"run.device={DEVICE}",
    ]
    windows = records_of(scratch, settings + ["run.threads=1"] * (ranks > 1), ranks)[1:]
    seconds = sum(WARM_UP * (w["time/data"] + w["time/step"]) + w["time/log"] for w in windows)
    return BATCH * (STEPS - WARM_UP) / seconds


def peer(*arguments: str) -> float:
    return float(output_of([*PEER, *arguments]))


def ddp(scratch: Path) -> float:
    (scratch / "store").unlink(missing_ok=True)
    arguments = ["tuned", "--store", str(scratch / "store"), "--rank"]
    with subprocess.Popen([*PEER, *arguments, "1"], cwd=ROOT, stdout=subprocess.DEVNULL):
        return peer(*arguments, "0")


def need_data() -> None:
    if not (DATA / "train-images-idx3-ubyte.gz").exists():
        raise SystemExit(
            f"{DATA} lacks Fashion-MNIST: install dataset-fashion-mnist, or set FASHION_MNIST"
        )


def one_process(scratch: Path, rounds: int) -> None:
    need_data()
    raw = scratch / "FashionMNIST" / "raw"  # As torchvision keeps it.
    raw.mkdir(parents=True)
    for file in DATA.glob("*.gz"):
        (raw / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    loader = partial(peer, "loader", "--root", str(scratch), "--workers")
    contenders = {
        "Trainyard": partial(trainyard, scratch, 1),
        "PyTorch, DataLoader with no workers": partial(loader, "0"),
        "PyTorch, DataLoader with 2 workers": partial(loader, "2"),
        "PyTorch, in memory, channels-last, fused": partial(peer, "tuned"),
    }
    if importlib.util.find_spec("torchvision") is None:
        print("The DataLoader scripts are left out: they need torchvision.")
        contenders = {name: run for name, run in contenders.items() if "DataLoader" not in name}
    show(
        f"The Fashion-MNIST net, batch {BATCH}, on {DEVICE}",
        "images/s",
        in_turns(dict(contenders), rounds),
    )


def two_ranks(scratch: Path, rounds: int) -> None:
    need_data()
    contenders = {
        "Trainyard over MPI": partial(trainyard, scratch, 2),
        "PyTorch DDP over Gloo, tuned": partial(ddp, scratch),
    }
    title = f"The Fashion-MNIST net, batch {BATCH}, on 2 ranks of one thread"
    show(title, "images/s", in_turns(dict(contenders), rounds))
