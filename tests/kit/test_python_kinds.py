"""The plugin `python` as a metric, transform, collator, optimizer, schedule and callback.

Every run imports PyTorch, so one pipeline holds them all.
"""

import pytest
import torch
from sklearn.metrics import cohen_kappa_score
from torch import nn

from tests.compose.rigs import formula, pipeline, rows, starting_as, weights_of
from tests.harness import ROOT, SYNTHETIC, assert_same_weights, stopped_at
from tests.pictures import toml


def python(target, **options):
    return {"use": "python", "target": target, "paths": str(ROOT / "tests/kit"), **options}


def test_python_stages_of_every_kind_follow_their_sources_on_two_ranks_and_resume_exactly(yard):
    torch.manual_seed(0)
    x, y, label = torch.randn(9, 4), torch.randn(9, 3), torch.randint(3, (9,))
    net = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))
    layers = [{"use": "linear", "out_features": 5}, "tanh", {"use": "linear", "out_features": 3}]
    shift = python("stages:shift", fields="x", outputs="shifted", arguments={"by": 0.1})
    data = rows(x=x, y=y, label=label) | {
        "collator": python("stages:collate"),
        "transforms": [shift],
    }
    cosine = python("torch.optim.lr_scheduler:CosineAnnealingLR", arguments={"T_max": 8})
    halving = python("stages:halving", arguments={"period": 2})
    tables = {
        "dataset.train": data,
        "dataset.val": data,
        "model.net": {
            "use": "sequential",
            "shape": [4],
            "layers": layers,
            "in": {"input": "batch.x"},
        }
        | starting_as(yard, "net", net),
        "model.best": formula({"y": "net.output"}, outputs={"label": "y.argmax(1)"}),
        "loss.fit": formula({"a": "net.output", "b": "batch.y"}, value="(a - b) ** 2"),
        "metric.l1": python(
            "stages:errors", **{"in": {"prediction": "net.output", "target": "batch.y"}}
        ),
        "metric.kappa": python(
            "sklearn.metrics:cohen_kappa_score",
            whole=True,
            **{"in": {"y1": "best.label", "y2": "batch.label"}},
        ),
        "metric.spread": python("stages:spread", whole=True, **{"in": {"values": "batch.y"}}),
        "metric.shift": formula({"a": "batch.shifted", "b": "batch.x"}, value="a - b"),
        "optimizer.first": python(
            "torch.optim:RAdam",
            lr=0.05,
            weight_decay=0.1,
            shardable=True,
            params="net.0.*",
            schedule=cosine,
        ),
        "optimizer.last": python("torch.optim:Rprop", lr=0.02, shardable=True, schedule=halving),
        "callback.patience": python("stages:Patience"),
        "callback.first": python("stages:first_outputs"),
    }
    file = pipeline(yard, tables, batch_size=9, steps=8, lag=0, shard="optimizer")
    run = yard.train(file, "run.dir=unbroken", "--ranks", 2)

    first = torch.optim.RAdam(net[0].parameters(), 0.05, weight_decay=0.1)
    last = torch.optim.Rprop(net[2].parameters(), 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(first, 8)
    for _ in range(6):
        net.zero_grad()
        (net(x) - y).square().mean().backward()
        for stepper in (first, last, schedule):
            stepper.step()
    assert "six are enough" in run.log
    assert_same_weights(run.tensors(), weights_of(net=net))
    expected = {
        "val/l1": (net(x) - y).abs().mean().item(),
        "val/kappa": cohen_kappa_score(net(x).argmax(1), label),
        "val/spread": y.std().item(),
        "val/spread/median": y.median().item(),
        "lr/last": 0.005,
        "own/mean": sum(run.column("train/loss")) / 6,
        "own/first": net(x[:2]).sum().item(),
    }
    assert {key: run.result[key] for key in expected} == pytest.approx(expected, rel=1e-5)
    assert (
        len(set(shifts := run.column("train/shift"))) == 6
        and 0.05 < min(shifts) < max(shifts) < 0.15
    )
    assert (run.folder / run.result["own/bytes"]["file"]).read_bytes() == bytes(range(256))

    yard.fails("run", file, "--ranks", 2, **stopped_at(3))
    resumed = yard.train(file, "--ranks", 2)
    assert resumed.saved_bytes() == run.saved_bytes()
    assert resumed.result["own/mean"] == run.result["own/mean"]


@pytest.mark.parametrize(
    ("key", "table", "words"),
    [
        ("optimizer.main", python("torch.optim:NAdam"), "it keeps 'mu_product'"),
        ("metric.top1", python("torch:mean", **{"in": {"x": "net.y"}}), "set whole = true"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(yard, key, table, words):
    text = yard.fails(
        "run", SYNTHETIC, "--unset", key, f"{key}={toml(table)}", "optimizer.main.lr=0.1", status=1
    )
    assert key in text and words in text
