"""Optimizers and schedules, against PyTorch, timm and transformers."""

import copy
from functools import partial

import pytest
import timm.optim
import torch
from torch import nn
from transformers import get_wsd_schedule

from tests.compose.rigs import formula, pipeline, rows, starting_as, weights_of
from tests.harness import SYNTHETIC, assert_same_weights, stopped_at

STEPS = 6
LAYERS = [
    {"use": "linear", "out_features": 9},
    "tanh",
    {"use": "linear", "out_features": 5},
    "tanh",
]
LAYERS += [{"use": "linear", "out_features": 3}]


class Both:
    """PyTorch's Muon takes only matrices."""

    def __init__(self, parameters, lr, weight_decay=0.1, **options):
        matrices, vectors = ([p for p in parameters if p.dim() == dim] for dim in (2, 1))
        self.parts = [torch.optim.Muon(matrices, lr, weight_decay, **options)]
        self.parts += [torch.optim.AdamW(vectors, lr, (0.9, 0.95), 1e-7, weight_decay)]

    def step(self):
        for part in self.parts:
            part.step()


lamb = partial(timm.optim.Lamb, max_grad_norm=None)
# The name, the options, the peer and the tolerance. Muon's iteration rounds to bf16.
OPTIMIZERS = [
    ("lion", {}, timm.optim.Lion, 1e-6),
    ("lion", {"betas": [0.8, 0.9], "weight_decay": 0.5}, timm.optim.Lion, 1e-6),
    ("lamb", {}, lamb, 1e-6),
    ("lamb", {"weight_decay": 0}, lamb, 1e-6),
    ("lamb", {"weight_decay": 0, "always_adapt": True, "trust_clip": True}, lamb, 1e-6),
    ("muon", {}, Both, 5e-4),
    (
        "muon",
        {"adjust_lr_fn": "match_rms_adamw", "nesterov": False, "weight_decay": 0.5},
        Both,
        5e-4,
    ),
]


@pytest.fixture
def task(yard):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 9), nn.Tanh(), nn.Linear(9, 5), nn.Tanh(), nn.Linear(5, 3))
    x = torch.randn(12, 4)
    model = {"use": "sequential", "shape": [4], "in": {"input": "batch.x"}, "layers": LAYERS}
    model |= starting_as(yard, "net", net)

    def tables(**optimizers):
        all_tables = {"dataset.train": rows(x=x)}
        for name, optimizer in optimizers.items():
            all_tables[f"model.{name}"] = model
            all_tables[f"loss.{name}_loss"] = formula({"y": f"{name}.output"}, value="(y - 1) ** 2")
            all_tables[f"optimizer.{name}"] = {"lr": 0.01, "params": [f"{name}.*"], **optimizer}
        return pipeline(yard, all_tables, batch_size=12, steps=STEPS)

    def trained(make_optimizer):
        own = copy.deepcopy(net)
        optimizer = make_optimizer(own)
        for _ in range(STEPS):
            own.zero_grad()
            (own(x) - 1).square().mean().backward()
            optimizer.step()
        return own

    return tables, trained


@pytest.mark.parametrize(("shard", "ranks"), [("none", 1), ("optimizer", 2), ("parameters", 3)])
def test_optimizers_equal_their_peers_however_they_are_sharded(yard, task, shard, ranks):
    tables, trained = task
    file = tables(
        **{f"n{i}": {"use": use, **options} for i, (use, options, *_) in enumerate(OPTIMIZERS)}
    )
    ours = yard.train(file, f"run.shard={shard}", "--ranks", ranks).tensors()
    for i, (_, options, peer, tolerance) in enumerate(OPTIMIZERS):
        make = partial(peer, lr=0.01, **options)
        theirs = weights_of(
            **{f"n{i}": trained(lambda net, make=make: make(list(net.parameters())))}
        )
        assert_same_weights({name: ours[name] for name in theirs}, theirs, tolerance)


def test_whole_tensor_optimizers_resume_exactly_and_move_to_other_ranks(yard, task):
    file = task[0](a={"use": "muon", "ns_dtype": "fp32"}, b={"use": "lamb"})
    sharded = [file, "run.shard=gradients", "checkpointer.main.every=3", "--ranks", 2]
    unbroken = yard.train(*sharded, "run.dir=unbroken")
    for folder in ("same", "moved"):
        yard.fails("run", *sharded, f"run.dir={folder}", **stopped_at(3))
    assert yard.train(*sharded, "run.dir=same").saved_bytes() == unbroken.saved_bytes()
    assert_same_weights(yard.train(file, "run.dir=moved").tensors(), unbroken.tensors())


def test_layer_decay_combines_with_groups(yard, task):
    tables, trained = task
    groups = [{"params": ["@1d"], "weight_decay": 0, "lr": 0.02}]
    adamw = {"use": "adamw", "weight_decay": 0.3, "groups": groups}
    file = tables(
        blocks=adamw | {"host": {"layer_decay": 0.5}},
        listed=adamw | {"host": {"layer_decay": 0.5, "layers": ["listed.0.*", "listed.2.*"]}},
    )

    def peer(net):
        return torch.optim.AdamW([
            {"params": [p], "lr": (0.01 if p.dim() == 2 else 0.02) * factor,
             "weight_decay": 0.3 * (p.dim() == 2)}
            for layer, factor in zip(net[::2], [0.25, 0.5, 1], strict=True)
            for p in layer.parameters()
        ])  # fmt: skip

    net = trained(peer)
    assert_same_weights(yard.train(file).tensors(), weights_of(blocks=net, listed=net))


def rates_of(scheduler, values):
    rates = []
    for value in values:
        rates.append(scheduler.optimizer.param_groups[0]["lr"])
        scheduler.optimizer.step()
        scheduler.step(*value)
    return rates


def plain_sgd():
    return torch.optim.SGD([torch.zeros(1)], 0.1)


@pytest.mark.parametrize("shape", ["linear", "cosine", "1-sqrt"])
def test_wsd_equals_that_of_transformers(yard, shape):
    schedule = f"{{use='wsd',warmup=4,warmup_start=0,decay='40%',shape='{shape}'}}"
    run = yard.train(SYNTHETIC, f"optimizer.main.schedule={schedule}")
    theirs = get_wsd_schedule(plain_sgd(), 4, 8, num_training_steps=20, decay_type=shape)
    assert run.column("lr") == pytest.approx(rates_of(theirs, [()] * 20))


def test_plateau_equals_pytorchs_and_resumes_exactly(yard):
    schedule = "{use='plateau',patience=1,factor=0.5,cooldown=2,delta=0.01,floor=0.02}"
    words = [SYNTHETIC, "run.eval_every=1", f"optimizer.main.schedule={schedule}"]
    run = yard.train(*words, "run.dir=unbroken")
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(
        plain_sgd(), "min", 0.5, 1, 0.01, "abs", 2, 0.02
    )
    assert run.column("lr") == pytest.approx(rates_of(theirs, zip(run.column("val/loss"))))
    assert set(run.column("lr")) == {0.1, 0.05, 0.025, 0.02}
    yard.fails("run", *words, **stopped_at(9))
    resumed = yard.train(*words)
    assert resumed.saved_bytes() == run.saved_bytes() and resumed.column("lr") == run.column("lr")
