"""A network and a loss that are written in TOML, beside the same as plugins."""

from functools import partial
from pathlib import Path

from tests.bench.measure import ROOT, in_turns, records_of, seconds_in, show
from tests.pictures import toml

DATA = ROOT / "pipelines/examples/common.toml"


def in_toml(hidden: list[int]) -> tuple[object, object]:
    layers: list[object] = ["flatten"]
    for width in hidden:
        layers += [{"use": "linear", "out_features": width}, "relu"]
    layers += [{"use": "linear", "out_features": 10}]
    return {"use": "sequential", "in": {"input": "batch.image"}, "layers": layers}, {
        "use": "expression",
        "in": {"logits": "net.output", "target": "batch.label"},
        "value": "cross_entropy(logits, target, reduction='none')",
    }


def as_plugins(hidden: list[int]) -> tuple[object, object]:
    net = {"use": "mlp", "in": {"image": "batch.image"}, "hidden": hidden, "dropout": 0}
    return net | {"classes": 10}, {
        "use": "cross_entropy",
        "in": {"logits": "net.logits", "target": "batch.label"},
    }


def against_plugins(scratch: Path, rounds: int) -> None:
    def measure(steps: int, batch: int, net: object, loss: object) -> float:
        settings = [
            f"run={{steps={steps},batch_size={batch},log_every={steps // 10}}}",
            f"model.net={toml(net)}",
            f"loss.ce={toml(loss)}",
            "optimizer.main={use='adamw',lr=1e-3}",
            "checkpointer.main.enabled=false",
        ]
        records = records_of(scratch, settings, pipeline=DATA)
        return batch * (records[-1]["step"] - records[0]["step"]) / seconds_in(records)

    # The smaller the network, the more the cost of each layer's and formula's call shows.
    for hidden, batch, steps in (([64], 32, 5000), ([256], 128, 2000), ([1024, 1024], 128, 300)):
        contenders = {
            "sequential and expression": partial(measure, steps, batch, *in_toml(hidden)),
            "mlp and cross_entropy": partial(measure, steps, batch, *as_plugins(hidden)),
        }
        results = in_turns(contenders, 3 * rounds)
        show(f"Hidden layers of {hidden}, in batches of {batch}", "images/s", results)
