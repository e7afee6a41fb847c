"""`check --plan` beside what the simulated GPUs count."""

import json
import os
import subprocess
from pathlib import Path

from tests.bench.measure import BINARY, PROBES, ROOT

COMMON = ["run={steps=3,log_every=100,threads=1,validate=[],precision='bf16',device='cuda'}"]
COMMON += ["checkpointer.main.enabled=false", "run.cuda_graphs=false"]
LANGUAGE = ["llama/small.toml", "callback.samples.enabled=false", "vars.length=256"]
LANGUAGE += ["model.lm={width=256,depth=8,heads=8,kv_heads=4,vocab_size=4096,tied=false}"]
LANGUAGE += ["run={batch_size=4,micro_batch_size=1}"]
VIT = ["vit_moe/small.toml", "model.net={width=192,depth=8,mlp_width=768,patch_size=2}"]
VIT += ["run={batch_size=4,micro_batch_size=2}"]
DENSE = ["model.net.routed_experts=0", "loss.balance.enabled=false", "metric.load.enabled=false"]
DIT = ["dit/small.toml", "callback.samples.enabled=false", "run={batch_size=4,micro_batch_size=2}"]
DIT += ["model.net={width=192,depth=8,heads=4,patch_size=2}"]

# The pipeline with its settings, the mesh, and run.shard.
JOBS = {
    "Llama": (LANGUAGE, (1, 1, 1), "none"),
    "Llama, fp32": ([*LANGUAGE, "run.precision=fp32"], (2, 1, 1), "none"),
    "Llama, optimizer sharded": (LANGUAGE, (1, 2, 1), "optimizer"),
    "Llama, gradients sharded": (LANGUAGE, (1, 2, 2), "gradients"),
    "Llama, all sharded": (LANGUAGE, (2, 2, 2), "parameters"),
    "Llama, recomputed": ([*LANGUAGE, "model.lm.recompute=true"], (1, 4, 1), "parameters"),
    "Llama, LoRA": (
        [*LANGUAGE, "model.lm.lora.rank=8", "optimizer.main.groups=[]"],
        (1, 1, 2),
        "none",
    ),
    "ViT": ([*VIT, *DENSE], (2, 1, 2), "none"),
    "ViT with experts": ([*VIT, "model.net.expert_width=384"], (1, 2, 1), "parameters"),
    "DiT": (DIT, (1, 2, 2), "parameters"),
    "DiT, recomputed": ([*DIT, "model.net.recompute=true"], (2, 1, 1), "none"),
}


def planned_and_counted(name: str, scratch: Path) -> tuple[list[int], list[int]]:
    """Each as the peak of memory, and the bytes sent in a step."""
    (pipeline, *settings), (data, shard, tensor), mode = JOBS[name]
    mesh = f"run={{shard='{mode}',mesh={{data={data},shard={shard},tensor={tensor}}}}}"
    words = [str(ROOT / "pipelines" / pipeline), "--ranks", str(data * shard * tensor)]
    for setting in [*COMMON, *settings, mesh]:
        words += ["--set", setting]
    simulated = {"LD_LIBRARY_PATH": str(PROBES / "sim"), "LD_PRELOAD": "libcuda.so.1 libnccl.so.2"}
    simulated["TRAINYARD_SIM_COUNTS"] = str(scratch / "counts.json")

    def output(command: str, *more: str, **variables: str) -> str:
        done = subprocess.run(
            [BINARY, command, *words, *more],
            cwd=scratch,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        return done.stdout

    plan = json.loads(output("check", "--plan", "--json"))
    peak = json.loads(output("run", "--restart", **simulated))["time/device_peak_bytes"]
    sent = json.loads((scratch / "counts.json").read_text())["kernels"].get("bytes sent", 0)
    return [plan["memory"]["total"], plan["sent"]["total"]], [peak, sent]


def accuracy(scratch: Path, rounds: int) -> None:
    print("\ncheck --plan over the simulator's count, in bf16 unless it says otherwise")
    print(f"{'data x shard x tensor':>50}  peak, MB  plan / it  sent, MB  plan / it")
    for name, (_, mesh, _) in JOBS.items():
        planned, counted = planned_and_counted(name, scratch)
        cells = [
            f"{real / 1e6:10.1f}{(own + 1) / (real + 1):11.2f}"
            for own, real in zip(planned, counted, strict=True)
        ]
        print(f"  {name:30}{' x '.join(map(str, mesh)):>18}{''.join(cells)}", flush=True)
