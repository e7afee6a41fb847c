"""A network and a loss that are written in TOML, beside the same as plugins."""

from functools import partial
from pathlib import Path

from tests.bench.measure import in_turns, records_of, seconds_in, show
from tests.pictures import toml

LOSS = {
    "use": "expression",
    "in": {"logits": "net.output", "target": "batch.label"},
    "value": "cross_entropy(logits, target, reduction='none')",
}


def against_plugins(scratch: Path, rounds: int) -> None:
    def measure(steps: int, batch: int, settings: list[str]) -> float:
        run = f"run={{steps={steps},batch_size={batch},log_every={steps // 10}}}"
        records = records_of(scratch, [run, "checkpointer.main.enabled=false", *settings])
        return batch * (records[-1]["step"] - records[0]["step"]) / seconds_in(records)

    # The smaller the network, the more the cost of each layer's and formula's call shows.
    for hidden, batch, steps in (([64], 32, 5000), ([256], 128, 2000), ([1024, 1024], 128, 300)):
        layers: list[object] = ["flatten"]
        for width in hidden:
            layers += [{"use": "linear", "out_features": width}, "relu"]
        layers += [{"use": "linear", "out_features": 10}]
        net = {"use": "sequential", "in": {"input": "batch.image"}, "layers": layers}
        composed = [
            f"model.net={toml(net)}",
            f"loss.ce={toml(LOSS)}",
            "metric.top1.in.logits=net.output",
        ]
        contenders = {
            "sequential and expression": composed,
            "mlp and cross_entropy": [f"model.net={{use='mlp',hidden={hidden},dropout=0}}"],
        }
        results = in_turns(
            {name: partial(measure, steps, batch, each) for name, each in contenders.items()},
            3 * rounds,
        )
        show(f"Hidden layers of {hidden}, in batches of {batch}", "images/s", results)
