"""Trains one case with PyTorch, eager and compiled: peers CASE REPORT.json

The loop is the usual one: autocast, fused AdamW and clipping, with its batches already on the
device. Each block and the loss are compiled on their own, which compiles one block and not all."""

import importlib.util
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tests.bench.measure import DEVICE
from tests.bench.twins import Batch, Dit, Twin
from tests.gpu.kit.cases import CASES, IS_REHEARSAL, STEPS, WARM_UP, Case
from tests.gpu.kit.report import Report


class NextToken(nn.Module):
    def forward(self, hidden: Tensor, head: Tensor, labels: Tensor) -> Tensor:
        logits = functional.linear(hidden[:, :-1], head).float()
        return functional.cross_entropy(logits.flatten(0, 1), labels[:, 1:].flatten())


class Llama(Twin):
    def __init__(self, case: Case) -> None:
        import transformers

        super().__init__()
        names = {"width": "hidden_size", "depth": "num_hidden_layers"}
        names |= {"heads": "num_attention_heads", "kv_heads": "num_key_value_heads"}
        names |= {"mlp_width": "intermediate_size"}
        sizes = {names.get(name, name): size for name, size in case.sizes.items()}
        self.body: Any = transformers.LlamaModel(transformers.LlamaConfig(**sizes, use_cache=False))
        self.loss = NextToken()
        self.blocks = [*self.body.layers, self.loss]

    def forward(self, batch: Batch) -> Any:
        hidden = self.body(batch["ids"], attention_mask=batch.get("mask")).last_hidden_state
        return self.loss(hidden, self.body.embed_tokens.weight, batch["labels"])


class Vit(Twin):
    def __init__(self, case: Case) -> None:
        from timm.models.vision_transformer import VisionTransformer

        super().__init__()
        names = {"width": "embed_dim", "heads": "num_heads"}
        self.net = VisionTransformer(**{names.get(key, key): n for key, n in case.sizes.items()})
        self.blocks = list(self.net.blocks)

    def forward(self, batch: Batch) -> Tensor:
        return functional.cross_entropy(self.net(batch["image"]), batch["label"])


def batches_of(case: Case) -> list[Batch]:
    if case.family in ("vit", "dit"):
        shape = (3, 224, 224) if case.family == "vit" else (4, 32, 32)
        image, label = torch.randn(case.batch, *shape), torch.randint(1000, (case.batch,))
        return [{"image": image, "label": label}] * (WARM_UP + STEPS)
    batches = []
    for lengths in torch.tensor(case.row_lengths()).split(case.batch):
        mask = torch.arange(case.length) < lengths[:, None]  # One shape, so that it compiles once.
        ids = torch.randint(256, mask.shape)
        batch = {"ids": ids, "labels": ids.where(mask, -100)}
        batches.append(batch | {"mask": mask} if case.family == "padded" else batch)
    return batches


def updater(twin: Twin) -> Callable[[Tensor], None]:
    parameters: list[Tensor] = list(twin.parameters())
    optimizer = torch.optim.AdamW(parameters, 1e-4, fused=True)
    averages = [parameter.detach().clone() for parameter in parameters if twin.averages]

    def update(loss: Tensor) -> None:
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        if averages:
            torch._foreach_lerp_(averages, [x.detach() for x in parameters], 0.001)

    return update


def trainer(twin: Twin, case: Case, batches: list[Batch]) -> Callable[[], dict[str, float]]:
    update = updater(twin)

    def train(some: list[Batch]) -> float:
        for batch in some:
            with torch.autocast(DEVICE, torch.bfloat16, enabled=not IS_REHEARSAL):
                loss = twin(batch)
            update(loss)
        return float(loss.detach())  # Which waits for the device.

    def measure() -> dict[str, float]:
        train(batches[:WARM_UP])
        if not IS_REHEARSAL:
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        loss = train(batches[WARM_UP:])
        seconds = time.perf_counter() - start
        speed = {"seconds_per_step": seconds / STEPS}
        speed["samples_per_second"] = STEPS * case.batch / seconds
        if "ids" in batches[0]:
            speed["tokens_per_second"] = sum(case.row_lengths()[WARM_UP * case.batch :]) / seconds
        return speed | {
            "peak_bytes": 0 if IS_REHEARSAL else torch.cuda.max_memory_allocated(),
            "parameters": sum(parameter.numel() for parameter in twin.parameters()),
            "loss": loss,
        }

    return measure


def twin_of(case: Case) -> Any:
    if case.family == "dit":
        return Dit((4, 32), classes=1000, **case.sizes)
    return Vit(case) if case.family == "vit" else Llama(case)


def beside_trainyard(name: str, speed: dict[str, float], report: Report) -> dict[str, float]:
    """The ratios, if the stage `bench` has left its results in the same folder."""
    bench = Report(report.path.with_name("bench.json"))
    ours = bench.read()["cases"].get(name) if bench.path.exists() else None
    if not ours:
        return {}
    if ours["parameters"] != speed["parameters"]:
        raise SystemExit(
            f"Trainyard has {ours['parameters']} parameters, not {speed['parameters']}"
        )
    ratios = {"trainyard_speed_ratio": speed["seconds_per_step"] / ours["seconds_per_step"]}
    if speed["peak_bytes"]:
        ratios["trainyard_memory_ratio"] = ours["peak_bytes"] / speed["peak_bytes"]
    return ratios


def main(name: str, path: str) -> None:
    case, report = CASES[name], Report(Path(path))
    library = "timm" if case.family in ("vit", "dit") else "transformers"
    if importlib.util.find_spec(library) is None:
        return report.add(name, "skipped", message=f"this Python has no {library}")
    with torch.device(DEVICE):
        twin, batches = twin_of(case), batches_of(case)
    measure = trainer(twin, case, batches)
    for mode in ("eager", "compiled"):
        for block in twin.blocks if mode == "compiled" else []:
            block.compile(backend="aot_eager" if IS_REHEARSAL else "inductor")
        speed = measure()
        report.add(f"{name}, {mode}", "passed", **speed, **beside_trainyard(name, speed, report))


if __name__ == "__main__":
    main(*sys.argv[1:])
