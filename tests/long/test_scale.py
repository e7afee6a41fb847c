"""Every mesh for every model, an outage of a minute, Slurm's own signal, and files beyond 4 GiB."""

import itertools
import shutil
import time

import pytest

from tests.dist.meshes import MODELS, on_mesh
from tests.dist.test_mesh import BACKENDS, assert_same_result
from tests.dist.test_slurm import OVER_MPI, train_under_slurm
from tests.harness import SYNTHETIC, assert_same_weights
from tests.loading import load
from tests.stores.conftest import bucket, s3_port  # noqa: F401

MESHES = [
    mesh for mesh in itertools.product([1, 2, 4], repeat=3) if 1 < mesh[0] * mesh[1] * mesh[2] <= 8
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("model", MODELS)
def test_every_mesh_gives_one_processes_weights(yard, model, backend):
    expected = yard.train(*MODELS[model], env=BACKENDS[backend])
    worst = 0
    for mesh, mode in zip(MESHES, itertools.cycle(["parameters", "gradients", "optimizer"])):
        run = yard.train(
            *MODELS[model], *on_mesh(*mesh, mode), "run.dir=r", "--restart", env=BACKENDS[backend]
        )
        assert_same_result(run, expected)
        ours, theirs = run.tensors(), expected.tensors()
        worst = max(worst, *(abs(ours[name] - theirs[name]).max() for name in ours))
    print(f"{model}, {backend}: {len(MESHES)} meshes, within {worst:.1e}")


def test_a_store_that_is_down_for_a_minute(yard, bucket):  # noqa: F811
    since = []

    def breaks(sent):
        if b"step-00000010/optimizer" in sent and not since:
            since.append(time.monotonic())
        return since and time.monotonic() < since[0] + 60

    bucket.relay.breaks = breaks
    words = [SYNTHETIC, "checkpointer.main.every=5", "--ranks", 2]
    yard("run", *words, f"run.dir={bucket.url}/r")
    assert time.monotonic() > since[0] + 60
    assert_same_weights(bucket.run().tensors(), yard.train(*words).tensors(), 0)


def test_slurm_sends_the_signal_before_the_time_limit(yard):
    options = ["--ntasks-per-node=1", "--time=6"]
    train_under_slurm(yard, options, OVER_MPI, signal="sleep 100")


@pytest.mark.parametrize("use", ["json", "rows", "text"])
def test_a_file_of_more_than_4_gib(yard, use):
    rows, filler = 43_000, "x" * 100_000
    form = '{{"label": {0}, "text": "{1}"}}\n' if use == "json" else "{0},{1}\n"
    with (yard.folder / "large").open("w") as file:
        file.write("label,text\n" * (use == "rows"))
        file.writelines(form.format(row, f"{row} {filler}") for row in range(rows))
    assert (yard.folder / "large").stat().st_size > 2**32
    dataset = {"use": use, "files": "large", "split": [0, 0.1]}
    try:
        if use == "text":
            dataset |= {"tokenizer": "builtin:bytes", "length": 64, "limit": 100}
            assert (
                sum(
                    (ids == ord("x")).all()
                    for ids in load(yard, {"d": dataset}, ["ids"], seconds=1800)["ids"]
                )
                > 95
            )
        else:
            got = load(yard, {"d": dataset}, ["label", "text"], seconds=1800)
            assert max(got["label"]) > 42_960
            assert got["text"] == [f"{label} {filler}" for label in got["label"]]
    finally:
        shutil.rmtree(yard.folder)
