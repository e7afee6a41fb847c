"""The models that models.py times, as Trainyard is told to train them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.texts import BOOK, SMOL

RATE = 1e-4  # Both sides have AdamW at this constant rate, and otherwise its defaults.
NO_DROPOUT = "model.net={dropout=0,attention_dropout=0,head_dropout=0}"


@dataclass(frozen=True)
class Workload:
    title: str
    pipeline: str
    fields: str  # What the PyTorch twin needs of a batch.
    lap: int  # The steps of one turn.
    settings: tuple[str, ...] = ()
    unset: tuple[str, ...] = ()
    write_data: Callable[[Path], None] | None = None  # Into vars.data.
    # Further settings and fields, with which the twin can repeat Trainyard's losses.
    still: tuple[str, ...] = ()
    drawn: str = ""


def write_jpegs(folder: Path) -> None:
    from tests.bench.images import cut_jpegs

    cut_jpegs(folder)


def write_long_texts(folder: Path) -> None:
    """Each is cut to the same length, so that neither side has any padding."""
    words = BOOK.read_text().replace('"', "").split()
    rows = [f'"{" ".join(words[150 * i : 150 * i + 150])}",{"ab"[i % 2]}' for i in range(400)]
    folder.mkdir()
    (folder / "train.csv").write_text("\n".join(["text,label", *rows]))


def smollm(batch: int, length: int) -> Workload:
    text = f"use='text',files='{BOOK}',tokenizer='hf:{SMOL}',length={length}"
    return Workload(
        f"SmolLM2-135M, {batch} x {length:,} tokens",
        "llama/finetune.toml",
        "ids labels",
        1,
        (
            f"dataset.train={{{text}}}",
            f"run={{batch_size={batch},micro_batch_size={batch}}}",
            "callback.samples.enabled=false",
        ),
        ("dataset.train", "dataset.val", "model.lm.in.mask", "transform.conversation"),
    )


def fine_tuning(title: str, model: str, batch: int) -> Workload:
    settings = (f"vars.model=hf:{model}", f"run.batch_size={batch}")
    title = f"{title}, {batch} x 224 x 224"
    return Workload(title, "tasks/images.toml", "image label", 1, settings, (), write_jpegs)


def vit(title: str, sizes: str, batch: int, lap: int, *more: str) -> Workload:
    net = f"model.net={{image_size=28,channels=1,norm_eps=1e-6,{sizes}}}"
    settings = ("model.net.use=vit", net, f"run.batch_size={batch}", *more)
    return Workload(title, "quickstart.toml", "image label", lap, settings)


def recipe(name: str, fields: str, lap: int, *callbacks: str) -> Workload:
    settings = tuple(f"callback.{callback}.enabled=false" for callback in callbacks)
    return Workload(f"`{name}/small.toml`", f"{name}/small.toml", fields, lap, settings)


WIDE = "patch_size=4,width=192,depth=6,heads=3"
WORKLOADS = {
    "smollm": smollm(4, 256),
    "smollm_long": smollm(1, 2048),
    "vit_base": fine_tuning("ViT-B/16", "google/vit-base-patch16-224", 8),
    "distilbert": Workload(
        "DistilBERT, 16 x 128 tokens",
        "tasks/text.toml",
        "ids label",
        1,
        ("transform.encode.max_length=128",),
        write_data=write_long_texts,
        still=(NO_DROPOUT,),
    ),
    "resnet": fine_tuning("ResNet-18", "timm/resnet18.a1_in1k", 32),
    "vit192": vit("ViT of width 192, 64 x 50 tokens", WIDE, 64, 3),
    "llama": recipe("llama", "ids labels", 10, "samples"),
    "dit": Workload(
        **vars(recipe("dit", "image label", 10, "samples"))
        | {"still": ("model.net.class_dropout=0",), "drawn": "noise.noisy noise.time noise.target"}
    ),
    "vit64": vit(
        "ViT of width 64, 128 x 17 tokens", "patch_size=7,width=64,depth=4,heads=4", 128, 30
    ),
    "quickstart": Workload("The quickstart's net", "quickstart.toml", "image label", 80),
    "experts": vit(
        "The ViT of width 192 with 8 experts",
        f"{WIDE},routed_experts=8,top_k=2,shared_experts=0",
        64,
        2,
        "loss.balance={use='mean',weight=0.01,in={value='net.balance'}}",
    ),
    "phileo": recipe(
        "phileo",
        "view_1 view_2 target_1 target_2 coordinates clouds buildings buildings_weight "
        "land_cover land_cover_weight",
        8,
        "views",
        "patience",
    ),
    "textbind": recipe("textbind", "ids labels slots pictures", 30),
    "janus": recipe(
        "janus", "ids mask read read_slots drawn drawn_slots text_labels vqa_labels", 10, "drawings"
    ),
}
