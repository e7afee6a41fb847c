"""Each small pipeline on a GPU, beside the same run on the CPU."""

import shutil

import pytest

from tests.gpu.device import IS_SIMULATED, KIND, ON_DEVICE
from tests.gpu.small import SMALL, command

TOLERANCES = {"fp32": 2e-3, "bf16": 3e-2, "fp16": 1e-2}
CAPTURED = ["quickstart", "llama", "vit_moe", "dit", "phileo"]  # The others vary in shape.


def losses(run):
    return run.column("train/loss") + run.column("val/loss")


def assert_never_waits(name, run):
    assert run.counts["update"] == 6 and run.counts["ops"] > 100
    assert run.counts["syncs"] == 0, run.counts["sites"]["syncs"]
    assert run.counts["pageable_uploads"] == 0, run.counts["sites"]["pageable_uploads"]
    assert "math attention" not in run.counts["whole_run"]["kernels"]
    assert ("graph launches" in run.counts["kernels"]) == (name in CAPTURED)
    streams = run.counts["whole_run"]["kernels"]["streams besides the default one"]
    assert streams == (2 if name in CAPTURED else 1)


@pytest.mark.parametrize("name", SMALL)
def test_a_pipeline_follows_the_cpu_in_each_precision(yard, name, record_property):
    words = command(yard, name)
    expected = yard.train(*words, "run={device='cpu',precision='fp32',dir='cpu'}")
    train = yard.counted if IS_SIMULATED else yard.train
    for precision, tolerance in TOLERANCES.items():
        run = train(*words, ON_DEVICE, f"run={{precision='{precision}',dir='{precision}'}}")
        gaps = [abs(a / b - 1) for a, b in zip(losses(run), losses(expected), strict=True)]
        record_property(precision, {"gap": max(gaps), "skipped": run.result["skipped_updates"]})
        assert run.result["skipped_updates"] == 0, precision
        assert max(gaps) < tolerance, precision
        assert "is not used" not in run.log and "attempt failed" not in run.log
        assert run.column("grad_norm")[0] == pytest.approx(
            expected.column("grad_norm")[0], rel=3 * tolerance
        )
        if IS_SIMULATED:
            print(name, precision, run.counts["ops"], "operators; losses within", max(gaps))
            assert_never_waits(name, run)


@pytest.mark.parametrize(("name", "precision"), [("phileo", "bf16"), ("lora", "fp16")])
def test_a_deterministic_run_with_resizing_or_ragged_rows_resumes_exactly(yard, name, precision):
    words = [*command(yard, name), ON_DEVICE, "callback.saboteur.use=saboteur"]
    words += [f"run={{steps=3,deterministic=true,precision='{precision}'}}"]
    unbroken = yard.train(*words, "run.dir=unbroken")
    yard.fails("run", *words, env={"PROBE_FAULT": "term@2"}, status=143)
    assert yard.train(*words).saved_bytes() == unbroken.saved_bytes()


if KIND != "simulated":

    @pytest.mark.skipif(KIND != "cuda", reason="compute-sanitizer needs a GPU")
    @pytest.mark.parametrize("name", ["lora", "janus", "dit", "vit_moe"])
    def test_compute_sanitizer_finds_nothing(yard, name):
        sanitizer = shutil.which("compute-sanitizer")
        assert sanitizer, "compute-sanitizer is not on PATH"
        prefix = [sanitizer, "--error-exitcode=9", "--report-api-errors=no"]
        words = [*command(yard, name), ON_DEVICE, "run={steps=2,precision='bf16'}"]
        env = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}  # So that it knows where each tensor ends.
        assert "0 errors" in yard("run", *words, prefix=prefix, env=env, seconds=300).stdout
