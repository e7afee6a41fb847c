"""DiT, its objectives and its samplers against diffusers."""

import json
import math
from unittest import mock

import diffusers
import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.harness import ROOT
from tests.parity.steps import (
    ONE_STEP,
    assert_close,
    assert_gradients,
    dumped,
    overlay,
    save_tensors,
    shaken,
)
from tests.parity.ttt_reference import Mixer
from tests.texts import json_lines

CONFIGS = ROOT / "configs/dit"
LABELS = torch.tensor([2, 0, 4])
PORTS = {port: f"noise.{port}" for port in ("noisy", "time", "target")} | {
    "prediction": "net.prediction"
}
NAMES = {
    "x_embedder.proj": "pos_embed.proj",
    "t_embedder.mlp.0": "transformer_blocks.0.norm1.emb.timestep_embedder.linear_1",
    "t_embedder.mlp.2": "transformer_blocks.0.norm1.emb.timestep_embedder.linear_2",
    "y_embedder.embedding_table": "transformer_blocks.0.norm1.emb.class_embedder.embedding_table",
    "final_layer.adaLN_modulation.1": "proj_out_1",
    "final_layer.linear": "proj_out_2",
}
IN_BLOCKS = {
    "adaLN_modulation.1": "norm1.linear",
    "attn.proj": "attn1.to_out.0",
    "mlp.fc1": "ff.net.0.proj",
    "mlp.fc2": "ff.net.2",
}
NAMES |= {
    f"blocks.{i}.{ours}": f"transformer_blocks.{i}.{theirs}"
    for ours, theirs in IN_BLOCKS.items()
    for i in range(2)
}


def tensors_of(model, pick=lambda parameter: parameter):
    parameters = dict(model.named_parameters())
    tensors = {}
    for part in ("weight", "bias"):
        tensors |= {
            f"net.{k}.{part}": pick(parameters[f"{v}.{part}"])
            for k, v in NAMES.items()
            if f"{v}.{part}" in parameters
        }
        for i, block in enumerate(model.transformer_blocks):
            if isinstance(block.attn1, Mixer):
                tensors |= {
                    f"net.blocks.{i}.attn.{name}": pick(x) for name, x in block.attn1.w.items()
                }
            else:
                tensors[f"net.blocks.{i}.attn.qkv.{part}"] = torch.cat(
                    [pick(getattr(getattr(block.attn1, f"to_{x}"), part)) for x in "qkv"]
                )
    return tensors


def tiny(yard, variance=False):
    """The model, its images, and the files that make Trainyard's equal to it."""
    torch.manual_seed(0)
    sizes = {"num_attention_heads": 2, "attention_head_dim": 6, "num_layers": 2, "sample_size": 6}
    model = diffusers.DiTTransformer2DModel(
        **sizes, out_channels=8 if variance else 4, num_embeds_ada_norm=5, norm_eps=1e-6
    )
    model.transformer_blocks[1].norm1.emb = model.transformer_blocks[
        0
    ].norm1.emb  # It has a copy in each.
    save_tensors(yard, "dit.safetensors", tensors_of(shaken(model).eval()))
    images = torch.randn(3, 4, 6, 6).clamp(-1, 1)
    np.save(yard.folder / "x.npy", images)
    np.save(yard.folder / "y.npy", LABELS)
    tables = ONE_STEP | {
        "dataset.train": {
            "use": "npy",
            "images": "x.npy",
            "labels": "y.npy",
            "shape": [4, 6, 6],
            "classes": 5,
            "shuffle": False,
        },
        "model.net": {
            "patch_size": 2,
            "width": 12,
            "depth": 2,
            "heads": 2,
            "class_dropout": 0,
            "frequency_shift": 1,
            "weights": "dit.safetensors",
        },
        "model.dump": {"use": "dump", "in": PORTS},
        "callback.samples.enabled": False,
    }
    return model, images, [ROOT / "pipelines/dit/imagenet.toml", overlay(yard, tables)]


def compare_step(yard, run, model, extra=lambda out, seen: 0):
    seen = dumped(yard)
    out = model(seen["noisy"], seen["time"], LABELS).sample
    assert_close(seen["prediction"], out[:, :4])
    loss = functional.mse_loss(out[:, :4], seen["target"]) + extra(out, seen)
    assert run.result["train/loss"] == pytest.approx(loss.item(), rel=1e-4)
    loss.backward()
    assert_gradients(run, tensors_of(model), tensors_of(model, lambda parameter: parameter.grad))
    return seen, out


def test_the_network_and_the_rectified_flow_match(yard):
    model, images, files = tiny(yard)
    outputs = []
    model.transformer_blocks[1].register_forward_hook(lambda *call: outputs.append(call[2]))
    run = yard.train(*files, CONFIGS / "statistics.toml")
    seen, out = compare_step(yard, run, model)
    t = seen["time"].view(-1, 1, 1, 1) / 1000
    assert_close(seen["noisy"], (1 - t) * images + t * (seen["target"] + images))
    assert run.result["train/activations/1.rms"] == pytest.approx(
        outputs[0].square().mean((1, 2)).sqrt().mean().item(), rel=1e-4
    )
    errors, bins = (out - seen["target"]).square().mean((1, 2, 3)), (seen["time"] // 250).long()
    for number in range(4):
        expected = (
            pytest.approx(errors[bins == number].mean().item(), rel=1e-4)
            if number in bins
            else None
        )
        assert run.result.get(f"train/by_time/{number}") == expected


@pytest.mark.parametrize("steps", [1000, 2])
def test_ddpm_and_its_bound_match(yard, steps):
    model, images, files = tiny(yard, variance=True)
    scheduler = diffusers.DDPMScheduler(steps, 0.01 if steps == 2 else 1e-4)
    words = [f"model.noise={{steps={steps},betas=[{scheduler.config.beta_start},0.02]}}"]
    run = yard.train(*files, CONFIGS / "learned_variance.toml", *words)

    def bound(out, seen):
        times = seen["time"].long()
        assert steps > 2 or set(times.tolist()) == {0, 1}
        assert_close(seen["noisy"], scheduler.add_noise(images, seen["target"], times))
        kept = [1, *(1 - scheduler.betas.double()).cumprod(0)]
        nats = []
        for x0, noisy, t, (noise, v) in zip(
            images, seen["noisy"], times, out.double().unflatten(1, (2, 4)), strict=True
        ):
            beta = 1 - kept[t + 1] / kept[t]
            u = max(t, 1)
            lowest = (1 - kept[u + 1] / kept[u]) * (1 - kept[u]) / (1 - kept[u + 1])
            spread = (beta ** ((v + 1) / 2) * lowest ** ((1 - v) / 2)).sqrt()
            mean = (noisy - beta / (1 - kept[t + 1]).sqrt() * noise.detach()) / (1 - beta).sqrt()
            true = (kept[t] ** 0.5 * beta * x0 + (1 - beta).sqrt() * (1 - kept[t]) * noisy) / (
                1 - kept[t + 1]
            )
            normal = torch.distributions.Normal
            if t > 0:
                nats.append(
                    torch.distributions.kl_divergence(
                        normal(true, lowest.sqrt()), normal(mean, spread)
                    )
                )
                continue
            low, high = ((x0 + edge - mean) / spread for edge in (-1 / 255, 1 / 255))
            cdf = lambda z: (1 + torch.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))) / 2  # noqa: E731
            nats.append(
                -(cdf(high).where(x0 < 1, 1) - cdf(low).where(x0 > -1, 0)).clamp_min(1e-12).log()
            )
        return torch.stack(nats).mean() / math.log(2)

    compare_step(yard, run, model, bound)


@pytest.mark.parametrize(
    "options",
    [
        {"mixer": "linear"},
        {"mixer": "ttt_linear", "chunk": 4, "causal": True, "learn_steps": True},
        {"mixer": "ttt_mlp", "chunk": 4, "causal": True},
        {"mixer": "ttt_mlp", "chunk": 3, "causal": False},
    ],
    ids=str,
)
def test_the_other_mixers_match_their_token_by_token_form(yard, options):
    model, _, files = tiny(yard)
    files += [CONFIGS / "ttt.toml"] * ("chunk" in options) + [
        overlay(yard, {"model.net": options}, "mixer.toml")
    ]
    fresh = yard.train(*files, "--unset", "model.net.weights", "optimizer.main.lr=0").tensors()
    for i, block in enumerate(model.transformer_blocks):
        prefix = f"net.blocks.{i}.attn."
        own = {
            k.removeprefix(prefix): torch.from_numpy(x)
            for k, x in fresh.items()
            if k.startswith(prefix)
        }
        block.attn1 = Mixer(
            {k: (x + 0.2 * torch.randn_like(x)).requires_grad_() for k, x in own.items()},
            2,
            options,
        )
    save_tensors(yard, "dit.safetensors", tensors_of(model))
    run = yard.train(*files)
    compare_step(yard, run, model)
    if "chunk" in options:
        ours = [run.result[f"train/inner/1.{name}"] for name in ("initial", "before", "after")]
        assert ours == pytest.approx(
            torch.stack(model.transformer_blocks[1].attn1.losses).mean(0).tolist(), rel=1e-4
        )


@torch.no_grad()
@pytest.mark.parametrize("method", ["euler", "ddim", "ddpm", "learned"])
def test_the_samplers_match_the_schedulers(yard, method):
    model, _, files = tiny(yard, variance=method == "learned")
    noise = torch.cat([torch.randn(3, 8, 4, 6, 6), torch.zeros(3, 1, 4, 6, 6)], 1)
    rows = [
        {"label": label, "noise": x}
        for label, x in zip(LABELS.tolist(), noise.tolist(), strict=True)
    ]
    yard.write("rows.jsonl", json_lines(rows))
    tables = {
        "dataset.rows": {"use": "json", "files": "rows.jsonl"},
        "model.sample": {
            "steps": 8,
            "clip": 2,
            "method": method.replace("learned", "auto"),
            "in": {"noise": "batch.noise"},
        },
    }
    files += {"euler": [], "learned": [CONFIGS / "learned_variance.toml"]}.get(
        method, [CONFIGS / "ddpm.toml"]
    )
    run = yard.train(*files, overlay(yard, tables, "sampler.toml"), "optimizer.main.lr=0")
    lines = yard(
        "predict", run.folder, "--dataset", "rows", "--output", "sample.image"
    ).stdout.splitlines()

    if method == "euler":
        scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
        scheduler.set_timesteps(sigmas=np.linspace(1, 1 / 8, 8))
    else:
        kind = diffusers.DDIMScheduler if method == "ddim" else diffusers.DDPMScheduler
        more = {"variance_type": "learned_range"} if method == "learned" else {}
        scheduler = kind(timestep_spacing="trailing", clip_sample_range=2, **more)
        scheduler.set_timesteps(8)
    x = noise[:, 0]
    for i, t in enumerate(scheduler.timesteps):
        given, null = (
            model(x, t.expand(3), labels).sample for labels in (LABELS, torch.full([3], 5))
        )
        given[:, :3] = null[:, :3] + 1.5 * (given[:, :3] - null[:, :3])
        with mock.patch(
            "diffusers.schedulers.scheduling_ddpm.randn_tensor", return_value=noise[:, i + 1]
        ):
            x = scheduler.step(given, t, x).prev_sample
    assert_close(torch.tensor([json.loads(line)["sample.image"] for line in lines]), x, 5e-4)


@pytest.mark.parametrize(("size", "millions"), [("s", 33), ("b", 130), ("l", 458), ("xl", 675)])
def test_the_sizes_have_the_published_counts(yard, size, millions):
    files = [
        ROOT / "pipelines/dit/imagenet.toml",
        CONFIGS / f"{size}.toml",
        CONFIGS / "learned_variance.toml",
    ]
    line = yard("check", *files, "model.net.patch_size=2", "--parameters").stdout.splitlines()[-1]
    assert round(int(line.split()[1].replace(",", "")) / 1e6) == millions
