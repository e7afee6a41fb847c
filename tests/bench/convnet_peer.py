"""The PyTorch scripts that convnet.py measures. Prints images per second."""

import argparse
import itertools
import os
import time
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import distributed, nn
from torch.nn import functional
from torch.utils.data import DataLoader

from tests.bench.convnet import BATCH, DATA, STEPS, WARM_UP
from tests.bench.measure import DEVICE, need_vectorised_compiler
from tests.parity.twin import MEAN, STD, Convnet, normalized, read_set

Batch = tuple[torch.Tensor, torch.Tensor]


def ordinary_batches(root: str, workers: int) -> Iterable[Batch]:
    from torchvision import datasets, transforms

    steps = [
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
    dataset = datasets.FashionMNIST(root, transform=transforms.Compose(steps))
    return DataLoader(dataset, BATCH, shuffle=True, num_workers=workers, pin_memory=DEVICE != "cpu")


def batches_in_memory(rank: int, ranks: int) -> Iterator[Batch]:
    images, labels = read_set(DATA, "train")
    images, labels = normalized(images).to(DEVICE), labels.to(DEVICE)
    while True:
        for indices in torch.randperm(len(labels), device=DEVICE).split(BATCH):
            mine = indices[rank::ranks]
            x = images[mine]
            x = torch.where(torch.rand(len(x), 1, 1, 1, device=DEVICE) < 0.5, x.flip(3), x)
            yield x.to(memory_format=torch.channels_last), labels[mine]


def with_lightning(loader: Iterable[Batch]) -> float:
    import lightning

    times = []

    class Module(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.net = Convnet()

        def training_step(self, batch: Batch) -> torch.Tensor:
            times.append(time.perf_counter())
            return functional.cross_entropy(self.net(batch[0]), batch[1])

        def configure_optimizers(self) -> Any:
            optimizer = torch.optim.AdamW(self.parameters(), 3e-3, fused=True)
            schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    trainer = lightning.Trainer(accelerator=DEVICE, devices=1, max_steps=STEPS, barebones=True)
    trainer.fit(Module(), loader)
    return BATCH * (STEPS - WARM_UP) / (times[-1] - times[WARM_UP - 1])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("style", choices=["loader", "tuned", "lightning"])
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--one-step", action="store_true")
    parser.add_argument("--root")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--store", help="a file for two ranks to meet at")
    parser.add_argument("--rank", type=int, default=0)
    options = parser.parse_args()

    torch.manual_seed(0)
    if options.style == "lightning":
        return print(with_lightning(ordinary_batches(options.root, options.workers)))
    tuned = options.style == "tuned"
    net: nn.Module = Convnet().to(DEVICE)
    if tuned:
        net = net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if options.store:
        torch.set_num_threads(1)
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        distributed.init_process_group(
            "gloo", f"file://{options.store}", rank=options.rank, world_size=2
        )
        net = nn.parallel.DistributedDataParallel(
            net, gradient_as_bucket_view=True, forward_sync_buffers=False
        )
    if options.compile:
        need_vectorised_compiler()
        net.compile()
    optimizer = torch.optim.AdamW(net.parameters(), 3e-3, fused=tuned or None)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    if tuned:
        batches: Iterable[Batch] = batches_in_memory(options.rank, 2 if options.store else 1)
    else:
        loader = ordinary_batches(options.root, options.workers)
        batches = itertools.chain.from_iterable(itertools.repeat(loader))

    start = 0.0
    for step, (x, y) in enumerate(itertools.islice(batches, STEPS), 1):
        loss = functional.cross_entropy(net(x.to(DEVICE)), y.to(DEVICE))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        if options.one_step:
            os._exit(0)  # The interpreter's slow exit is no part of a start.
        if step % WARM_UP == 0 and not loss.isfinite():
            raise SystemExit("the loss is not finite")
        if step == WARM_UP:
            start = time.perf_counter()
    print(BATCH * (STEPS - WARM_UP) / (time.perf_counter() - start))
    if options.store:
        distributed.destroy_process_group()


main()
