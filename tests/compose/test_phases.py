"""Phases, teachers and methods, against plain PyTorch."""

import copy

import pytest
import torch
from torch import nn

from tests.compose.rigs import dumps, formula, pipeline, rows, starting_as, weights_of
from tests.harness import SHARD_MODES, assert_same_weights, stopped_at

STEPS = 6


def net(yard, name, source, outputs):
    module = nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, outputs))
    layers = [
        {"use": "linear", "out_features": 8},
        "layer_norm",
        "gelu",
        {"use": "linear", "out_features": outputs},
    ]
    table = {"use": "sequential", "shape": [3], "in": {"input": source}, "layers": layers}
    return module, table | starting_as(yard, name, module)


def adversaries(yard, penalty):
    """A Wasserstein GAN whose generator steps every other time and follows its own average."""
    torch.manual_seed(0)
    real, z = torch.randn(2, 7, 3)
    generator, generator_table = net(yard, "generator", "batch.z", 3)
    critic, critic_table = net(yard, "critic", "batch.real", 1)
    tables = {
        "dataset.train": rows(real=real, z=z),
        "model.generator": generator_table,
        "model.critic": critic_table,
        "model.of_fakes": {"same_as": "critic", "in": {"input": "generator.output"}},
        "model.slow": {
            "same_as": "generator",
            "in": {"input": "batch.z"},
            "host": {"weight_set": "ema"},
        },
        "callback.ema": {"use": "ema", "decay": 0.5},
        "loss.gap": formula(
            {"real": "critic.output", "fake": "of_fakes.output"}, value="fake - real"
        ),
        "loss.fool": formula({"fake": "of_fakes.output"}, value="-fake"),
        "loss.stay": formula(
            {"a": "generator.output", "b": "slow.output"}, value="(a - b) ** 2", weight=3
        ),
        "phase.critic": {"losses": ["gap"] + ["slope"] * penalty, "optimizers": ["critic"]},
        "phase.generator": {"losses": ["fool", "stay"], "optimizers": ["generator"], "every": 2},
    }
    for name in ("critic", "generator"):
        tables[f"optimizer.{name}"] = {
            "use": "sgd",
            "lr": 0.05,
            "momentum": 0.5,
            "params": [f"{name}.*"],
        }
    if penalty:
        tables |= {
            "model.between": formula(
                {"a": "batch.real", "b": "generator.output"},
                outputs={"x": "(a + 0.3 * (b - a)).requires_grad_()"},
            ),
            "model.of_between": {"same_as": "critic", "in": {"input": "between.x"}},
            "loss.slope": formula(
                {"y": "of_between.output", "x": "between.x"},
                value="(grad(y, x).norm(dim=1) - 1) ** 2",
            ),
        }
    file = pipeline(
        yard, tables, batch_size=7, steps=STEPS, phases=["critic", "generator"], clip_grad_norm=1.0
    )

    slow = copy.deepcopy(generator)
    optimizers = {m: torch.optim.SGD(m.parameters(), 0.05, 0.5) for m in (critic, generator)}

    def update(module, loss):
        module.zero_grad()
        loss.backward(inputs=list(module.parameters()))
        nn.utils.clip_grad_norm_(module.parameters(), 1)
        optimizers[module].step()

    for step in range(1, STEPS + 1):
        between = real.lerp(generator(z), 0.3)
        slope = torch.autograd.grad(critic(between).sum(), between, create_graph=True)[0]
        gap = (critic(generator(z)) - critic(real)).mean()
        update(critic, gap + penalty * (slope.norm(dim=1) - 1).square().mean())
        if step % 2 == 0:
            update(
                generator,
                3 * (generator(z) - slow(z)).square().mean() - critic(generator(z)).mean(),
            )
        for average, live in zip(slow.parameters(), generator.parameters(), strict=True):
            average.data.lerp_(live.data, 0.5)
    return file, weights_of(critic=critic, generator=generator)


@pytest.mark.parametrize("shard", SHARD_MODES)
def test_phases_a_teacher_and_a_gradient_penalty_follow_pytorch_in_every_layout(yard, shard):
    file, expected = adversaries(yard, penalty=shard != "parameters")
    words = [file, f"run={{shard='{shard}',micro_batch_size=1}}", "--ranks", 2]
    run = yard.train(*words, f"model.generator.recompute={str(shard != 'none').lower()}")
    assert_same_weights(run.tensors(), expected)
    assert len(run.column("train/gap")) == STEPS and len(run.column("train/fool")) == STEPS // 2


def test_phases_scale_their_losses_and_resume_exactly(yard):
    file, expected = adversaries(yard, penalty=True)
    words = [file, "run={precision='fp16',micro_batch_size=4}"]
    unbroken = yard.train(*words, "run.dir=unbroken")
    assert_same_weights(unbroken.tensors(), expected, 5e-3)
    yard.fails("run", *words, **stopped_at(3))
    assert yard.train(*words).saved_bytes() == unbroken.saved_bytes()


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("run.shard=parameters", "takes a gradient in its forward pass"),
        ("run.phases=['critic','generatr']", "did you mean 'generator'"),
        ("phase.generator.losses=['fool']", "no phase lists it, so it would train nothing"),
        ("phase.generator.optimizers=['critic']", "it would never step"),
        ("phase.critic.every=3", "some steps would run no phase"),
        ("model.slow.host.weight_set=slow", "no callback keeps a weight set 'slow'"),
        ("model.slow.host.weight_set=base", "no adapters"),
        ("model.of_fakes.host.method=embed", "embed"),
    ],
)
def test_a_plan_that_cannot_work_is_refused(yard, setting, words):
    assert words in yard.fails("run", adversaries(yard, penalty=True)[0], setting)


def test_the_base_teacher_and_a_method_run_a_language_model_without_its_adapters(yard):
    sizes = {"vocab_size": 11, "width": 16, "depth": 1, "heads": 2, "mlp_width": 8, "init_std": 0.3}
    wires = {"ids": "batch.ids"}
    tables = {
        "dataset.train": rows(ids=torch.tensor([[1, 2, 3], [4, 5, 10]])),
        "model.lm": {"use": "llama", **sizes, "logits": True, "lora": {"rank": 2}, "in": wires},
        "model.base": {"same_as": "lm", "in": wires, "host": {"weight_set": "base"}},
        "model.words": {
            "same_as": "lm",
            "in": {"lookup": "batch.ids"},
            "host": {"method": "embed"},
        },
        "model.seen": {
            "use": "dump",
            "in": {"live": "lm.logits", "base": "base.logits", "words": "words.embeddings"},
        },
        "loss.fit": formula({"y": "lm.logits"}, value="y.cos()"),
    }
    run = yard.train(pipeline(yard, tables, batch_size=2, steps=3))
    seen = dumps(yard)
    for base in seen["base"]:
        torch.testing.assert_close(base, seen["live"][0])  # The adapters begin at zero.
    assert (seen["live"][2] - seen["live"][0]).abs().max() > 1e-3
    table = next(x for name, x in run.tensors().items() if "embed" in name)
    assert (seen["words"][0][1].numpy() == table[[4, 5, 10]]).all()
