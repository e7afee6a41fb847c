"""How long training stands still for a save of 1 GB, whole or in shares."""

import itertools
import multiprocessing
import statistics
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.synchronize import Barrier
from pathlib import Path

import torch

from tests.bench.measure import in_turns, records_of, show

WIDTHS = [784, 8192, 8192, 1250, 10]  # 84M parameters; with AdamW's two moments, 1.0 GB.
STEPS_BETWEEN = 25  # Enough for one save to reach the disk before the next.


def trainyard(scratch: Path, ranks: int = 1) -> float:
    settings = [
        f'model.net={{use="mlp",hidden={WIDTHS[1:-1]}}}',
        f"run={{steps={3 * STEPS_BETWEEN + 1},batch_size=8,log_every=1,device='cpu'}}",
        f"checkpointer.main={{every={STEPS_BETWEEN},keep=1}}",
        "optimizer.main.lr=1e-5",
    ]
    if ranks > 1:
        settings.append(f"run={{shard='optimizer',mesh.shard={ranks}}}")
    stalls = [record["time/checkpoint"] for record in records_of(scratch, settings, ranks)]
    return 1000 * statistics.mean([stall for stall in stalls if stall > 0][1:])


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def stall(scratch: Path, rounds: int) -> None:
    state = [
        torch.rand(shape)
        for inputs, outputs in itertools.pairwise(WIDTHS)
        for shape in [(outputs, inputs), (outputs,)] * 3
    ]
    copies = [tensor.clone() for tensor in state]

    def copy() -> None:
        for source, target in zip(state, copies, strict=True):
            target.copy_(source)

    contenders: dict[str, Callable[[], float]] = {
        "Trainyard, after its first save": partial(trainyard, scratch),
        "A plain copy, into memory used before": lambda: min(milliseconds(copy) for _ in range(2)),
        "torch.save, without a sync": lambda: milliseconds(
            partial(torch.save, state, scratch / "state.pt")
        ),
    }
    gigabytes = sum(tensor.nbytes for tensor in state) / 1e9
    show(f"The stall of saving {gigabytes:.2f} GB", "ms", in_turns(contenders, rounds))


def copy_share(barrier: Barrier, results: "multiprocessing.Queue[float]") -> None:
    torch.set_num_threads(1)
    sizes = [size for a, b in itertools.pairwise(WIDTHS) for size in [a * b // 2, b // 2] * 3]
    share = [torch.rand(size) for size in sizes]
    copies = [tensor.clone() for tensor in share]
    times = []
    for _ in range(3):
        barrier.wait()
        times.append(milliseconds(lambda: torch._foreach_copy_(copies, share)))
    results.put(min(times))


def sharded_stall(scratch: Path, rounds: int) -> None:
    def copies() -> float:
        context = multiprocessing.get_context("fork")
        barrier, results = context.Barrier(2), context.Queue()
        for _ in range(2):
            context.Process(target=copy_share, args=[barrier, results]).start()
        return float(max(results.get(), results.get()))

    contenders: dict[str, Callable[[], float]] = {
        "Trainyard, after its first save": partial(trainyard, scratch, 2),
        "Two processes that each copy their half": copies,
    }
    show("The stall of saving 1 GB from two ranks", "ms", in_turns(contenders, rounds))
