"""The GPU kit's benchmark, which has to work the first time that it meets a GPU."""

import re

import pytest
import torch

from tests.gpu.kit import bench, peers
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
