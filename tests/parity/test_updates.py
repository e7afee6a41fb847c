"""What an update does, against one large batch in PyTorch."""

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from torch.optim import lr_scheduler

from tests.harness import SYNTHETIC, assert_same_weights

TOKENS = 'loss.tokens={use="cross_entropy",in={logits="net.token_logits",target="batch.tokens"}}'
START = ["model.net.weights=start.safetensors", "dataset.train.shuffle=false"]


class Branchy(nn.Module):
    """tests/plugins/probes/models.cpp"""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 7)
        self.twice, self.inner, self.side, self.outer = (nn.Linear(7, 7) for _ in range(4))
        self.idle = nn.Linear(2, 1)
        self.head = nn.Linear(7, 3)

    def forward(self, ids):
        rare = (ids % 11 == 0)[:, None]
        h = self.first(torch.sin(torch.arange(1, 5) * (ids[:, None] + 1.0))).tanh()
        for _ in range(2):
            h = self.twice(h).tanh()
            h = h + rare * self.inner(h) if rare.any() else h
        return self.head(h + rare * (self.outer(h) + self.side(h)) if rare.any() else h)


def fit(net, ids):
    return functional.mse_loss(net(ids), torch.cos(torch.arange(1, 4) * (ids[:, None] + 1.0)))


def tokens(net, ids, counts):
    labels = (torch.arange(99) + ids[:, None]) % 3
    labels[torch.arange(99) >= torch.tensor(counts)[ids % len(counts), None]] = -100
    return functional.cross_entropy(net(ids)[:, :, None].expand(-1, -1, 99), labels)


def sgd(parameters, lr=0.1):
    return torch.optim.SGD(parameters, lr, momentum=0.9, weight_decay=0.01)


def train(net, optimizers, loss_of=fit, steps=20, batch=10, size=47, clip=None):
    """Returns the losses and the gradients' norms."""
    batches = torch.arange(size).split(batch)
    losses, norms = [], []
    for step in range(steps):
        net.zero_grad()
        loss = loss_of(net, batches[step % len(batches)])
        loss.backward()
        norms.append(nn.utils.clip_grad_norm_(net.parameters(), clip or float("inf")).item())
        for optimizer in optimizers:
            optimizer.step()
        losses.append(loss.item())
    return losses, norms


def assert_matches(run, net):
    expected = {f"net.{name}": value.numpy() for name, value in net.state_dict().items()}
    assert_same_weights(run.tensors(), expected)


@pytest.fixture
def net(yard):
    torch.manual_seed(1)
    model = Branchy()
    save_file(model.state_dict(), yard.folder / "start.safetensors")
    return model


@pytest.mark.parametrize("micro", [10, 3, 1])
def test_accumulation_with_a_short_last_window_equals_one_batch(yard, net, micro):
    run = yard.train(SYNTHETIC, *START, f"run.micro_batch_size={micro}")
    losses, _ = train(net, [sgd(net.parameters())])
    assert run.column("train/loss") == pytest.approx(losses, abs=1e-5)
    assert_matches(run, net)  # So `idle` did not decay, nor the branches while unused.


@pytest.mark.parametrize("counts", [[1, 99], [0, 5]])
def test_micro_batches_with_unequal_counts_give_the_gradient_of_the_single_batch(yard, net, counts):
    run = yard.train(
        SYNTHETIC,
        *START,
        TOKENS,
        "loss.fit.enabled=false",
        f"dataset.train.counts={counts}",
        "run={batch_size=2,micro_batch_size=1,steps=1}",
        "optimizer.main={lr=1,momentum=0,weight_decay=0}",
    )
    _, norms = train(
        net, [torch.optim.SGD(net.parameters(), 1)], lambda n, ids: tokens(n, ids, counts), 1, 2
    )
    assert run.column("grad_norm") == pytest.approx(norms, rel=1e-5)
    assert_matches(run, net)


@pytest.mark.parametrize("count", [[], ["loss.tokens.count=token_count"]])
def test_several_losses_are_each_divided_by_their_own_count(yard, net, count):
    counts = [1, 99, 0, 40, 7]
    run = yard.train(
        SYNTHETIC,
        *START,
        TOKENS,
        *count,
        "loss.tokens.weight=0.5",
        f"dataset.train.counts={counts}",
        "run.micro_batch_size=3",
    )
    losses, _ = train(
        net, [sgd(net.parameters())], lambda n, ids: fit(n, ids) + 0.5 * tokens(n, ids, counts)
    )
    assert run.column("train/loss") == pytest.approx(losses, abs=1e-5)
    assert_matches(run, net)
    assert ("run twice" in run.log) == (not count)
    last = run.result
    assert last["train/loss"] == pytest.approx(last["train/fit"] + 0.5 * last["train/tokens"])


def test_an_update_in_which_nothing_counts_changes_nothing(yard, net):
    run = yard.train(SYNTHETIC, *START, TOKENS, "loss.fit.enabled=false", "dataset.train.counts=0")
    assert run.result["skipped_updates"] == 0
    assert "train/loss" not in run.result
    assert_matches(run, net)


def test_clipping_and_the_logged_norm(yard, net):
    run = yard.train(SYNTHETIC, *START, "run.clip_grad_norm=0.2", "run.micro_batch_size=4")
    _, norms = train(net, [sgd(net.parameters())], clip=0.2)
    assert min(norms) < 0.2 < max(norms)
    assert run.column("grad_norm") == pytest.approx(norms, rel=1e-4)
    assert_matches(run, net)


def test_groups_several_optimizers_and_freezing(yard, net):
    groups = '[{params="@1d",weight_decay=0},{params="net.twice",lr=0.02}]'
    run = yard.train(
        SYNTHETIC,
        *START,
        'model.net.freeze=["first.*"]',
        'optimizer.main={use="adamw",lr=0.01,betas=[0.8,0.95],eps=1e-6,weight_decay=0.1}',
        f"optimizer.main.groups={groups}",
        'optimizer.top={use="sgd",lr=0.05,momentum=0.9,weight_decay=0.01,params="net.head.*"}',
        'optimizer.top.lr_scale={rule="sqrt",batch_size=40}',
    )
    net.first.requires_grad_(False)
    middle = [net.inner, net.side, net.outer, net.idle]
    adamw = torch.optim.AdamW(
        [
            {"params": [layer.bias for layer in [*middle, net.twice]], "weight_decay": 0},
            {"params": [net.twice.weight], "lr": 0.02},
            {"params": [layer.weight for layer in middle]},
        ],
        lr=0.01,
        betas=(0.8, 0.95),
        eps=1e-6,
        weight_decay=0.1,
    )
    train(net, [adamw, sgd(net.head.parameters(), 0.025)])
    assert_matches(run, net)
    assert "251 trainable and 35 frozen" in run.log
    assert run.result["lr/top"] == 0.025


def test_same_as_adds_the_gradients_of_both_uses(yard, net):
    run = yard.train(
        SYNTHETIC,
        *START,
        'model.again={same_as="net",in={x="batch.x",id="batch.id"}}',
        'loss.more={use="cross_entropy",in={logits="again.y",target="batch.label"}}',
    )
    train(
        net,
        [sgd(net.parameters())],
        lambda n, ids: fit(n, ids) + functional.cross_entropy(n(ids), ids % 3),
    )
    assert_matches(run, net)


def test_soft_labels(yard, net):
    run = yard.train(
        SYNTHETIC,
        *START,
        "--unset",
        "loss.fit",
        'loss.fit={use="cross_entropy",in={logits="net.y",target="batch.y"}}',
        "loss.fit.check_probabilities=false",  # The targets are cosines.
        "run.steps=3",
    )

    def soft(n, ids):
        return functional.cross_entropy(
            n(ids), torch.cos(torch.arange(1, 4) * (ids[:, None] + 1.0))
        )

    losses, _ = train(net, [sgd(net.parameters())], soft, steps=3)
    assert run.column("train/loss") == pytest.approx(losses, abs=1e-5)


def test_an_optimizer_that_is_not_elementwise_sees_true_shapes(yard, net):
    run = yard.train(SYNTHETIC, *START, "optimizer.main.use=normed", "run.steps=1")
    fit(net, torch.arange(10)).backward()
    for parameter in net.parameters():
        if parameter.grad is not None:
            parameter.data -= 0.1 * parameter.grad / parameter.grad.norm(dim=0, keepdim=True)
    assert_matches(run, net)


def warmed(optimizer, then):
    warmup = lr_scheduler.LinearLR(optimizer, 0.1, total_iters=5)
    return lr_scheduler.SequentialLR(optimizer, [warmup, then], [5])


@pytest.mark.parametrize(
    ("schedule", "make", "stair"),
    [
        (
            'use="cosine",warmup="1 epoch",warmup_start=0.01,floor=0.001',
            lambda o: warmed(o, lr_scheduler.CosineAnnealingLR(o, 15, 0.001)),
            1,
        ),
        (
            'use="linear",warmup="25%",warmup_start=0.01,floor=0.02',
            lambda o: warmed(o, lr_scheduler.LinearLR(o, 1, 0.2, 15)),
            1,
        ),
        ('use="constant",warmup=4', lambda o: lr_scheduler.LinearLR(o, 1 / 5, 1, 4), 1),
        ('use="step",period=6,gamma=0.5', lambda o: lr_scheduler.StepLR(o, 6, 0.5), 1),
        ('use="step",milestones=[3,"2 epochs"]', lambda o: lr_scheduler.MultiStepLR(o, [3, 10]), 1),
        ('use="cosine",every="1 epoch"', lambda o: lr_scheduler.CosineAnnealingLR(o, 4), 5),
        ('use="linear",length=10', lambda o: lr_scheduler.LinearLR(o, 1, 0, 10), 1),
    ],
)
def test_schedules_give_pytorchs_rates(yard, schedule, make, stair):
    run = yard.train(SYNTHETIC, f"optimizer.main.schedule={{{schedule}}}")
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    scheduler = make(optimizer)
    rates = []
    for _ in range(20 // stair):
        rates += scheduler.get_last_lr() * stair
        optimizer.step()
        scheduler.step()
    assert run.column("lr") == pytest.approx(rates, abs=1e-12)
