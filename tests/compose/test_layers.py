"""`sequential` and its layers, against torch.nn."""

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.compose.rigs import formula, idle, pipeline, rows, starting_as
from tests.harness import assert_same_weights
from tests.parity.steps import assert_gradients, shaken


class Residual(nn.Sequential):
    def __init__(self, *layers, shortcut=()):
        super().__init__(*layers)
        self.count = len(layers)
        self.shortcut = nn.Sequential(*shortcut)

    def forward(self, x):
        return self.shortcut(x) + nn.Sequential(*list(self)[: self.count])(x)


class Positions(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(shape))

    def forward(self, x):
        return x + self.weight


class Causal(nn.TransformerEncoderLayer):
    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.size(1))
        return super().forward(x, mask, is_causal=True)


def layer(use, **options):
    return {"use": use, **options}


def networks():
    """For each: the shape of a sample, and each layer as it is written in TOML and in PyTorch."""
    block = {"nhead": 2, "dim_feedforward": 12, "dropout": 0}
    sparse = {"padding": "same", "groups": 2, "dilation": 2}
    wide = {"kernel_size": [3, 2], "stride": 2, "padding": 1}
    return {
        "dense": ([2, 3], [
            ("flatten", nn.Flatten()),
            (layer("linear", out_features=8), nn.Linear(6, 8)),
            ("batch_norm", nn.BatchNorm1d(8)),
            ("gelu", nn.GELU()),
            (layer("residual", layers=["layer_norm", layer("linear", out_features=8), "silu"]),
             Residual(nn.LayerNorm(8), nn.Linear(8, 8), nn.SiLU())),
            (layer("repeat", times=2, layers=[layer("linear", out_features=5, bias=False), "tanh"]),
             nn.Sequential(nn.Linear(8, 5, False), nn.Tanh(), nn.Linear(5, 5, False), nn.Tanh())),
            ("rms_norm", nn.RMSNorm(5)),
            (layer("expression", outputs={"y": "x.sin()"}),
             type("Sin", (nn.Module,), {"forward": staticmethod(torch.sin)})()),
        ]),
        "images": ([2, 8, 8], [
            (layer("conv2d", out_channels=4, **wide), nn.Conv2d(2, 4, **wide)),
            ("batch_norm", nn.BatchNorm2d(4)),
            ("relu", nn.ReLU()),
            (layer("conv_transpose2d", out_channels=6, output_padding=1, **wide),
             nn.ConvTranspose2d(4, 6, output_padding=1, **wide)),
            (layer("group_norm", num_groups=2), nn.GroupNorm(2, 6)),
            (layer("max_pool2d", kernel_size=2), nn.MaxPool2d(2)),
            (layer("residual", layers=[layer("conv2d", out_channels=4, kernel_size=3, **sparse)],
                   shortcut=[layer("conv2d", out_channels=4, kernel_size=1)]),
             Residual(nn.Conv2d(6, 4, 3, **sparse), shortcut=[nn.Conv2d(6, 4, 1)])),
            (layer("upsample", scale_factor=2, mode="bilinear"),
             nn.Upsample(scale_factor=2, mode="bilinear")),
            (layer("leaky_relu", negative_slope=0.2), nn.LeakyReLU(0.2)),
            (layer("avg_pool2d", kernel_size=3, stride=2), nn.AvgPool2d(3, 2)),
            (layer("adaptive_avg_pool2d", output_size=[2, 1]), nn.AdaptiveAvgPool2d((2, 1))),
            ("sigmoid", nn.Sigmoid()),
        ]),
        "signals": ([24], [
            (layer("reshape", shape=[1, 2, 3, -1]), nn.Unflatten(1, (1, 2, 3, 4))),
            (layer("conv3d", out_channels=3, kernel_size=2), nn.Conv3d(1, 3, 2)),
            (layer("flatten", start_dim=2), nn.Flatten(2)),
            (layer("conv_transpose1d", out_channels=2, kernel_size=3), nn.ConvTranspose1d(3, 2, 3)),
            ("tanh", nn.Tanh()),
            (layer("upsample", size=13), nn.Upsample(13)),
            (layer("conv1d", out_channels=4, kernel_size=2), nn.Conv1d(2, 4, 2)),
            (layer("avg_pool1d", kernel_size=2), nn.AvgPool1d(2)),
            (layer("max_pool1d", kernel_size=2), nn.MaxPool1d(2)),
            (layer("adaptive_avg_pool1d", output_size=2), nn.AdaptiveAvgPool1d(2)),
        ]),
        "tokens": ([48], [
            (layer("unflatten", unflattened_size=[3, 16]), nn.Unflatten(1, (3, 16))),
            ("position_embedding", Positions(3, 16)),
            (layer("transformer_block", **block),
             nn.TransformerEncoderLayer(16, batch_first=True, **block)),
            (layer("transformer_block", norm_first=True, activation="gelu", is_causal=True,
                   **block),
             Causal(16, batch_first=True, norm_first=True, activation="gelu", **block)),
        ]),
    }  # fmt: skip


def build(yard, penalty):
    """The tables of all networks, their tensors, and the gradients that PyTorch gives."""
    torch.manual_seed(0)
    tables, columns, before, gradients = {}, {}, {}, {}
    for name, (shape, pairs) in networks().items():
        net = shaken(nn.Sequential(*(module for _, module in pairs)))
        x = columns[name] = torch.randn(6, *shape)
        tables[f"model.{name}_x"] = formula(
            {"x": f"batch.{name}"}, outputs={"x": "x.requires_grad_()" if penalty else "x"}
        )
        tables[f"model.{name}"] = starting_as(yard, name, net) | {
            "use": "sequential",
            "shape": shape,
            "in": {"input": f"{name}_x.x"},
            "layers": [written for written, _ in pairs],
        }
        wires = {"y": f"{name}.output"} | ({"x": f"{name}_x.x"} if penalty else {})
        value = "grad(y.cos(), x).square().flatten(1).sum(1)" if penalty else "y.cos()"
        tables[f"loss.{name}_loss"] = formula(wires, value=value)
        with sdpa_kernel(SDPBackend.MATH):
            loss = net(x.requires_grad_()).cos()
        if penalty:
            loss = (
                torch.autograd.grad(loss.sum(), x, create_graph=True)[0].square().flatten(1).sum(1)
            )
        loss.mean().backward()
        before |= {f"{name}.{key}": tensor for key, tensor in net.state_dict().items()}
        gradients |= {f"{name}.{key}": tensor.grad for key, tensor in net.named_parameters()}
    return tables | {"dataset.train": rows(**columns)}, before, gradients


def assert_stepped(run, before, gradients):
    after = run.tensors()
    assert after.keys() == before.keys()
    for name, tensor in after.items():
        gradient = gradients.get(name)
        expected = before[name] if gradient is None else before[name] - gradient
        tolerance = 1e-5 + (0 if gradient is None else 1e-3 * gradient.abs().max())
        assert (torch.from_numpy(tensor) - expected).abs().max() <= tolerance, name


@pytest.mark.parametrize(("penalty", "recompute"), [(False, False), (False, True), (True, False)])
def test_every_layer_has_pytorchs_names_statistics_and_gradients(yard, penalty, recompute):
    tables, before, gradients = build(yard, penalty)
    settings = [f"model.{name}.recompute={str(recompute).lower()}" for name in networks()]
    assert_stepped(yard.train(pipeline(yard, tables, batch_size=6), *settings), before, gradients)


def test_embeddings_and_other_plugins_stand_in_the_list_and_shard(yard):
    torch.manual_seed(0)
    ids = torch.randint(9, (6, 3))
    mlp = nn.Sequential()
    mlp.fc1, mlp.relu, mlp.fc2 = nn.Linear(12, 7), nn.ReLU(), nn.Linear(7, 4)
    net = nn.Sequential(nn.Embedding(9, 4), nn.Flatten(), mlp, Residual(nn.Linear(4, 4)))
    layers = [layer("embedding", num_embeddings=9, embedding_dim=4), "flatten"]
    layers += [
        layer("mlp", hidden=[7], classes=4),
        layer("residual", layers=[layer("linear", out_features=4)]),
    ]
    model = {"use": "sequential", "shape": [3], "in": {"input": "batch.ids"}, "layers": layers}
    tables = {
        "dataset.train": rows(ids=ids),
        "model.net": model | starting_as(yard, "net", net),
        "loss.fit": formula({"y": "net.output"}, value="y.cos()"),
    }
    net(ids).cos().mean().backward()
    file = pipeline(yard, tables, batch_size=6)
    run = yard.train(file, "run.shard=parameters", "model.net.recompute=true", "--ranks", 2)
    before = {f"net.{name}": tensor for name, tensor in net.named_parameters()}
    assert_gradients(run, before, {name: tensor.grad for name, tensor in before.items()})
    assert "no model declares blocks" not in run.log


def test_dropout_acts_only_in_training_and_is_recomputed_alike(yard):
    layers = [layer("linear", out_features=200), layer("dropout", p=0.25)]
    tables = {
        "dataset.train": rows(x=torch.ones(8, 2)),
        "dataset.val": rows(x=torch.ones(8, 2)),
        "model.net": {
            "use": "sequential",
            "shape": [2],
            "in": {"input": "batch.x"},
            "layers": layers,
        },
        "loss.fit": formula({"y": "net.output"}, value="y.square()"),
        "metric.zeros": formula({"y": "net.output"}, value="y == 0"),
    }
    run = yard.train(file := pipeline(yard, tables, batch_size=8))
    assert (
        run.result["train/zeros"] == pytest.approx(0.25, abs=0.04) and run.result["val/zeros"] == 0
    )
    assert_same_weights(
        yard.train(file, "model.net.recompute=true", "run.dir=again").tensors(), run.tensors()
    )


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        (["flaten"], ["unknown model 'flaten'", "did you mean 'flatten'"]),
        ([layer("linear", out_feature=3)], ["did you mean 'out_features'"]),
        ([layer("conv2d", out_channels=2, kernel_size=3)], ["model.net.0", "[4]", "reshape"]),
        ([layer("residual", layers=[layer("linear", out_features=3)])], ["[3]", "[4]", "shortcut"]),
        (["relu", "splice"], ["model.net.1", "a layer takes one input"]),
    ],
)
def test_a_list_that_does_not_fit_is_refused_with_its_place(yard, layers, words):
    net = {"use": "sequential", "shape": [4], "in": {"input": "batch.x"}, "layers": layers}
    tables = idle() | {"dataset.train": rows(x=torch.ones(2, 4)), "model.net": net}
    said = yard.fails("run", pipeline(yard, tables, batch_size=2))
    assert "pipeline.toml:" in said and all(word in said for word in words), said
