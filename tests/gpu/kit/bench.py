"""Trains one case with Trainyard, and adds its speed to a report: bench CASE REPORT.json"""

import json
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from tests.bench.measure import BINARY, DEVICE, ROOT, records_in
from tests.gpu.kit.cases import CASES, IS_REHEARSAL, STEPS, WARM_UP, Case
from tests.gpu.kit.report import Report

BOOK = ROOT / "pipelines/data/opticks/opticks.txt"
Tables = dict[str, dict[str, Any]]


def save_npy(path: Path, values: torch.Tensor, code: str) -> str:
    """The wheel does not bring NumPy along."""
    header = str({"descr": code, "fortran_order": False, "shape": tuple(values.shape)}).ljust(117)
    elements = values.flatten().view(torch.uint8).tolist()
    path.write_bytes(b"\x93NUMPY\1\0\x76\0" + header.encode() + b"\n" + bytes(elements))
    return str(path)


def language(case: Case, folder: Path) -> Tables:
    ports = {"ids": "batch.ids"}
    data: dict[str, Any] = {"use": "text", "files": str(BOOK), "length": case.length}
    data["tokenizer"] = "builtin:bytes"
    if case.family == "padded":
        rows = [json.dumps({"text": "x" * (length - 1)}) for length in case.row_lengths()]
        (folder / "rows.jsonl").write_text("\n".join(rows))
        data = {"use": "json", "files": str(folder / "rows.jsonl"), "collator": "pad"}
        data["transforms"] = [{"use": "tokenize", "tokenizer": "builtin:bytes"}]
        data["shuffle"] = False
        ports["mask"] = "batch.mask"
    wires = {"hidden": "net.hidden", "head": "net.head", "labels": "batch.labels"}
    return {
        "dataset.train": data | {"epoch_size": case.batch * (WARM_UP + STEPS)},
        "model.net": {"use": "llama", "tied": True, "in": ports, **case.sizes},
        "loss.main": {"use": "next_token", "in": wires},
    }


def images(case: Case, folder: Path, values: torch.Tensor, code: str) -> dict[str, Any]:
    return {
        "use": "npy",
        "images": save_npy(folder / "x.npy", values, code),
        "labels": save_npy(folder / "y.npy", torch.randint(1000, values.shape[:1]), "<i8"),
        "epoch_size": case.batch * (WARM_UP + STEPS),
    }


def vit(case: Case, folder: Path) -> Tables:
    data = images(case, folder, torch.randint(256, (32, 3, 224, 224), dtype=torch.uint8), "|u1")
    data["transforms"] = [{"use": "normalize", "mean": [0.5], "std": [0.25]}]
    net = {"use": "vit", "names": "timm", "classes": 1000, "in": {"image": "batch.image"}}
    wires = {"logits": "net.logits", "target": "batch.label"}
    return {
        "dataset.train": data,
        "model.net": net | case.sizes,
        "loss.main": {"use": "cross_entropy", "in": wires},
    }


def dit(case: Case, folder: Path) -> Tables:
    ports = {"image": "noise.noisy", "time": "noise.time", "label": "batch.label"}
    net = {"use": "dit", "shape": [4, 32, 32], "classes": 1000, "in": ports}
    wires = {"prediction": "net.prediction", "target": "noise.target"}
    return {
        "dataset.train": images(case, folder, torch.randn(256, 4, 32, 32), "<f4"),
        "model.noise": {"use": "rectified_flow", "in": {"image": "batch.image"}},
        "model.net": net | case.sizes,
        "loss.main": {"use": "mse", "in": wires},
        "callback.ema": {"use": "ema"},
    }


def toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def write_pipeline(case: Case, folder: Path) -> Path:
    families = {"packed": language, "padded": language, "vit": vit, "dit": dit}
    tables = families[case.family](case, folder)
    tables["optimizer.main"] = {"use": "adamw", "lr": 1e-4}
    tables["run"] = {"batch_size": case.batch, "steps": WARM_UP + STEPS, "log_every": WARM_UP}
    tables["run"] |= {"precision": "bf16", "clip_grad_norm": 1, "dir": str(folder / "run")}
    tables["checkpointer.main"] = {"use": "safetensors", "enabled": False}
    path = folder / "case.toml"
    path.write_text("".join(f"{key} = {toml(table)}\n" for key, table in tables.items()))
    return path


def speed_of(run: Path, log: str) -> dict[str, float]:
    timed = records_in(run)[1:]
    if not math.isfinite(timed[-1]["train/loss"]) or timed[-1]["skipped_updates"] > 0:
        raise SystemExit(f"the loss is not finite:\n{log}")
    seconds = [record["time/data"] + record["time/step"] for record in timed]
    speed = {"seconds_per_step": sum(seconds) / len(timed)}
    for key in ("samples_per_second", "tokens_per_second", "tflops", "mfu"):
        if f"time/{key}" in timed[0]:
            amounts = [x[f"time/{key}"] * time for x, time in zip(timed, seconds, strict=True)]
            speed[key] = sum(amounts) / sum(seconds)
    return speed | {
        "share_waiting_for_data": sum(record["time/data"] for record in timed) / sum(seconds),
        "peak_bytes": timed[-1].get("time/device_peak_bytes", 0),
        "parameters": int(re.findall(r"(\d+) trainable", log.replace(",", ""))[0]),
        "loss": timed[-1]["train/loss"],
    }


def train(case: Case, *settings: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(BINARY), "run", str(write_pipeline(case, Path(folder)))]
        for setting in [f"run.device={DEVICE}", *["run.precision=fp32"] * IS_REHEARSAL, *settings]:
            command += ["--set", setting]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            raise SystemExit(result.stderr)
        fallbacks = [line for line in result.stderr.splitlines() if ", because " in line]
        return speed_of(Path(folder) / "run", result.stderr) | {"fallbacks": fallbacks}


def main(name: str, report: str) -> None:
    Report(Path(report)).add(name, "passed", **train(CASES[name]))


if __name__ == "__main__":
    main(*sys.argv[1:])
