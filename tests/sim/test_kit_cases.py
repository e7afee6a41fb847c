"""The GPU kit's benchmark, which has to work the first time that it meets a GPU."""

import re

import pytest
import torch

from tests.gpu.kit import bench, kernels, peers
from tests.gpu.kit.cases import CASES, REAL_SIZES, WARM_UP
from tests.harness import SIMULATED


@pytest.mark.parametrize("name", [name for name in CASES if "1b" not in name])
def test_each_family_trains_at_a_tiny_size(yard, name):
    case = CASES[name]
    run = yard.train(bench.write_pipeline(case, yard.folder), env=SIMULATED)
    speed = bench.speed_of(run.folder, run.log)
    assert speed["samples_per_second"] == pytest.approx(case.batch / speed["seconds_per_step"])
    assert speed["mfu"] > 0 and speed["peak_bytes"] > 16 * speed["parameters"]
    if name.startswith("llama"):
        rows = case.row_lengths()[WARM_UP * case.batch :]
        per_sample = speed["tokens_per_second"] / speed["samples_per_second"]
        assert per_sample == pytest.approx(sum(rows) / len(rows))


@pytest.mark.parametrize(
    ("name", "millions"),
    [("llama_135m_packed", 135), ("llama_1b_packed", 1236), ("vit_b16", 87), ("dit_xl2", 675)],
)
def test_the_real_sizes_are_the_published_ones_on_both_sides(yard, name, millions):
    text = yard("check", bench.write_pipeline(REAL_SIZES[name], yard.folder), "--parameters").stdout
    with torch.device("meta"):
        theirs = sum(x.numel() for x in peers.twin_of(REAL_SIZES[name]).parameters())
    assert re.findall(r"([\d,]+) trainable", text) == [f"{theirs:,}"]
    assert round(theirs / 1e6) == millions


def test_each_kernel_is_timed_with_the_bytes_that_the_simulator_sees(yard):
    run = yard.counted(kernels.write_pipeline(yard.folder))
    rates = kernels.rates_in(run.result, "NVIDIA H100 80GB HBM3")
    assert len(rates) == 18 and rates["copy"]["share_of_a_copy"] == 1
    swiglu = rates["swiglu"]
    assert swiglu["share_of_the_bandwidth"] == pytest.approx(swiglu["gigabytes_per_second"] / 3350)
    moved = run.counts["whole_run"]["sites"]["bytes_moved"]
    seen = sum(n for site, n in moved.items() if "Activate" in site and "checking" not in site)
    names = ["swiglu", "swiglu, backward", "bias and gelu", "bias and gelu, backward"]
    assert seen == pytest.approx(2 * sum(run.result[f"bytes/{name}"] for name in names), rel=0.05)
