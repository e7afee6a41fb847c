"""The quickstart's net, loss, optimizers and checkpoints against PyTorch's."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

from tests.harness import EMBEDDED, QUICKSTART
from tests.parity.twin import Convnet, normalized, read_set

IN_ORDER = [
    "dataset.train.shuffle=false",
    "dataset.train.transforms.flip.p=0",
    "model.net.weights=start.safetensors",
    "run.steps=20",
    "run.log_every=1",
    "optimizer.main.schedule.warmup=0",
    f"run.threads={torch.get_num_threads()}",
]


def twin_of(tensors):
    net = Convnet().eval()
    net.load_state_dict({name.removeprefix("net."): value for name, value in tensors.items()})
    return net


@pytest.fixture
def net(yard):
    torch.manual_seed(0)
    model = Convnet()
    save_file(model.state_dict(), yard.folder / "start.safetensors")
    return model


def batches():
    images, labels = read_set(EMBEDDED, "train")
    return list(zip(normalized(images).split(128), labels.split(128), strict=True))[:20]


def train(net, optimizer, smoothing=0.0):
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
    losses = []
    for x, y in batches():
        loss = functional.cross_entropy(net(x), y, label_smoothing=smoothing)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def assert_same_losses(run, losses, tolerance):
    gaps = [abs(a - b) for a, b in zip(run.column("train/loss"), losses, strict=True)]
    print("largest difference:", max(gaps))
    assert max(gaps) < tolerance


# At the quickstart's rate, one rounding that tips a max-pool grows to 1e-3 within 20 steps;
# PyTorch's own memory formats differ that much. So at that rate the free run is compared on equal
# kernels, and the fused kernels step by step, and in a free run at a gentler rate.


def test_twenty_steps_give_pytorchs_losses(yard, net):
    run = yard.train(QUICKSTART, *IN_ORDER, "model.net.fused=false")
    net.to(memory_format=torch.channels_last)
    assert_same_losses(run, train(net, torch.optim.AdamW(net.parameters(), 3e-3, fused=True)), 1e-4)


def test_twenty_fused_steps_give_pytorchs_losses(yard, net):
    sgd = 'optimizer.main={use="sgd",lr=1e-3,momentum=0.9,nesterov=true,weight_decay=1e-3}'
    run = yard.train(QUICKSTART, *IN_ORDER, sgd, "loss.ce.label_smoothing=0.1")
    optimizer = torch.optim.SGD(net.parameters(), 1e-3, 0.9, nesterov=True, weight_decay=1e-3)
    losses = train(net, optimizer, smoothing=0.1)
    assert losses[-1] < losses[0] - 0.1
    assert_same_losses(run, losses, 1e-4)


def test_each_fused_step_gives_pytorchs_loss_and_gradient_norm(yard, net):
    run = yard.train(QUICKSTART, *IN_ORDER, "checkpointer.main={every=1,keep=20}")
    losses, norms = [], []
    for step, (x, y) in enumerate(batches()):
        twin = twin_of(load_file(run.checkpoint(step) / "model.safetensors")) if step else net
        loss = functional.cross_entropy(twin.train()(x), y)
        losses.append(loss.item())
        gradients = torch.autograd.grad(loss, list(twin.parameters()))
        norms.append(torch.nn.utils.get_total_norm(gradients).item())
    assert_same_losses(run, losses, 1e-5)
    assert run.column("grad_norm") == pytest.approx(norms, rel=1e-3)


def test_the_twin_loads_the_checkpoint_and_agrees_with_eval_and_predict(yard):
    top3 = 'metric.top3={use="accuracy",k=3,in={logits="net.logits",target="batch.label"}}'
    run = yard.train(QUICKSTART, "run.steps=10", top3)
    images, labels = read_set(EMBEDDED, "t10k")
    with torch.no_grad():
        logits = twin_of(load_file(run.checkpoint() / "model.safetensors"))(normalized(images))

    figures = json.loads(yard("eval", run.folder).stdout)
    assert figures == {key: run.result[key] for key in figures}
    assert figures["val/loss"] == pytest.approx(
        functional.cross_entropy(logits, labels).item(), abs=1e-5
    )
    for k in (1, 3):
        hits = (logits.topk(k).indices == labels[:, None]).sum().item()
        assert figures[f"val/top{k}"] == pytest.approx(hits / 1000, abs=1e-3)

    output = yard("predict", run.folder, "--dataset", "val", "--output", "net.logits").stdout
    lines = [json.loads(line) for line in output.splitlines()]
    assert [line["index"] for line in lines] == list(range(1000))
    predicted = torch.tensor([line["net.logits"] for line in lines])
    torch.testing.assert_close(predicted, logits, atol=1e-4, rtol=0)


def test_the_exported_average_is_pytorchs(yard, net):
    run = yard.train(
        QUICKSTART,
        *IN_ORDER,
        'optimizer.main={use="sgd",lr=0.003,schedule="constant"}',
        'callback.average={use="ema",decay=0.9}',
        "run.eval_weights=ema",
    )
    yard("export", run.folder, "out/ema.safetensors", "--only", "net")
    yard("export", run.folder, "live.safetensors", "--weights", "live")
    assert (yard.folder / "live.safetensors").read_bytes() == run.saved_bytes()["model.safetensors"]

    swa = torch.optim.swa_utils
    average = swa.AveragedModel(net, multi_avg_fn=swa.get_ema_multi_avg_fn(0.9), use_buffers=True)
    average.update_parameters(net)
    optimizer = torch.optim.SGD(net.parameters(), 0.003)
    for x, y in batches():
        optimizer.zero_grad()
        functional.cross_entropy(net(x), y).backward()
        optimizer.step()
        average.update_parameters(net)

    exported = Convnet().eval()
    exported.load_state_dict(load_file(yard.folder / "out/ema.safetensors"))
    for name, expected in average.module.state_dict().items():
        if expected.is_floating_point():
            torch.testing.assert_close(exported.state_dict()[name], expected, atol=1e-4, rtol=0)
    images, labels = read_set(EMBEDDED, "t10k")
    loss = functional.cross_entropy(exported(normalized(images)), labels).item()
    assert run.result["val/loss"] == pytest.approx(loss, abs=1e-5)


def test_flips_are_torchs(yard):
    run = yard.train(QUICKSTART, "run.steps=1", "dataset.val.limit=3")
    images = read_set(EMBEDDED, "t10k")[0][:3]
    for direction, axis in (("horizontal", -1), ("vertical", -2)):
        flip = f'dataset.val.transforms=[{{use="flip",p=1,direction="{direction}"}}]'
        output = yard("predict", run.folder, "--dataset", "val", "--output", "batch.image", flip)
        flipped = [json.loads(line)["batch.image"] for line in output.stdout.splitlines()]
        assert flipped == images.flip(axis).tolist()
