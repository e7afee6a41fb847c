"""Initial weights, freezing, recomputation, precision and non-finite updates."""

import json
import time

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from tests.harness import BRIEF, QUICKSTART, SYNTHETIC, Run

STILL = [SYNTHETIC, "run.steps=1", "optimizer.main.lr=0"]


def test_weights_come_from_several_sources_renamed_picked_and_grown(yard):
    base = yard.train(SYNTHETIC, "run.dir=base").tensors()
    fresh = yard.train(*STILL).tensors()
    save_file(
        {"top.weight": np.full((2, 7), 5, np.float16), "blocks.0.bias": np.ones(7, np.float32)},
        yard.folder / "other.bin",
    )
    sources = """model.net.weights = [
        { path = "base@last", skip = ["head.*"] },
        { path = "other.bin", rename = { "top." = "head." }, only = "head.weight", grow = "head" },
        { path = "other.bin", rename = [['^blocks[.]\\d+', "side"]], only = "side.bias" },
    ]"""
    expected = base | {name: fresh[name] for name in ("net.head.weight", "net.head.bias")}
    expected["net.head.weight"][:2] = 5
    expected["net.side.bias"][:] = 1
    loaded = yard.train(*STILL, yard.write("w.toml", sources)).tensors()
    for name, tensor in expected.items():
        assert (loaded[name] == tensor).all(), name


def test_missing_misshapen_and_damaged_weights_are_errors(yard):
    path = yard.folder / "w.safetensors"
    save_file({"head.weight": np.zeros((2, 7), np.float32), "frist.bias": np.zeros(7)}, path)
    text = yard.fails("run", SYNTHETIC, "model.net.weights=w.safetensors")
    assert "head.weight has the shape [2, 7] in w.safetensors, but the model needs [3, 7]" in text
    assert "no source has first.bias" in text and "left over are frist.bias" in text
    assert "does not exist" in yard.fails("run", SYNTHETIC, "model.net.weights=absent")
    path.write_bytes(path.read_bytes()[:-1])
    text = yard.fails("run", SYNTHETIC, "model.net.weights=w.safetensors", status=1)
    assert "w.safetensors" in text and "truncated" in text
    path.write_bytes(path.read_bytes() + b"12")
    assert "leave a gap" in yard.fails(
        "run", SYNTHETIC, "model.net.weights=w.safetensors", status=1
    )
    yard.write("w.txt", "no tensors here")
    assert "in no format" in yard.fails("run", SYNTHETIC, "model.net.weights=w.txt", status=1)


def test_the_best_weights_of_a_run_are_those_that_it_validated(yard):
    words = ["callback.ema={use='ema',decay=0.9}", "run={eval_weights='ema',dir='r'}"]
    run = yard.train(SYNTHETIC, *words, "checkpointer.main.best={metric='val/loss',mode='min'}")
    score = yard.train(*STILL, "model.net.weights=r@best").result["val/loss"]
    assert score == min(run.column("val/loss"))
    live = yard.train(*STILL, "model.net.weights=r@last").saved_bytes()["model.safetensors"]
    assert live == run.saved_bytes()["model.safetensors"]


def test_of_a_run_that_gives_weights_only_the_weights_are_verified_and_only_once(yard):
    words = [QUICKSTART, *BRIEF, "model.net={use='mlp',hidden=[2048]}"]
    size = (yard.train(*words, "run.dir=r").checkpoint() / "model.safetensors").stat().st_size
    time.sleep(3)  # Nothing is remembered about a file that is younger.

    def bytes_read():
        counted = ["sh", "-c", '"$@" >/dev/null && cat /proc/$$/io', "sh"]
        return int(yard("eval", *words, "model.net.weights=r", prefix=counted).stdout.split()[1])

    assert bytes_read() - bytes_read() == pytest.approx(size, rel=0.1)


def test_a_tensor_of_an_unknown_type_matters_only_if_it_is_loaded(yard):
    tensors = {name[4:]: x for name, x in yard.train(*STILL).tensors().items()}
    for odd, status in (("scales", 0), ("head.bias", 1)):
        save_file(tensors | {odd: np.zeros(3, np.uint32)}, yard.folder / "w.safetensors")
        yard.write(
            "w.safetensors",
            (yard.folder / "w.safetensors").read_bytes().replace(b'"U32"', b'"F4" '),
        )
        text = yard("eval", SYNTHETIC, "model.net.weights=w.safetensors", status=status).stderr
    assert "head.bias" in text and "F4" in text


def test_eval_says_what_it_ignores(yard):
    text = yard("eval", yard.train(*STILL).folder, "callback.saboteur.peek=peek").stderr
    assert (
        "eval runs no callbacks, optimizers or loggers, so it ignores callback.saboteur.peek"
        in text
    )


def test_eval_of_a_pipeline_uses_its_weights(yard):
    run = yard.train(SYNTHETIC)
    figures = json.loads(yard("eval", SYNTHETIC, f"model.net.weights={run.folder}").stdout)
    assert figures["val/loss"] == run.result["val/loss"]
    assert "untrained" in yard("eval", SYNTHETIC).stderr


def test_frozen_modules_keep_their_bytes_and_their_statistics(yard):
    before = yard.train(QUICKSTART, *BRIEF, "run.dir=base").tensors()
    run = yard.train(QUICKSTART, *BRIEF, 'model.net={weights="base",freeze=["conv1","bn1"]}')
    for name, tensor in run.tensors().items():
        assert (tensor == before[name]).all() == name.startswith(("net.conv1", "net.bn1")), name
    assert not any("conv1" in name for name in run.tensors("optimizer"))


@pytest.mark.parametrize("extra", ["run.seed=0", "model.net.freeze=conv1", "run.precision=bf16"])
def test_recomputation_changes_no_byte(yard, extra):
    command = [QUICKSTART, *BRIEF, "model.net.dropout=0.3", "run.micro_batch_size=6", extra]
    plain = yard.train(*command, "run.dir=plain")
    assert yard.train(*command, "model.net.recompute=true").saved_bytes() == plain.saved_bytes()


def test_a_recomputed_block_cannot_lose_a_gradient_silently(yard):
    text = yard.fails("run", SYNTHETIC, "model.net={recompute=true,leak=true}", status=1)
    assert "neither an input nor a parameter of the block" in text


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_low_precision_follows_float32_with_float32_masters(yard, precision):
    command = [SYNTHETIC, "model.net.freeze=first", "optimizer.main.lr=0.01"]
    exact = yard.train(*command)
    run = yard.train(*command, f"run.precision={precision}", "run.cast_frozen=true")
    assert run.result["val/loss"] != exact.result["val/loss"]
    assert run.result["val/loss"] == pytest.approx(exact.result["val/loss"], rel=0.02)
    assert run.result["grad_norm"] == pytest.approx(exact.result["grad_norm"], rel=0.1)
    with safe_open(run.checkpoint() / "model.safetensors", "numpy") as file:
        types = [file.get_slice(f"net.{name}.weight").get_dtype() for name in ("first", "head")]
    assert types == [precision.upper().replace("FP", "F"), "F32"]


def test_the_loss_scale_backs_off_is_resumed_and_grows(yard):
    command = [
        SYNTHETIC,
        "run={precision='fp16',steps=2100,log_every=50,eval_every=9999}",
        "loss.fit.weight=100",
    ]
    command += ["optimizer.main.lr=1e-6", "checkpointer.main.every=9999"]
    unbroken = yard.train(*command, "run.dir=unbroken")
    scales = unbroken.column("loss_scale")
    assert scales[0] in (1024, 128, 16) and unbroken.column("skipped_updates")[0] == 0
    assert scales[-1] * 2 ** unbroken.result["skipped_updates"] == 2 * scales[0]
    yard.fails("run", *command, env={"PROBE_FAULT": "term@70"}, status=143)
    assert yard.train(*command).figures() == unbroken.figures()


def test_a_later_overflow_is_skipped_and_halves_the_loss_scale(yard):
    run = yard.train(SYNTHETIC, "run.precision=fp16", "dataset.train.infinite=[3]")
    skipped = run.column("skipped_updates")
    first = run.column("loss_scale")[0] * 2 ** skipped[0]
    assert skipped[-1] >= 4 and run.column("loss_scale") == [first / 2**n for n in skipped]


def test_a_non_finite_update_leaves_no_trace(yard):
    pixels = np.random.default_rng(0).normal(size=(12, 4, 4))
    pixels[5, 0, 0] = np.inf
    run = yard.train(
        QUICKSTART,
        f"dataset.train={{{yard.write_idx(pixels)},shuffle=false}}",
        "run={steps=3,batch_size=4,log_every=1,validate=[]}",
        "--unset",
        "checkpointer.main.best",
        "checkpointer.main.every=1",
        "callback.ema.use=ema",
    )
    assert run.column("skipped_updates") == [0, 1, 1] and "step 2 is skipped" in run.log
    for path in run.checkpoint(1).glob("*.safetensors"):
        assert (run.checkpoint(2) / path.name).read_bytes() == path.read_bytes()
    assert all(np.isfinite(tensor).all() for tensor in run.tensors().values())


@pytest.mark.parametrize(
    ("setting", "diagnosis"),
    [
        (f"dataset.train.infinite={list(range(47))}", "batch.x is not finite, among samples"),
        ("optimizer.main.lr=1e30", "loss.fit is the first node whose 'sum' is not finite"),
    ],
)
def test_a_streak_of_non_finite_updates_ends_the_run_with_a_diagnosis(yard, setting, diagnosis):
    text = yard.fails("run", SYNTHETIC, setting, "run={max_skipped_updates=6,dir='r'}", status=1)
    assert "6 updates in a row were not finite" in text and diagnosis in text
    assert Run(yard.folder / "r").steps() == [5]


def test_predict_runs_only_what_its_output_needs(yard):
    run = yard.train(QUICKSTART, *BRIEF)
    unlabelled = (
        'dataset.new={use="idx",images="${dataset.val.images}",limit=3,transforms="normalize"}'
    )
    predict = ["predict", run.folder, unlabelled, "--dataset", "new", "--output"]
    lines = yard(*predict, "net.logits").stdout.splitlines()
    assert [len(json.loads(line)["net.logits"]) for line in lines] == [10, 10, 10]
    assert "did you mean 'net.logits'" in yard.fails(*predict, "net.logit")
    assert "no weight set 'ema'" in yard.fails("export", run.folder, "out", "--weights", "ema")
