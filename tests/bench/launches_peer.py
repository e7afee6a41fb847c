"""Two updates of the GPU kit's peer on the simulated GPU: launches_peer CASE"""

import sys
from unittest import mock

import torch

from tests.gpu.kit import peers
from tests.gpu.kit.cases import REAL_SIZES


def main(name: str) -> None:
    case = REAL_SIZES[name]
    twin, batches = peers.twin_of(case), peers.batches_of(case)
    # This build of PyTorch has no CUDA, and its Python half would refuse the device.
    with (
        mock.patch.multiple(torch.cuda, _lazy_init=lambda: None, is_available=lambda: False),
        torch.autograd.set_multithreading_enabled(False),
    ):
        update = peers.updater(twin.to("cuda"))
        for batch in batches[:2]:
            on_device = {key: tensor.to("cuda") for key, tensor in batch.items()}
            begin_update()
            torch.set_autocast_dtype("cuda", torch.bfloat16)
            torch.set_autocast_enabled("cuda", True)
            loss = twin(on_device)
            torch.set_autocast_enabled("cuda", False)
            torch.clear_autocast_cache()
            update(loss)
        begin_update()


def begin_update() -> None:
    """The simulator goes by the name of this scope in Trainyard's loop."""
    with torch.profiler.record_function("waiting for data"):
        pass


main(*sys.argv[1:])
