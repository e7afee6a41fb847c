"""A gradient penalty through the bundled models is right, or is refused."""

import pytest
import torch

from tests.compose.rigs import formula, pipeline, rows
from tests.harness import ROOT

SIZES = {"width": 16, "depth": 1, "heads": 2}
VIT = {"use": "vit", "classes": 3, "image_size": 8, "patch_size": 4, "init_std": 0.3, **SIZES}
# The model, its input and its output. They are smooth, so that finite differences hold.
MODELS = {
    "vit": (VIT, "image", "logits"),
    "llama": (
        {"use": "llama", "vocab_size": 5, "mlp_width": 8, "init_std": 0.3, **SIZES},
        "embeddings",
        "hidden",
    ),
    "projector": ({"use": "projector", "widths": [16, 8, 4]}, "tokens", "tokens"),
}
PENALTY = formula({"y": "net.out", "x": "made.x"}, value="grad(y.cos(), x).square()")


def penalised(yard, name, penalty=PENALTY):
    model, port, output = MODELS[name]
    torch.manual_seed(0)
    tables = {
        "dataset.train": rows(x=torch.randn(4, *((3, 8, 8) if port == "image" else (5, 16)))),
        "model.made": formula({"x": "batch.x"}, outputs={"x": "x.requires_grad_()"}),
        "model.net": model | {"in": {port: "made.x"}},
        "loss.slope": penalty | {"in": {"y": f"net.{output}", "x": "made.x"}},
    }
    return pipeline(yard, tables, batch_size=4, steps=2, clip_grad_norm=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_a_short_step_lowers_the_penalty_by_what_its_gradient_says(yard, name):
    run = yard.train(penalised(yard, name), "optimizer.main.lr=100")  # A step of length 1e-3.
    before, after = run.column("train/loss")
    slope = sum(run.column("grad_norm")) / 2  # The mean of those at the step's two ends.
    assert before - after == pytest.approx(1e-3 * slope, rel=0.01)


def test_what_has_no_second_derivative_says_so(yard):
    said = yard.fails("run", penalised(yard, "vit"), "model.net.recompute=true", status=1)
    assert "remove `recompute`" in said
    unannounced = {"use": "python", "target": "stages:penalty", "paths": str(ROOT / "tests/kit")}
    said = yard.fails("run", penalised(yard, "vit", unannounced), status=1)
    assert "run.fused_kernels = false" in said
