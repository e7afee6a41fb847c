"""Every family on the simulated GPU, alone and with sharded parameters."""

import pytest

from tests.families.zoo import CASES, ONE_STEP, write_batch
from tests.harness import SIMULATED, Yard, assert_same_weights
from tests.parity.steps import assert_close, dumped, overlay

STEPS = ["run={steps=4,log_every=[{every=1,until=2},100]}", "optimizer.main.lr=0.003"]
STEPS += ["checkpointer.main={use='safetensors',every=100}"]
# No fused kernel of PyTorch caps the scores, as Gemma 2 does.
PLAIN = {"gemma2", "resnet", "resnet_basic"}


def assert_same_losses(run, expected, name):
    # Batch norm over so few values magnifies rounding: in PyTorch, bf16 moves these losses by 7%.
    share = 0.07 if CASES[name].use == "resnet" else 0.02
    key = f"train/{name}_loss"
    assert run.column(key) == pytest.approx(expected.column(key), rel=share, abs=0.01), name


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    """All of them in one pipeline, and that pipeline's run on the CPU."""
    yard = Yard(tmp_path_factory.mktemp("zoo"))
    write_batch(yard)
    tables = dict(ONE_STEP)
    for name, case in CASES.items():
        case.build(yard.folder / name)
        tables |= case.tables(name, name)
        if case.use == "resnet":
            tables[f"model.{name}"]["sync_batch_norm"] = True
    file = overlay(yard, tables)
    return yard, file, yard.train(file, *STEPS, "run.dir=cpu")


def test_each_trains_in_bf16_with_flash_attention_and_never_waits(zoo):
    yard, _, expected = zoo
    for name, case in CASES.items():
        file = overlay(yard, ONE_STEP | case.tables(name, name), f"{name}.toml")
        run = yard.counted(file, *STEPS, f"run={{precision='bf16',dir='runs/{name}'}}")
        assert_same_losses(run, expected, name)
        kernels = {key for key in run.counts["whole_run"]["kernels"] if key.endswith(" attention")}
        # cuDNN's is flash attention too, and PyTorch prefers it where shapes recur.
        assert kernels <= {
            "flash attention",
            "variable-length flash attention",
            "cudnn attention",
        }, name
        assert bool(kernels) == (name not in PLAIN), name
        assert run.counts["syncs"] == run.counts["pageable_uploads"] == 0, (
            name,
            run.counts["sites"],
        )


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_all_train_with_sharded_parameters(zoo, precision):
    yard, file, expected = zoo
    layout = f"run={{shard='parameters',precision='{precision}',dir='{precision}'}}"
    run = yard.train(file, *STEPS, layout, "--ranks", 2, env=SIMULATED)
    for name in CASES:
        assert_same_losses(run, expected, name)
    if precision == "fp32":
        assert_same_weights(run.tensors(), expected.tensors(), 2e-5)


@pytest.mark.parametrize("is_padded", [True, False])
def test_flash_attention_keeps_to_windows_and_rows(zoo, is_padded):
    """In fp16, whose rounding is far below what a wrong window would change."""
    yard = zoo[0]
    tables, outputs = dict(ONE_STEP), {}
    for name in ("mistral", "gemma3", "phi3", *["bert_bare"] * is_padded):
        tables |= CASES[name].tables(name, name)
        outputs[name] = f"{name}.hidden"
        if not is_padded:
            del tables[f"model.{name}"]["in"]["mask"]
    tables["model.dump"] = {"use": "dump", "in": outputs}
    file = overlay(yard, tables, f"{is_padded}.toml")
    expected = yard.train(file, "run.clip_grad_norm=1")
    on_cpu = dumped(yard)
    run = yard.train(file, "run={clip_grad_norm=1,precision='fp16'}", env=SIMULATED)
    for name, hidden in dumped(yard).items():
        assert_close(hidden, on_cpu[name], 5e-3)
    assert run.result["grad_norm"] == pytest.approx(expected.result["grad_norm"], rel=5e-3)
