"""The kernels' own source: on the CPU, under the real compiler, and when one of them is wrong."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.gpu.kernels.probes import ONE_STEP, assert_errors_are_rounding
from tests.gpu.kit import bench
from tests.gpu.kit.cases import CASES
from tests.gpu.small import command
from tests.harness import BUILD, ROOT, SIMULATED, assert_same_weights

CHECKS = [*ONE_STEP, "callback.kernels.use=kernel_checks"]
KERNELS = set(re.findall(r'kName = "(\w+)"', (ROOT / "sdk/kernels/arguments.hpp").read_text()))
ARCHITECTURES = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100"]


def compile_for(architecture, options):
    """What the assembler says of a kernel, when NVRTC is given the source that the SDK holds."""
    nvrtc = ctypes.CDLL(str(next(Path(sys.prefix, "lib").glob("libnvrtc.so.*"))))
    source = (BUILD / "sdk/kernel_source.inc").read_bytes().strip()[len('R"cuda(') : -len(')cuda"')]
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernels.cu", 0, None, None)
    words = [*options.replace("sm_90", architecture).encode().split(), b"--ptxas-options=-v"]
    status = nvrtc.nvrtcCompileProgram(program, len(words), (ctypes.c_char_p * len(words))(*words))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, log.value.decode()
    return log.value.decode()


def test_each_kernel_agrees_with_float64_under_asan_and_compiles_without_spills(yard):
    runtime = ["clang++", "-print-file-name=libclang_rt.asan-x86_64.so"]
    libraries = [subprocess.check_output(runtime, text=True).strip(), "libemulator_asan.so"]
    env = SIMULATED | {"LD_PRELOAD": " ".join([*libraries, SIMULATED["LD_PRELOAD"]])}
    env["ASAN_OPTIONS"] = "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0"
    env["TRAINYARD_SIM_COMPILED"] = str(yard.folder / "compiled")
    run = yard.train(*CHECKS, env=env, seconds=600)
    assert "is not used" not in run.log
    assert_errors_are_rounding(run)

    # A kernel needs the most registers where it has the most tensors, in whole packs or not.
    fullest = {}
    for options in (yard.folder / "compiled").read_text().splitlines():
        name, fixed = re.search(r"KERNEL=(\w+) -DFIXED=(\S+)", options).groups()
        whole, *numbers = map(int, fixed.split(","))
        rank = (sum(map(bool, numbers)), numbers.count(2), options)
        fullest[name, whole] = max(rank, fullest.get((name, whole), rank))
    assert {name for name, _ in fullest} == KERNELS
    for *_, options in fullest.values():
        for architecture in ARCHITECTURES:
            log = compile_for(architecture, options)
            assert " 0 bytes stack frame, 0 bytes spill stores" in log, (architecture, options)


@pytest.mark.parametrize(
    ("fault", "dropped"),
    [
        ("barriers", {"norms", "the gradient of norms", "cross-entropy", "routing"}),
        ("Activate", {"activations"}),
        ("compiler", {"activations", "noise", "the update", "moving rows", "sums of gradients"}),
    ],
)
def test_a_wrong_kernel_is_dropped_with_a_warning_and_the_results_stay_right(yard, fault, dropped):
    env = SIMULATED | {"TRAINYARD_SIM_FAULT": fault}
    run = yard.train(*CHECKS, "callback.kernels.widths=[531]", env=env)
    warned = re.findall(r"warning: the fused kernel for (.*) is not used, because", run.log)
    assert dropped <= set(warned) and len(warned) == len(set(warned))
    assert fault != "Activate" or warned == ["activations"]
    assert_errors_are_rounding(run)


@pytest.mark.parametrize(
    ("name", "precision", "changes"),
    [
        ("llama", "fp32", "{attention_bias=true,mlp_bias=true,tied=true,pad_id=32,depth=2}"),
        ("llama", "bf16", "{tied=false,depth=2,freeze=['*.0.*.k_proj.*'],recompute=true}"),
        ("vit_moe", "fp32", "{attention='plain',positions='rotary',rotary_values=true}"),
        ("vit_moe", "bf16", "{recompute=true,top_k=4,routed_experts=4,drop_path=0.2}"),
        ("dit", "fp16", "{depth=2}"),
    ],
)
def test_each_gradient_with_the_kernels_follows_that_without(yard, name, precision, changes):
    words = [*command(yard, name), f"model.{'lm' if name == 'llama' else 'net'}={changes}"]
    words += [f"run={{steps=4,micro_batch_size=3,precision='{precision}'}}"]
    # The velocity is the sum of the gradients.
    words += ["optimizer.main={use='sgd',lr=0.05,momentum=0.9,groups=[]}"]
    ours = yard.train(*words, "run.dir=fused", env=SIMULATED)
    plain = yard.train(*words, "run.fused_kernels=false", env=SIMULATED)
    tolerance = {"fp32": 1e-4, "bf16": 5e-2, "fp16": 1e-2}[precision]
    assert ours.column("train/loss") == pytest.approx(
        plain.column("train/loss"), rel=tolerance / 10
    )
    found, expected = ours.tensors("optimizer"), plain.tensors("optimizer")
    for key in expected:
        # Such as a key's bias, which changes no attention, and has only rounding for a gradient.
        gap = np.linalg.norm(found[key] - expected[key]) - 1e-3 * tolerance
        assert gap <= tolerance * np.linalg.norm(expected[key]), key


def test_one_switch_turns_all_kernels_off(yard):
    env = {"TRAINYARD_SIM_COMPILED": str(yard.folder / "compiled")}
    words = [*command(yard, "vit_moe"), "run={fused_kernels=false,precision='bf16',steps=4}"]
    run = yard.counted(*words, env=env)
    assert not (yard.folder / "compiled").exists() and "the fused kernels are off" in run.log


@pytest.mark.parametrize(("name", "most"), [("llama_135m_packed", 40), ("vit_b16", 36)])
def test_a_block_takes_few_launches_and_no_casts(yard, name, most):
    def launches(depth):
        path = bench.write_pipeline(CASES[name], yard.folder)
        words = [f"model.net.depth={depth}", f"run={{steps=5,log_every=9,dir='{depth}'}}"]
        sites = yard.counted(path, *words).counts["sites"]["ops"]
        return sum(sites.values()), sum(n for site, n in sites.items() if "cast" in site)

    (few, casts), (many, more_casts) = launches(1), launches(7)
    print(name, "takes", (many - few) / 6, "launches for each block")
    assert 20 < (many - few) / 6 <= most and casts == more_casts


def test_an_expert_without_tokens_is_left_as_it_is(yard):
    words = [*command(yard, "vit_moe"), "model.net={routed_experts=64,top_k=1,patch_size=14}"]
    words += ["run={steps=5,batch_size=2}", "optimizer.main={use='sgd',lr=0.1,weight_decay=0.5}"]
    expected = yard.train(*words, "run.dir=cpu")
    steps = {int(x) for key, x in expected.tensors("optimizer").items() if key.endswith(".step")}
    assert {0, 1, 5} <= steps
    for number, extra in enumerate([[], ["optimizer.main.offload=true"], ["--ranks", 3]]):
        run = yard.train(*words, *extra, f"run.dir=gpu{number}", env=SIMULATED)
        assert_same_weights(run.tensors(), expected.tensors(), 1e-4)
        assert_same_weights(run.tensors("optimizer"), expected.tensors("optimizer"))
