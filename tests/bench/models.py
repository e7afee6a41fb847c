"""A training step of each workload. Trainyard reads and transforms its data as it goes; the twins
find the same batches ready in memory."""

import contextlib
import json
import os
import statistics
import sys
from pathlib import Path

from tests.bench import tuning
from tests.bench.measure import (
    DEVICE,
    PROBES,
    ROOT,
    output_of,
    peak_bytes,
    records_in,
    run_command,
)
from tests.bench.turns import Runner, race, speedup, warmed_up
from tests.bench.workloads import RATE, WORKLOADS, Workload

PEER = [sys.executable, "-m", "tests.bench.models_peer"]
PRECISION = os.environ.get("TRAINYARD_PRECISION", "fp32")
TOLERANCE = 1e-4
HEADER = """
| Steps/s | Trainyard | Eager | Compiled | Ratio | Share of the product rate | MB | Above idle |
|---|---:|---:|---:|---:|---:|---:|---:|"""


def command(workload: Workload, scratch: Path, folder: str, *settings: str) -> list[str]:
    common = [f"run.device={DEVICE}", f"optimizer.main={{use='adamw',lr={RATE}}}"]
    common += ["checkpointer.main.use=safetensors"]
    common += [f"vars.data={scratch}/data"] if workload.write_data else []
    pipeline = ROOT / "pipelines" / workload.pipeline
    words = run_command(scratch / folder, [*workload.settings, *common, *settings], 1, pipeline)
    for key in (*workload.unset, "optimizer.main", "checkpointer.main"):
        words += ["--unset", key]
    return words


def check_twin(name: str, scratch: Path) -> tuple[int, int]:
    """From a checkpoint, the twin must repeat Trainyard's next two losses, of which the second
    depends on its own update. Returns a step's operations, and the bytes of the idle twin."""
    workload = WORKLOADS[name]
    start = 1 if workload.lap == 1 else 10
    fields = [*(f"batch.{field}" for field in workload.fields.split()), *workload.drawn.split()]
    wires = ",".join(f"{field.split('.')[1]}='{field}'" for field in fields)
    settings = [f"plugins.paths='{PROBES}'", f"model.dump={{use='dump',in={{{wires}}}}}"]
    settings += [f"run={{steps={start + 2},log_every=1,device='cpu',precision='fp32'}}"]
    settings += [f"checkpointer.main={{every={start},keep=3}}"]
    output_of(command(workload, scratch, "check", *settings, *workload.still), cwd=scratch)
    (scratch / "start").symlink_to(scratch / f"check/checkpoints/step-{start:08}")
    ours = [record["train/loss"] for record in records_in(scratch / "check")[-2:]]
    answer = output_of([*PEER, "check", name, str(scratch)], env=tuning.for_peers())
    theirs, operations, idle = json.loads(answer)
    if any(abs(a - b) > TOLERANCE * abs(a) for a, b in zip(ours, theirs, strict=True)):
        raise SystemExit(f"the losses of {name} are {ours}, but those of its twin {theirs}")
    return operations, idle


def own_idle_bytes(scratch: Path) -> int:
    settings = ["model.net={use='mlp',hidden=[1]}", "run.steps=1", "run.batch_size=1"]
    return peak_bytes(run_command(scratch / "idle", [*settings, "checkpointer.main.enabled=false"]))


def training(name: str, scratch: Path, rounds: int) -> None:
    workload = WORKLOADS[name]
    if workload.write_data:
        workload.write_data(scratch / "data")
    operations, their_idle = check_twin(name, scratch)
    idle = own_idle_bytes(scratch)
    os.sync()  # Or the checkpoints would be written out during the turns.
    run = f"run={{steps=1000000,log_every={workload.lap},precision='{PRECISION}'}}"
    own = command(workload, scratch, "timed", run, "checkpointer.main.enabled=false")
    with contextlib.ExitStack() as stack:

        def start(*words: str) -> Runner:
            return stack.enter_context(warmed_up(list(words), env=tuning.for_peers()))

        ours = stack.enter_context(warmed_up(own, r"^step +\d"))
        styles = ["eager", *["compiled"] * (not os.environ.get("TORCH_COMPILE_DISABLE"))]
        flags = ["--bf16"] * (PRECISION == "bf16")
        peers = [start(*PEER, style, name, str(scratch), *flags) for style in styles]
        libraries = ["MKL", "oneDNN"] if DEVICE == "cpu" else ["cuBLAS"]
        products = [start(sys.executable, "-m", tuning.__name__, each) for each in libraries]
        best = race(ours, peers, products, rounds)
        peak, their_peak = ours.peak_bytes(), min(peer.peak_bytes() for peer in peers)

    rates = [tuning.LAP_OPERATIONS / statistics.geometric_mean(x.seconds) for x in products]
    if rates[0] < 0.8 * max(rates):
        raise SystemExit("MKL is much slower here than oneDNN, so the twins would be no fair peers")
    paces = [workload.lap / statistics.geometric_mean(x.seconds) for x in (ours, *peers)]
    ratio, spread = speedup(ours, best)
    cells = [workload.title, *(f"{pace:.3g}" for pace in paces), *[""] * (2 - len(peers))]
    cells += [f"{ratio:.2f} ± {ratio * spread / 2:.2f}"]
    cells += [f"{operations * paces[0] / max(rates):.0%} of {max(rates) / 1e9:.0f}"]
    cells += [f"{peak / 1e6:,.0f} / {their_peak / 1e6:,.0f}"]
    cells += [f"{(peak - idle) / 1e6:,.0f} / {(their_peak - their_idle) / 1e6:,.0f}"]
    print(f"| {' | '.join(cells)} |", flush=True)
