"""Four small models, and meshes to train them on."""

from tests.gpu.small import PIPELINES

# Plain SGD, since Adam would blow the rounding of a gradient near 0 up to a whole step.
COMMON = [
    "--unset",
    "optimizer.main",
    "optimizer.main={use='sgd',lr=0.05}",
    "optimizer.main.momentum=0.9",
]
COMMON += ["run={steps=4,batch_size=8,micro_batch_size=2,log_every=1,eval_every=100,threads=1}"]
COMMON += ["run={precision='fp32',clip_grad_norm=0.5}"]
COMMON += ["dataset.val.limit=4", "run.seed=1"]
COMMON += ["checkpointer.main={every=2,keep=2}"]

TEXT = [PIPELINES / "llama/small.toml", *COMMON, "vars.length=16", "callback.samples.enabled=false"]
PICTURES = [PIPELINES / "vit_moe/small.toml", *COMMON, "model.net={depth=2,expert_layers=[1]}"]
DENSE = ["model.net.routed_experts=0", "loss.balance.enabled=false", "metric.load.enabled=false"]
DIFFUSION = [PIPELINES / "dit/small.toml", *COMMON, "callback.samples.enabled=false"]
# The vocabulary of 258 does not divide by 4.
LLAMA = [*TEXT, "model.lm={width=32,depth=2,heads=8,kv_heads=4,mlp_width=48}"]
MODELS = {
    "llama": LLAMA,
    "experts": PICTURES,
    "vit": [*PICTURES, *DENSE],
    "dit": [*DIFFUSION, "model.net={depth=2,width=32,heads=4}", "optimizer.main.lr=0.5"],
}


def on_mesh(data, shard, tensor, mode="parameters"):
    mesh = f"data={data},shard={shard},tensor={tensor}"
    mode = mode if shard > 1 else "none"
    return [f"run={{shard='{mode}',mesh={{{mesh}}}}}", "--ranks", data * shard * tensor]
