"""Each of the simulator's checks catches a planted fault."""

import json
import subprocess

import pytest

from tests.harness import BRIEF, QUICKSTART, ROOT, SIMULATED, arguments

TINY = [QUICKSTART, *BRIEF, "run.steps=2", "model.net.use=mlp"]
THROWN = {
    "mixed devices": "add mixes devices: a tensor of [4] is on the CPU",
    "two GPUs": "add mixes tensors on cuda:0 and cuda:1",
    "mixed types": "dot mixes the types",
    "missing operator": "CUDA has no kernel for histogram",
    "missing type": "CUDA has no mm for the type Long",
    "nondeterminism": "replication_pad2d_backward has no deterministic kernel",
    "bad index": "device-side assert",
    "read too early": "uses a tensor without waiting for",
    "written too early": "uses a tensor without waiting for sum",
    "download read too early": "it read NaN and then 1",
    "streams used well": "nothing was thrown",
}
FATAL = {
    "host read": "the host read or wrote device memory",
    "freed too early": "a tensor was freed while sum",
    "upload changed too early": "pinned memory was changed while an upload from it was under way",
}


def planted(*faults):
    return f"callback.planted={{use='planted',faults={json.dumps(faults)}}}"


def test_misuse_is_refused_with_its_place(yard):
    result = yard.train(*TINY, planted(*THROWN), env=SIMULATED).result
    for fault, message in THROWN.items():
        assert message in result[f"planted/{fault}"], fault
    assert "read_aside" in result["planted/read too early"]


@pytest.mark.parametrize("fault", FATAL)
def test_what_cannot_throw_ends_the_process(yard, fault):
    assert FATAL[fault] in yard.fails("run", *TINY, planted(fault), env=SIMULATED, status=1)


def test_collectives_that_do_not_match_are_caught(yard):
    run = yard.train(*TINY, planted("collectives differ"), "--ranks", 2, env=SIMULATED)
    message = run.result["planted/collectives differ"]
    assert "rank 0 calls all_reduce of 4 x Float, but rank 1 calls all_reduce of 5 x" in message


def test_waits_uploads_memory_and_kernels_are_counted_where_they_happen(yard):
    plain = yard.counted(*TINY).counts
    counts = yard.counted(*TINY, planted("waits and uploads", "attention")).counts
    assert (plain["syncs"], plain["pageable_uploads"]) == (0, 0)
    assert (counts["syncs"], counts["pageable_uploads"]) == (3, 1)
    assert counts["ops"] == sum(counts["sites"]["ops"].values()) > plain["ops"]
    assert plain["peak_bytes"] < 4 << 20 < counts["peak_bytes"] - plain["peak_bytes"] / 2
    sites = counts["sites"]
    assert all("wait_and_upload" in site for site in [*sites["syncs"], *sites["pageable_uploads"]])
    assert "addmm at model.net, in Mlp::forward" in sites["ops"]
    kernels = {name: counts["kernels"][f"{name} attention"] for name in ("cudnn", "flash", "math")}
    assert kernels == {"cudnn": 1, "flash": 1, "math": 2}
    assert counts["kernels"]["efficient attention"] == 1


def test_the_front_door_writes_the_counts(yard):
    command = [ROOT / "x", "sim", "--counts", "c.json", "run", *arguments(TINY)]
    result = subprocess.run(command, cwd=yard.folder, capture_output=True, text=True)
    assert result.returncode == 0 and "on cuda:0 (simulated H100)" in result.stderr, result.stderr
    counts = json.loads((yard.folder / "c.json").read_text())
    assert counts["ops"] > 0 and counts["peak_bytes"] > 0
    assert counts["syncs"] == counts["pageable_uploads"] == 0
