"""Small pipelines around given tensors."""

import torch

from tests.parity.steps import overlay, save_tensors
from tests.pictures import read_dump

SAVING = {"checkpointer.main": {"use": "safetensors"}, "callback.saboteur": {"use": "saboteur"}}


def rows(**columns):
    """A dataset that gives these tensors' rows in order."""
    listed = {name: column.tolist() for name, column in columns.items()}
    return {"use": "inline", "columns": listed, "shuffle": False}


def formula(wires, **options):
    return {"use": "expression", "in": wires, **options}


def pipeline(yard, tables, name="pipeline.toml", **run):
    """One plain gradient step with rate 1, unless the tables say otherwise."""
    settings = {"steps": 1, "log_every": 1, "threads": 1, "clip_grad_norm": 1e30} | run
    has_optimizer = any(key.startswith("optimizer") for key in tables)
    optimizer = {} if has_optimizer else {"optimizer.main": {"use": "sgd", "lr": 1}}
    return overlay(yard, {"run": settings} | SAVING | optimizer | tables, name)


def idle():
    """Something to train, for a pipeline whose other stages are the point."""
    return {"model.idle": {"use": "blind"}, "loss.idling": formula({"y": "idle.y"}, value="y * y")}


def starting_as(yard, name, module):
    """The option that gives a model this module's weights."""
    save_tensors(yard, f"{name}.safetensors", module.state_dict())
    return {"weights": f"{name}.safetensors"}


def weights_of(**modules):
    return {
        f"{node}.{name}": tensor.detach().numpy().copy()
        for node, module in modules.items()
        for name, tensor in module.state_dict().items()
    }


def dumps(yard):
    """For each port of the probe `dump`, the tensor of each call."""
    calls = {}
    for port, array in read_dump(yard.folder / "dump"):
        calls.setdefault(port, []).append(torch.from_numpy(array))
    return calls
