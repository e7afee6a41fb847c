"""Trains a twin for models.py. It warms up and prints a line of facts; then, for each line that it
reads, it prints the milliseconds of a step and its peak memory."""

import argparse
import itertools
import json
import sys
import time
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from tests.bench.measure import DEVICE, need_vectorised_compiler, own_peak_bytes
from tests.bench.twins import TWINS, Batch
from tests.bench.workloads import WORKLOADS
from tests.pictures import read_dump


def read_batches(dump: Path) -> list[Batch]:
    batches: list[Batch] = []
    for port, array in read_dump(dump):
        if not batches or port in batches[-1]:
            batches.append({})
        batches[-1][port] = torch.tensor(array, device=DEVICE)
    return batches


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("workload")
    parser.add_argument("dump", type=Path)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--count", action="store_true", help="only parameters and operations")
    options = parser.parse_args()
    torch.manual_seed(0)
    batches = read_batches(options.dump)
    twin = TWINS[options.workload]().to(DEVICE)
    parameters = [parameter for parameter in twin.parameters() if parameter.requires_grad]
    if options.count:
        plain = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
        with plain, FlopCounterMode(display=False) as counter:
            twin(batches[0]).backward()
        print(json.dumps([sum(x.numel() for x in parameters), counter.get_total_flops()]))
        return

    optimizer = torch.optim.AdamW(parameters, 1e-4, fused=True)
    averages = [parameter.detach().clone() for parameter in parameters if twin.averages]
    loss_of = twin
    if options.compile:
        need_vectorised_compiler()
        # In channels-last, inductor 2.13 fails on the gradient of PhilEO's padding.
        loss_of = torch.compile(twin, options={"layout_optimization": options.workload != "phileo"})
    stream = itertools.cycle(batches)

    def milliseconds(steps: int) -> float:
        start = time.perf_counter()
        for batch in itertools.islice(stream, steps):
            loss = loss_of(batch)
            loss.backward()
            if twin.clips:
                torch.nn.utils.clip_grad_norm_(parameters, 1, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            if averages:
                torch._foreach_lerp_(averages, [x.detach() for x in parameters], 0.01)
        if not loss.isfinite():  # Which also waits for a GPU.
            raise SystemExit("the loss is not finite")
        return 1000 * (time.perf_counter() - start) / steps

    print(milliseconds(len(batches)), flush=True)
    for _ in sys.stdin:
        print(milliseconds(WORKLOADS[options.workload].steps), own_peak_bytes(), flush=True)


main()
