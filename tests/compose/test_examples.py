"""The first steps of each of pipelines/examples. tests/long shows that they learn."""

import numpy as np
import pytest
import torch

from tests.compose import example_twins
from tests.compose.rigs import dumps, starting_as, weights_of
from tests.harness import ROOT
from tests.pictures import toml

EXAMPLES = ROOT / "pipelines/examples"
SHORT = ["run={steps=10,batch_size=32,log_every=1,threads=1}", "dataset.val.limit=8"]
SHORT += ["checkpointer.main.every=2", "callback.saboteur.use=saboteur"]


def assert_moved_alike(ours, theirs, start):
    """Adam turns the rounding of a gradient near zero into a whole step, so this takes norms."""
    assert ours.keys() == theirs.keys()
    for name in ours:
        moved = np.linalg.norm(theirs[name] - start[name])
        assert np.linalg.norm(ours[name] - theirs[name]) < 0.02 * moved, name


@pytest.mark.parametrize("name", ["distil", "gan", "simclr", "byol", "vae"])
def test_an_example_follows_pytorch_on_one_rank_on_two_sharded_ones_and_after_a_kill(yard, name):
    file = EXAMPLES / f"{name}.toml"
    assert len(file.read_text().splitlines()) < 60
    torch.manual_seed(0)
    modules, ports, step = getattr(example_twins, name)()
    start = weights_of(**modules)
    words = [
        file,
        *SHORT,
        *(f"model.{node}={toml(starting_as(yard, node, m))}" for node, m in modules.items()),
    ]
    # Its networks drive each other, so one ReLU that rounds the other way soon shows everywhere.
    words += ["run.fused_kernels=false"] * (name == "gan")
    seen = {"use": "dump", "on": "train", "in": {port.split(".")[1]: port for port in ports}}
    alone = yard.train(*words, f"model.seen={toml(seen)}")
    given = dumps(yard)
    losses = [step(**{port: calls[i] for port, calls in given.items()}) for i in range(10)]
    assert_moved_alike(alone.tensors(), weights_of(**modules), start)

    sharded = yard.train(*words, "run={shard='parameters',dir='sharded'}", "--ranks", 2)
    assert_moved_alike(sharded.tensors(), alone.tensors(), start)
    for key in losses[0]:
        expected = pytest.approx([each[key].item() for each in losses], rel=1e-3)
        assert (
            alone.column(f"train/{key}") == expected and sharded.column(f"train/{key}") == expected
        )
    assert "warning" not in alone.log + sharded.log

    yard.fails("run", *words, env={"PROBE_FAULT": "kill@7"}, status=-9)
    resumed = yard.train(*words)
    assert "resuming" in resumed.log and resumed.saved_bytes() == alone.saved_bytes()
