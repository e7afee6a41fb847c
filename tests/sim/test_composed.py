"""Formulas, layers, phases, losses, metrics and optimizers on the simulated GPU."""

import pytest
import torch

from tests.compose import test_layers, test_losses, test_metrics, test_optimizers, test_phases
from tests.compose.rigs import formula, idle, pipeline, rows
from tests.compose.test_examples import EXAMPLES
from tests.harness import SIMULATED, SYNTHETIC, assert_same_weights
from tests.parity.steps import save_tensors

# The first two updates are logged, and the next four are ordinary ones.
SHORT = "run={steps=7,eval_every=100,log_every=[{every=1,until=2},100],clip_grad_norm=1}"


def layers(yard):
    return [
        pipeline(yard, test_layers.build(yard, penalty=False)[0], batch_size=6),
        "optimizer.main.lr=0.01",
    ]


def losses(yard):
    save_tensors(yard, "x.safetensors", {"weight": torch.randn(test_losses.N, 6)})
    tables = {"dataset.train": rows(**test_losses.DATA)}
    for i, case in enumerate(test_losses.LOSSES):
        tables |= test_losses.stages(i, *case[:3])
    return [pipeline(yard, tables, batch_size=test_losses.N)]


def metrics(yard):
    tables = {
        key: x
        for key, x in test_metrics.cases()[0].items()
        if not key.endswith(("cro", "weighted"))
    }
    return [pipeline(yard, test_metrics.with_data(tables), batch_size=test_metrics.N)]


def optimizers(yard):
    tables = {"dataset.train": rows(x=torch.randn(8, 4))}
    for use, schedule in (("lion", "wsd"), ("lamb", "plateau"), ("muon", "constant")):
        model = {
            "use": "sequential",
            "shape": [4],
            "in": {"input": "batch.x"},
            "layers": test_optimizers.LAYERS,
        }
        tables[f"model.{use}"] = model
        tables[f"loss.{use}_loss"] = formula({"y": f"{use}.output"}, value="(y - 1) ** 2")
        tables[f"optimizer.{use}"] = {
            "use": use,
            "lr": 0.003,
            "params": f"{use}.*",
            "schedule": schedule,
            "host": {"layer_decay": 0.5},
        }
    return [pipeline(yard, tables, batch_size=8), "dataset.val=${dataset.train}"]


def phases(yard):
    return [test_phases.adversaries(yard, penalty=True)[0]]


def example(name):
    def words(_yard):
        return [EXAMPLES / f"{name}.toml", "run.batch_size=8", "dataset.val.limit=4"]

    return pytest.param(words, id=name)


CASES = [
    layers,
    losses,
    metrics,
    optimizers,
    phases,
    *map(example, ["distil", "gan", "simclr", "byol", "vae"]),
]


@pytest.mark.parametrize("case", CASES)
def test_a_run_follows_the_cpu_and_never_waits(yard, case):
    words = [*case(yard), SHORT, "checkpointer.main.every=100"]
    expected = yard.train(*words, "run={device='cpu',dir='cpu'}")
    for precision, tolerance in (("fp32", 2e-3), ("bf16", 0.1)):
        run = yard.counted(
            *words, f"run={{device='cuda',precision='{precision}',dir='{precision}'}}"
        )
        assert run.counts["update"] == 6 and run.result["skipped_updates"] == 0
        assert run.counts["syncs"] == 0, run.counts["sites"]["syncs"]
        assert run.counts["pageable_uploads"] == 0, run.counts["sites"]["pageable_uploads"]
        for key, value in expected.result.items():
            if (
                key.startswith(("train/", "val/"))
                and isinstance(value, float)
                and "top1" not in key
            ):
                assert run.result[key] == pytest.approx(value, rel=tolerance, abs=tolerance / 10), (
                    key
                )


@pytest.mark.parametrize("use", ["lion", "lamb", "muon"])
def test_an_update_that_is_not_finite_changes_nothing(yard, use):
    words = [SYNTHETIC, "--unset", "optimizer.main", f"optimizer.main={{use='{use}',lr=0.003}}"]
    words += ["run.steps=3", "dataset.train={infinite=[12],shuffle=false}"]
    run = yard.train(*words, "run.device=cuda", env=SIMULATED)
    assert run.result["skipped_updates"] == 1
    assert_same_weights(run.tensors(), yard.train(*words, "run.dir=cpu").tensors(), 2e-4)


def test_a_bad_target_after_the_first_micro_batch_is_never_trained_on(yard):
    tables = idle() | {"dataset.train": rows(target=torch.tensor([[0.5] * 64, [3.0] * 64]))}
    tables["loss.fit"] = {
        "use": "binary_cross_entropy",
        "in": {"logits": "idle.y", "target": "batch.target"},
    }
    run = yard.train(pipeline(yard, tables, batch_size=1, steps=4, device="cuda"), env=SIMULATED)
    assert run.result["skipped_updates"] == 2
