"""The models that models.py times, as Trainyard is told to train them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    title: str
    pipeline: str
    fields: str  # Of a batch, which the PyTorch twin needs.
    steps: int  # Timed, after a quarter as many.
    settings: tuple[str, ...] = ()


def vit(sizes: str, batch: int) -> tuple[str, ...]:
    net = f"model.net={{image_size=28,channels=1,{sizes}}}"
    return ("model.net.use=vit", net, f"run.batch_size={batch}")


WIDE = "patch_size=4,width=192,depth=6,heads=3"
BALANCE = "loss.balance={use='mean',weight=0.01,in={value='net.balance'}}"
WORKLOADS = {
    "vit64": Workload(
        "ViT, width 64, depth 4, 16 tokens, batch 128",
        "quickstart.toml",
        "image label",
        80,
        vit("patch_size=7,width=64,depth=4,heads=4", 128),
    ),
    "vit192": Workload(
        "ViT, width 192, depth 6, 49 tokens, batch 64",
        "quickstart.toml",
        "image label",
        8,
        vit(WIDE, 64),
    ),
    "experts": Workload(
        "That ViT with 8 routed experts, top 2",
        "quickstart.toml",
        "image label",
        4,
        (*vit(f"{WIDE},routed_experts=8,top_k=2,shared_experts=0", 64), BALANCE),
    ),
    "llama": Workload(
        "llama/small.toml",
        "llama/small.toml",
        "ids labels",
        20,
        ("callback.samples.enabled=false",),
    ),
    "dit": Workload(
        "dit/small.toml", "dit/small.toml", "image label", 20, ("callback.samples.enabled=false",)
    ),
    "phileo": Workload(
        "phileo/small.toml",
        "phileo/small.toml",
        "view_1 view_2 target_1 target_2 coordinates clouds buildings buildings_weight "
        "land_cover land_cover_weight",
        20,
        ("callback.views.enabled=false", "callback.patience.enabled=false"),
    ),
    "textbind": Workload(
        "textbind/small.toml", "textbind/small.toml", "ids labels slots pictures", 60
    ),
    "janus": Workload(
        "janus/small.toml",
        "janus/small.toml",
        "ids mask read read_slots drawn drawn_slots text_labels vqa_labels",
        16,
        ("callback.drawings.enabled=false",),
    ),
}
