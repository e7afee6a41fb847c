"""Each loss's value and gradient, against PyTorch, on one rank and on three."""

import pytest
import torch
from torch.nn import functional as f

from tests.compose.rigs import formula, idle, pipeline, rows
from tests.parity.steps import assert_gradients, save_tensors

DRAWS = torch.Generator().manual_seed(0)
N = 7  # So that the ranks' shares differ.
DATA = {
    "id": torch.arange(N),
    "label": torch.tensor([0, 5, -100, 2, 2, 1, 3]),
    "real": 2 * torch.randn(N, 6, generator=DRAWS),
    "soft": torch.randn(N, 6, generator=DRAWS).softmax(1),
    "flags": torch.randint(2, (N, 6), generator=DRAWS),
    "pixels": torch.randint(2, (N, 3), generator=DRAWS)
    .index_fill(1, torch.tensor(0), -100)
    .roll(1, 1),
    "kept": torch.tensor([1, 0, 1, 1, 0, 1, 1]),
}
WEIGHTS = [1, 0.5, 3, 0.1, 2, 1.5]


def dice(probabilities, masks):
    overlap = (probabilities * masks).sum(2)
    return (1 - (2 * overlap + 1) / (probabilities.sum(2) + masks.sum(2) + 1)).mean()


def dice_of_numbers(x):
    counts = (DATA["pixels"] >= 0)[:, None]
    masks = f.one_hot(DATA["pixels"].clamp(min=0), 2).mT
    return dice(x.view(N, 2, 3).softmax(1) * counts, masks * counts)


def simclr(x):
    z = f.normalize(torch.cat(x.chunk(2, 1)))
    logits = (z @ z.T / 0.3).fill_diagonal_(-torch.inf)
    return f.cross_entropy(logits, torch.arange(2 * N).roll(N))


def clip(x):
    logits = x[:, :3] @ x[:, 3:].T / 2
    return (f.cross_entropy(logits, DATA["id"]) + f.cross_entropy(logits.T, DATA["id"])) / 2


def distil(x):
    p, kept = (DATA["real"] / 3).softmax(1), DATA["kept"] == 1
    return 9 * f.kl_div((x / 3).log_softmax(1)[kept], p[kept], reduction="batchmean")


# The options, the inputs (x is [N, 6], and learns), and PyTorch's loss.
PAIR = {"first": "x[:, :3]", "second": "x[:, 3:]"}
LOSSES = [
    ("cross_entropy", {"class_weights": WEIGHTS, "label_smoothing": 0.1},
     {"logits": "x", "target": "label"},
     lambda x: f.cross_entropy(x, DATA["label"], torch.tensor(WEIGHTS), label_smoothing=0.1)),
    ("cross_entropy", {"class_weights": WEIGHTS}, {"logits": "x", "target": "soft"},
     lambda x: f.cross_entropy(x, DATA["soft"], torch.tensor(WEIGHTS))),
    ("cross_entropy", {"check_probabilities": False}, {"logits": "x", "target": "real"},
     lambda x: f.cross_entropy(x, DATA["real"])),
    ("binary_cross_entropy", {"pos_weight": WEIGHTS}, {"logits": "x", "target": "flags"},
     lambda x: f.binary_cross_entropy_with_logits(x, DATA["flags"].float(),
         pos_weight=torch.tensor(WEIGHTS))),
    ("binary_cross_entropy", {"pos_weight": 3}, {"logits": "x[:, :1]", "target": "kept"},
     lambda x: f.binary_cross_entropy_with_logits(x[:, 0], DATA["kept"].float(),
         pos_weight=torch.tensor(3))),
    ("kl_divergence", {"temperature": 3}, {"logits": "x", "target_logits": "real", "mask": "kept"},
     distil),
    ("l1", {}, {"prediction": "x", "target": "real"}, lambda x: f.l1_loss(x, DATA["real"])),
    ("huber", {"delta": 1.5}, {"prediction": "x", "target": "real"},
     lambda x: f.huber_loss(x, DATA["real"], delta=1.5)),
    ("dice", {}, {"logits": "x.view(-1, 2, 3)", "target": "pixels"}, dice_of_numbers),
    ("dice", {}, {"logits": "x[:, None]", "target": "flags"},
     lambda x: dice(x[:, None].sigmoid(), DATA["flags"][:, None])),
    ("info_nce", {"temperature": 0.3}, PAIR, simclr),
    ("info_nce", {"temperature": 2, "negatives": "other", "normalize": False}, PAIR, clip),
]  # fmt: skip


def stages(i, use, options, inputs):
    made = {port: text for port, text in inputs.items() if text not in DATA}
    wires = {
        port: f"made{i}.{port}" if port in made else f"batch.{inputs[port]}" for port in inputs
    }
    table = {"use": "embedding", "rows": N, "width": 6, "weights": "x.safetensors"}
    return {
        f"model.x{i}": table | {"in": {"ids": "batch.id"}},
        f"model.made{i}": formula({"x": f"x{i}.tokens"}, outputs=made),
        f"loss.l{i}": {"use": use, "in": wires, **options},
    }


@pytest.fixture
def x(yard):
    values = torch.randn(N, 6, generator=torch.Generator().manual_seed(1))
    save_tensors(yard, "x.safetensors", {"weight": values})
    return values


@pytest.mark.parametrize("ranks", [1, 3])
def test_losses_have_pytorchs_values_and_gradients(yard, x, ranks):
    tables = {"dataset.train": rows(**DATA)}
    for i, case in enumerate(LOSSES):
        tables |= stages(i, *case[:3])
    run = yard.train(pipeline(yard, tables, batch_size=N), "--ranks", ranks)
    gradients = {}
    for i, (use, *_, theirs) in enumerate(LOSSES):
        loss = theirs(leaf := x.clone().requires_grad_())
        assert run.result[f"train/l{i}"] == pytest.approx(loss.item(), rel=1e-5), (i, use)
        gradients[f"x{i}.weight"] = torch.autograd.grad(loss, leaf)[0]
    assert_gradients(run, dict.fromkeys(gradients, x), gradients)


def test_a_rank_without_samples_adds_no_negatives_and_micro_batches_are_warned_of(yard, x):
    tables = {"dataset.train": rows(id=torch.arange(2))} | stages(0, "info_nce", {}, PAIR)
    alone = yard.train(file := pipeline(yard, tables, batch_size=2), "run.dir=alone")
    spread = yard.train(file, "--ranks", 3)
    assert spread.result["train/loss"] == pytest.approx(alone.result["train/loss"], rel=1e-5)
    assert spread.tensors()["x0.weight"] == pytest.approx(alone.tensors()["x0.weight"], abs=1e-5)
    assert "micro-batches" not in spread.log
    assert (
        "negatives come only from its own"
        in yard.train(file, "run={micro_batch_size=1,dir='cut'}").log
    )


@pytest.mark.parametrize(
    ("use", "options", "inputs", "words"),
    [
        ("cross_entropy", {}, {"logits": "x", "target": "real"}, "use kl_divergence"),
        (
            "cross_entropy",
            {"class_weights": [1, 2]},
            {"logits": "x", "target": "label"},
            "has 2 values",
        ),
        ("binary_cross_entropy", {}, {"logits": "x[:, 0]", "target": "id"}, "a target is 2"),
        (
            "kl_divergence",
            {},
            {"logits": "x.view(-1, 2, 3)", "target_logits": "x.view(-1, 2, 3)"},
            "Set dim",
        ),
        ("l1", {}, {"prediction": "x", "target": "id"}, "the same shape"),
        (
            "dice",
            {"ignore_index": 9},
            {"logits": "x.view(-1, 2, 3)", "target": "pixels"},
            "-100 is out of bounds",
        ),
    ],
)
def test_a_target_that_would_be_misread_is_refused(yard, x, use, options, inputs, words):
    tables = idle() | {"dataset.train": rows(**DATA)} | stages(0, use, options, inputs)
    said = yard.fails("run", pipeline(yard, tables, batch_size=N), status=1)
    assert "loss.l0" in said and words in said
