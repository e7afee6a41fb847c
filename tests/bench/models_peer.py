"""Trains a twin for models.py, from one of Trainyard's checkpoints and on its batches."""

import argparse
import itertools
import json
import math
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from tests.bench import twin_weights
from tests.bench.measure import DEVICE, need_vectorised_compiler, own_peak_bytes
from tests.bench.twins import TWINS, Batch
from tests.bench.workloads import RATE, WORKLOADS
from tests.pictures import read_dump


def read_batches(dump: Path) -> list[Batch]:
    batches: list[Batch] = []
    for port, array in read_dump(dump):
        if not batches or port in batches[-1]:
            batches.append({})
        batches[-1][port] = torch.tensor(array, device=DEVICE)
    return batches


def attention_operations(queries: Any, keys: Any, _: Any, *rest: Any, **named: Any) -> int:
    """Of both passes. Neither the hidden half of causal attention counts, nor any recomputing."""
    is_causal = named.get("is_causal", len(rest) > 1 and rest[1])
    return int((6 if is_causal else 12) * math.prod(queries) * keys[2])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("style", choices=["check", "eager", "compiled"])
    parser.add_argument("workload")
    parser.add_argument("folder", type=Path, help="with the dump, and the checkpoint `start`")
    parser.add_argument("--bf16", action="store_true")
    options = parser.parse_args()
    with torch.device("meta"):
        TWINS[options.workload]()  # For its imports.
    idle = own_peak_bytes()
    batches = read_batches(options.folder / "dump")
    twin = TWINS[options.workload]().to(DEVICE)
    twin.is_still = options.style == "check"
    twin.train()
    parameters = [parameter for parameter in twin.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, RATE, fused=True)
    twin_weights.load(twin, optimizer, options.folder / "start", options.workload)
    twin.after_loading()
    averages = [parameter.detach().clone() for parameter in parameters if twin.averages]

    def step(batch: Batch) -> Any:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=options.bf16):
            loss = twin(batch)
        loss.backward()
        if twin.clips:
            torch.nn.utils.clip_grad_norm_(parameters, 1, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        if averages:
            torch._foreach_lerp_(averages, [x.detach() for x in parameters], 0.01)
        return loss.detach()

    if options.style == "check":
        fused = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: attention_operations}
        with FlopCounterMode(display=False, custom_mapping=fused) as counter:
            losses = [step(batches[-2]).item()]
        losses.append(step(batches[-1]).item())
        return print(json.dumps([losses, counter.get_total_flops(), idle]))

    if options.style == "compiled":
        need_vectorised_compiler()
        twin.compile_parts()
    lap = WORKLOADS[options.workload].lap
    for batch in batches if lap > 1 else []:  # It may compile again for another shape.
        step(batch)
    for number, batch in enumerate(itertools.cycle(batches), 1):
        loss = step(batch)
        if number % lap == 0:
            print("lap" if loss.isfinite() else exit("the loss is not finite"), flush=True)


main()
