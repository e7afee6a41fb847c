"""One plain gradient step, which shows the gradients that Trainyard computed."""

import torch
from safetensors.torch import save_file

from tests.pictures import read_dump, toml

ONE_STEP = {
    "run": {"steps": 1, "precision": "fp32", "clip_grad_norm": 1e30, "validate": [], "threads": 1},
    "optimizer.main": {"use": "sgd", "lr": 1, "schedule": {"use": "constant"}},
}


def overlay(yard, tables, name="overlay.toml"):
    return yard.write(name, "\n".join(f"{key} = {toml(table)}" for key, table in tables.items()))


def shaken(module, by=0.15):
    """So that no weight is zero or one."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(by * torch.randn_like(parameter))
    return module


def save_tensors(yard, name, tensors):
    save_file(
        {key: x.detach().contiguous().clone() for key, x in tensors.items()}, yard.folder / name
    )


def dumped(yard):
    """The first micro-batch's."""
    return {port: torch.from_numpy(x) for port, x in reversed(read_dump(yard.folder / "dump"))}


def assert_close(ours, theirs, tolerance=1e-4):
    theirs = theirs.detach()
    assert ours.shape == theirs.shape
    assert (torch.as_tensor(ours) - theirs).abs().max() <= tolerance * max(1, theirs.abs().max())


def assert_gradients(run, before, gradients, floor=2e-6):
    """Both map the checkpoint's names to tensors; a gradient of None must have changed nothing."""
    after = run.tensors()
    assert after.keys() <= before.keys() and gradients.keys() <= after.keys()
    sizes = torch.stack([x.abs().max() for x in gradients.values() if x is not None])
    assert sizes.median() > 100 * floor
    for name, tensor in after.items():
        ours = before[name].detach() - torch.from_numpy(tensor)
        if (theirs := gradients.get(name)) is None:
            assert not ours.any(), name
        else:
            assert (ours - theirs).abs().max() <= floor + 5e-4 * theirs.abs().max(), name
