"""Each task as its usual library trains it. A folder holds the parts `train` and `val`."""

import random
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn import metrics

DISTILBERT = "distilbert/distilbert-base-uncased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RESNET = "timm/resnet18.a1_in1k"
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def table(folder: Path, is_regression: bool, seed: int) -> float:
    """Accuracy or R² of scikit-learn's MLP, on scaled columns."""
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    train, val = (pd.read_csv(folder / f"{part}.csv") for part in ("train", "val"))
    network = MLPClassifier(max_iter=1000, random_state=seed)
    if is_regression:
        regressor = MLPRegressor(max_iter=1000, early_stopping=True, random_state=seed)
        network = TransformedTargetRegressor(regressor, transformer=StandardScaler())
    model = make_pipeline(StandardScaler(), network).fit(train.drop(columns="target"), train.target)
    return float(model.score(val.drop(columns="target"), val.target))


def trainer_settings(folder: Path, batch: int, epochs: int) -> dict[str, Any]:
    return {
        "output_dir": str(folder / "reference"),
        "per_device_train_batch_size": batch,
        "num_train_epochs": epochs,
        "optim": "adamw_torch_fused",
        "save_strategy": "no",
        "report_to": [],
        "use_cpu": True,
        "disable_tqdm": True,
    }


def text(folder: Path, epochs: int, **settings: Any) -> tuple[float, float]:
    """The macro F1 of transformers' Trainer, and its samples per second after the first update."""
    import datasets
    import transformers as hf

    tokenizer = hf.AutoTokenizer.from_pretrained(DISTILBERT)
    frames = [pd.read_csv(folder / f"{part}.csv") for part in ("train", "val")]
    names = sorted(set(frames[0].label))
    train, val = (
        datasets.Dataset.from_dict(
            {
                **tokenizer(list(rows.text), truncation=True),
                "label": [*map(names.index, rows.label)],
            }
        )
        for rows in frames
    )
    marks: list[float] = []

    class Clock(hf.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            marks.append(time.perf_counter())

    hf.set_seed(0)
    trainer = hf.Trainer(
        hf.AutoModelForSequenceClassification.from_pretrained(DISTILBERT, num_labels=len(names)),
        hf.TrainingArguments(**trainer_settings(folder, 16, epochs) | settings),
        train_dataset=train,
        processing_class=tokenizer,
        callbacks=[Clock()],
    )
    trainer.train()
    result = trainer.predict(val)
    score = metrics.f1_score(result.label_ids, np.argmax(result.predictions, 1), average="macro")
    return score, 16 * (len(marks) - 1) / (marks[-1] - marks[0])


def fit(
    model: torch.nn.Module, batches: Any, loss: Any, optimizer: torch.optim.Optimizer, epochs: int
) -> float:
    """With a warm-up and a cosine. Returns the samples per second after the second update."""
    rates = [group["lr"] for group in optimizer.param_groups]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rates, epochs * len(batches), pct_start=0.1, cycle_momentum=False
    )
    marks = []
    for _ in range(epochs):
        for inputs, targets in batches:
            loss(model(inputs), targets).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            marks.append((time.perf_counter(), len(inputs)))
    return sum(count for _, count in marks[2:]) / (marks[-1][0] - marks[1][0])


def images(
    folder: Path, epochs: int, size: int, channels_last: bool = True, name: str = RESNET
) -> tuple[float, float]:
    """The accuracy of timm's model with timm's transforms, and its samples per second."""
    import timm.optim
    from torchvision.datasets import ImageFolder

    torch.manual_seed(0)
    classes = len(list((folder / "train").iterdir()))
    model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=classes)
    if channels_last:
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    config = timm.data.resolve_model_data_config(model) | {"input_size": size, "crop_pct": 1}
    augment = timm.data.create_transform(**config, is_training=True, scale=(0.5, 1), color_jitter=0)
    train = ImageFolder(folder / "train", augment)
    val = ImageFolder(folder / "val", timm.data.create_transform(**config))
    optimizer = timm.optim.create_optimizer_v2(model, "adamw", 1e-3, 0.05, fused=True)
    batches = torch.utils.data.DataLoader(train, 32, shuffle=True)
    rate = fit(model, batches, torch.nn.CrossEntropyLoss(label_smoothing=0.1), optimizer, epochs)
    model.eval()
    with torch.no_grad():
        hits = [model(x).argmax(1) == y for x, y in torch.utils.data.DataLoader(val, 32)]
    return torch.cat(hits).float().mean().item(), rate


def normalized(file: Path) -> torch.Tensor:
    return torch.tensor((np.array(Image.open(file)) / 255 - MEAN) / STD).permute(2, 0, 1).float()


def scenes(folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    files = sorted((folder / "images").iterdir())
    masks = [np.array(Image.open(folder / "masks" / f"{file.stem}.png")) for file in files]
    return torch.stack([normalized(file) for file in files]), torch.tensor(np.stack(masks)).long()


def segments(folder: Path, epochs: int) -> float:
    """The mean IoU of the U-Net of segmentation_models_pytorch, on the same encoder."""
    import segmentation_models_pytorch as smp
    import timm

    torch.manual_seed(0)
    draws = random.Random(0)
    model = smp.Unet("resnet18", encoder_weights=None, classes=4)
    model.encoder.load_state_dict(
        timm.create_model(f"hf-hub:{RESNET}", pretrained=True).state_dict()
    )

    def flipped(pairs: list[tuple[torch.Tensor, ...]]) -> Any:
        pairs = [
            tuple(x.flip(-1) for x in pair) if draws.random() < 0.5 else pair for pair in pairs
        ]
        return torch.utils.data.default_collate(pairs)

    def loss(logits: torch.Tensor, masks: torch.Tensor) -> Any:
        dice = smp.losses.DiceLoss("multiclass")(logits, masks)
        return torch.nn.functional.cross_entropy(logits, masks) + dice

    train = torch.utils.data.TensorDataset(*scenes(folder / "train"))
    batches = torch.utils.data.DataLoader(train, 8, shuffle=True, collate_fn=flipped)
    fit(model, batches, loss, torch.optim.AdamW(model.parameters(), 1e-3, fused=True), epochs)
    inputs, masks = scenes(folder / "val")
    model.eval()
    with torch.no_grad():
        found = torch.cat([model(some).argmax(1) for some in inputs.split(8)])
    return float(metrics.jaccard_score(masks.flatten(), found.flatten(), average="macro"))


def recall(model: Any, pairs: pd.DataFrame, k: int) -> float:
    first, second = (model.encode(list(pairs[name]), normalize_embeddings=True) for name in pairs)
    return float(metrics.top_k_accuracy_score(range(len(pairs)), first @ second.T, k=k))


def embeddings(folder: Path, epochs: int) -> float:
    """The recall at 1 of sentence-transformers, with in-batch negatives."""
    import datasets
    import sentence_transformers as st

    model = st.SentenceTransformer(MINILM, device="cpu")
    st.SentenceTransformerTrainer(
        model,
        st.SentenceTransformerTrainingArguments(
            **trainer_settings(folder, 32, epochs), warmup_steps=0.1
        ),
        train_dataset=datasets.Dataset.from_pandas(pd.read_csv(folder / "train.csv")),
        loss=st.sentence_transformer.losses.MultipleNegativesRankingLoss(model),
    ).train()
    return recall(model, pd.read_csv(folder / "val.csv"), 1)
