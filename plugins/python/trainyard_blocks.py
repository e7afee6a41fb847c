"""A module's repeated parts as blocks, which the host can shard and run a second time."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from trainyard_calls import Misuse, one_at_a_time


class BlockCall:
    """One call of a block. The host sees only its tensors, and may run it a second time."""

    def __init__(self, name: str, forward: Callable[..., Any], arguments: Any) -> None:
        self.name, self.forward = name, forward
        self.inputs = Nest(arguments)
        self.outputs: Nest | None = None
        # A block may draw from these too, as layer dropping does. The host restores PyTorch's.
        self.draws = random.getstate(), np.random.get_state()

    def run(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        if not self.outputs:
            return self.forward_with(tensors)
        if state := self.inputs.first_object():
            raise Misuse(
                f"the block {self.name} cannot be recomputed, because it was given a {state}, "
                "which its first run may have changed; for a model of transformers, set "
                "use_cache = false"
            )
        with one_at_a_time:
            random.setstate(self.draws[0])
            np.random.set_state(self.draws[1])
            return self.forward_with(tensors)

    def forward_with(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        arguments, keywords = self.inputs.filled(tensors)
        self.outputs = Nest(self.forward(*arguments, **keywords))
        return self.outputs.take()


class Nest:
    """Tuples, lists and dictionaries, with the tensors taken out of them."""

    def __init__(self, value: Any) -> None:
        self.leaves, self.shape = pytree.tree_flatten(value)
        self.places = [i for i, leaf in enumerate(self.leaves) if torch.is_tensor(leaf)]

    def take(self) -> list[torch.Tensor]:
        tensors = [self.leaves[i] for i in self.places]
        self.leaves = [None if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        return tensors

    def filled(self, tensors: list[torch.Tensor]) -> Any:
        by_place = dict(zip(self.places, tensors, strict=True))
        leaves = [by_place.get(i, leaf) for i, leaf in enumerate(self.leaves)]
        return pytree.tree_unflatten(leaves, self.shape)

    def first_object(self) -> str | None:
        constants = (int, float, str, torch.dtype, torch.device, type(None))
        return next((type(x).__name__ for x in self.leaves if not isinstance(x, constants)), None)


def blocks_in(module: torch.nn.Module, classes: list[str]) -> dict[str, torch.nn.Module]:
    """The outermost submodules of these classes."""
    found: dict[str, torch.nn.Module] = {}
    for name, part in module.named_modules():
        is_inner = any(name.startswith(f"{outer}.") for outer in found)
        if name and type(part).__name__ in classes and not is_inner:
            found[name] = part
    present = {type(part).__name__ for part in module.modules() if part is not module}
    if missing := [name for name in classes if name not in present]:
        raise Misuse(
            f"`blocks` names {missing[0]}, but the model has no such submodule; it has "
            + ", ".join(sorted(present))
        )
    return found
