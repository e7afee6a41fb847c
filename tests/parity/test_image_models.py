"""vit and resnet against transformers, timm and a reference: losses and every gradient."""

import json

import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn import functional

from tests.harness import EMBEDDED, QUICKSTART, ROOT, SHARD_MODES, assert_same_weights
from tests.parity.twin import normalized, read_set
from tests.parity.vit_reference import Reference
from tests.pictures import toml

EXPERTS = ROOT / "pipelines/vit_moe/experts.toml"
SMALL = ROOT / "pipelines/vit_moe/small.toml"
TINY = {
    "use": "vit",
    "image_size": 28,
    "channels": 1,
    "patch_size": 7,
    "width": 24,
    "depth": 2,
    "heads": 3,
}
LATENT = {
    "attention": "latent",
    "kv_lora_rank": 6,
    "qk_nope_head_dim": 5,
    "qk_rope_head_dim": 4,
    "v_head_dim": 7,
}
IMAGES, LABELS = (part[:12] for part in read_set(EMBEDDED, "train"))


def one_step(yard, model, *more, lr=1):
    """Plain SGD at a rate of 1, so that the change of a weight is its gradient."""
    words = [
        "dataset.train.shuffle=false",
        "dataset.train.transforms.flip.p=0",
        "dataset.val.limit=2",
    ]
    words += [
        "run={steps=1,batch_size=12}",
        f"optimizer.main={{use='sgd',lr={lr}}}",
        f"model.net={toml(model)}",
    ]
    run = yard.train(QUICKSTART, *more, *words, "--unset", "optimizer.main.schedule")
    tensors = load_file(run.checkpoint() / "model.safetensors")
    return run.result, {name.removeprefix("net."): tensor for name, tensor in tensors.items()}


def assert_same_step(result, after, logits, weights, extra=0, tolerance=1e-4):
    loss = functional.cross_entropy(logits, LABELS) + extra
    assert result["train/loss"] == pytest.approx(loss.item(), abs=1e-5)
    gradients = torch.autograd.grad(loss, list(weights.values()))
    for (name, weight), gradient in zip(weights.items(), gradients, strict=True):
        gap = (weight - after[name] - gradient).abs().max()
        assert gap <= tolerance * gradient.abs().max() + 1e-6, name


def shaken(model):
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    return model


@pytest.mark.parametrize(
    "options",
    [
        {"positions": "sinusoidal", "pool": "mean"},
        {"positions": "rotary", "attention_bias": False},
        {"positions": "rotary", "rotary_values": True, "recompute": True},
        {"positions": "rotary", "q_lora_rank": 9, **LATENT},
        {"q_lora_rank": 0, **LATENT},
        {
            "routed_experts": 5,
            "top_k": 2,
            "expert_width": 10,
            "shared_experts": 2,
            "expert_layers": [1],
        },
        {
            "routed_experts": 4,
            "top_k": 3,
            "gate": "sigmoid",
            "routed_scaling": 2.5,
            "recompute": True,
        },
        {"routed_experts": 40, "top_k": 1, "shared_experts": 0, "expert_width": 6},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_positions_latent_attention_and_experts_match_the_reference(yard, options):
    options = TINY | {"names": "timm", "init_std": 0.2} | options
    routes = [EXPERTS, "loss.balance.weight=0.5"] * ("routed_experts" in options)
    torch.manual_seed(0)
    weights = {
        n: t + 0.1 * torch.randn_like(t)
        for n, t in one_step(yard, options, *routes, lr=0)[1].items()
    }
    save_file(weights, yard.folder / "start.safetensors")
    result, after = one_step(yard, options | {"weights": "start.safetensors"}, *routes)

    reference = Reference(
        {name: tensor.requires_grad_() for name, tensor in weights.items()}, options
    )
    logits = reference(normalized(IMAGES))
    assert_same_step(
        result,
        after,
        logits,
        weights,
        0.5 * torch.stack(reference.balances).mean() if routes else 0,
    )
    assert len(reference.loads) == len(options.get("expert_layers", [0, 1])) * bool(routes)
    for layer, shares in enumerate(reference.loads):
        assert [result[f"train/load/{layer}.{e}"] for e in range(len(shares))] == pytest.approx(
            shares.tolist()
        )


def test_a_sharded_folder_of_transformers_gives_sizes_weights_and_an_export_that_it_loads(yard):
    sizes = {
        "hidden_size": 24,
        "num_hidden_layers": 2,
        "num_attention_heads": 3,
        "intermediate_size": 30,
    }
    config = transformers.ViTConfig(
        image_size=28, patch_size=4, num_channels=1, num_labels=10, hidden_act="gelu_new", **sizes
    )
    model = shaken(transformers.ViTForImageClassification(config))
    model.save_pretrained(yard.folder / "hf", max_shard_size="20KB")
    assert len(list(yard.folder.glob("hf/*.safetensors"))) > 1
    result, _ = one_step(yard, {"use": "vit", "weights": "hf"})

    # The run folder stands on its own.
    (yard.folder / "hf").rename(yard.folder / "moved")
    yard("export", result["run"], "out/model.safetensors", "--only", "net")
    config.save_pretrained(yard.folder / "out")
    after = transformers.ViTForImageClassification.from_pretrained(yard.folder / "out").state_dict()
    assert_same_step(
        result, after, model(normalized(IMAGES)).logits, dict(model.named_parameters())
    )


@pytest.mark.parametrize(
    ("architecture", "arguments", "options"),
    [
        (
            "vit_tiny_patch16_224",
            {"img_size": 28, "patch_size": 7, "in_chans": 1, "depth": 2},
            {"use": "vit"},
        ),
        ("resnet18", {}, {"use": "resnet", "channels": 1}),
        ("resnet50", {}, {"use": "resnet", "channels": 1, "recompute": True}),
    ],
)
def test_a_folder_of_timm_gives_its_gradients(yard, architecture, arguments, options):
    model = shaken(timm.create_model(architecture, num_classes=10, **{"in_chans": 1, **arguments}))
    yard.write(
        "timm/config.json", json.dumps({"architecture": architecture, "model_args": arguments})
    )
    torch.save(model.state_dict(), yard.folder / "timm/pytorch_model.bin")
    # Among so many ReLUs, one often rounds to the other side of zero. On images this small that
    # moves the gradients below it by percents, as it does between timm in float32 and in float64.
    fused = str(architecture != "resnet50").lower()
    settings = f"run={{threads={torch.get_num_threads()},fused_kernels={fused}}}"
    result, after = one_step(yard, options | {"weights": "timm"}, settings)
    logits = model.to(memory_format=torch.channels_last)(normalized(IMAGES))
    assert_same_step(result, after, logits, dict(model.named_parameters()), tolerance=1e-3)
    for name, buffer in model.named_buffers():
        assert torch.allclose(after[name], buffer, atol=1e-4), name


def test_a_config_that_does_not_fit_is_refused_and_can_be_ignored(yard):
    save_file(one_step(yard, TINY)[1], yard.write("m/model.safetensors", b""))
    yard.write("m/config.json", '{"model_type": "bert"}')
    text = yard.fails("run", QUICKSTART, "model.net={use='vit',weights='m/model.safetensors'}")
    assert 'does not fit vit: it describes a model of the kind "bert"' in text
    one_step(yard, TINY | {"weights": {"path": "m", "config": False}})


@pytest.mark.parametrize("shard", SHARD_MODES)
def test_two_ranks_with_idle_experts_match_one(yard, shard):
    command = [
        SMALL,
        "model.net={routed_experts=48,top_k=1,expert_width=8,patch_size=14,depth=2,expert_layers=[0,1]}",
    ]
    command += [
        "run={steps=8,batch_size=5,log_every=1}",
        "dataset.val.limit=7",
        "optimizer.main.eps=1e-4",
    ]
    alone = yard.train(*command, "run.dir=alone")
    steps = {
        int(count) for name, count in alone.tensors("optimizer").items() if name.endswith(".step")
    }
    assert 0 in steps and len(steps) > 3
    run = yard.train(*command, f"run.shard={shard}", "--ranks", 2)
    for part in ("model", "optimizer"):
        assert_same_weights(run.tensors(part), alone.tensors(part))
    for ours, theirs in zip(run.figures(), alone.figures(), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)
