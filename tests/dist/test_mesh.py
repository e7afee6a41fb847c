"""A mesh does not change a run's result, and its checkpoints go to any other mesh."""

import functools
import json

import pytest
from safetensors.numpy import load_file

from tests.dist.meshes import LLAMA, MODELS, on_mesh
from tests.harness import (
    BRIEF,
    QUICKSTART,
    SIMULATED,
    Run,
    Yard,
    assert_same_weights,
    stopped_at,
)

BACKENDS = {"mpi": {}, "nccl": SIMULATED}
SABOTEUR = "callback.saboteur.use=saboteur"


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    @functools.cache
    def train(model, backend="mpi"):
        yard = Yard(tmp_path_factory.mktemp("alone"))
        return yard.train(*MODELS[model], SABOTEUR, env=BACKENDS[backend])

    return train


def assert_same_result(run, expected):
    for part in (path.stem for path in expected.checkpoint().glob("*.safetensors")):
        assert_same_weights(run.tensors(part), expected.tensors(part))
    for ours, theirs in zip(run.figures(), expected.figures(), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4, abs=1e-5)


# Each model stops on one mesh, and goes on on another. tests/long has every mesh for every model.
@pytest.mark.parametrize(
    ("model", "backend", "first", "second"),
    [
        ("llama", "mpi", (2, 2, 2), (1, 1, 4)),
        ("experts", "mpi", (1, 2, 2, "gradients"), (3, 1, 1)),
        ("vit", "mpi", (2, 1, 2), (1, 3, 1, "optimizer")),
        ("dit", "mpi", (1, 1, 4), (1, 2, 2)),
        ("llama", "nccl", (1, 2, 2), (2, 1, 1)),
        ("experts", "nccl", (1, 1, 2), (1, 2, 2, "optimizer")),
        ("vit", "nccl", (2, 2, 1, "gradients"), (1, 1, 2)),
        ("dit", "nccl", (2, 2, 2), (1, 1, 2)),
    ],
)
def test_meshes_give_one_processes_weights(yard, alone, model, backend, first, second):
    words, env = [*MODELS[model], SABOTEUR], BACKENDS[backend]
    stop = stopped_at(2)
    yard("run", *words, *on_mesh(*first), env=env | stop["env"], status=stop["status"])
    run = yard.train(*words, *on_mesh(*second), env=env)
    assert "from step 2" in run.log and "not split" not in run.log
    assert run.folder.name == alone(model, backend).folder.name
    assert_same_result(run, alone(model, backend))


@pytest.mark.parametrize(
    "options",
    [
        ["model.lm={tied=false,recompute=true}", "model.lm.lora={rank=2,dora=true}"],
        ["model.lm={use='causal_lm',experts=3,top_k=2,query_key_norm='all_heads',logit_cap=5}"],
        ["model.lm={use='causal_lm',attention_bias=true,mlp_bias=true,query_key_norm='each_head'}"],
        ["optimizer.main={use='lamb',lr=1e-3,eps=1e-2}"],
    ],
    ids=["adapters", "experts", "biases", "whole-tensors"],
)
def test_the_options_of_a_language_model_are_split_too(yard, options):
    words = [*LLAMA, *options]
    if "lamb" in options[0]:
        words = [word for word in words if "momentum" not in str(word)]
    expected = yard.train(*words, "run.dir=alone")
    assert_same_result(yard.train(*words, *on_mesh(1, 1, 2)), expected)


def test_kills_inside_a_save_change_no_byte(yard):
    words = [*LLAMA, "checkpointer.main={use='brittle',every=1}", *on_mesh(1, 2, 2)]
    unbroken = yard.train(*words, "run.dir=unbroken")
    # Each rank writes two files in a save. The first rank is the one that commits.
    for fault, kept in [("kill@1@3", []), ("kill@4@0", [1]), ("throw@3@2", [1, 2])]:
        yard("run", *words, "run.dir=r", env={"PROBE_SAVE_FAULT": fault}, status=(1, 137))
        assert Run(yard.folder / "r").steps() == kept
    run = yard.train(*words, "run.dir=r")
    assert run.saved_bytes() == unbroken.saved_bytes() and len(run.saved_bytes()) == 8
    assert run.figures() == unbroken.figures()
    assert not list(run.folder.glob("checkpoints/.*"))


def test_every_command_takes_a_sharded_checkpoint(yard, alone):
    whole = alone("dit")
    run = yard.train(*MODELS["dit"], SABOTEUR, *on_mesh(1, 2, 2), "run.dir=r")
    assert json.loads((run.checkpoint() / "manifest.json").read_text())["format"] == 2
    assert json.loads((whole.checkpoint() / "manifest.json").read_text())["format"] == 1

    for name, folder in [("ours", "r"), ("theirs", whole.folder)]:
        yard("export", folder, f"{name}.safetensors")
    exported = [load_file(yard.folder / f"{name}.safetensors") for name in ("ours", "theirs")]
    assert_same_weights(*exported)
    for ranks in ([], ["--ranks", 4]):
        loss = json.loads(yard("eval", "r", *ranks).stdout)["val/loss"]
        assert loss == pytest.approx(whole.result["val/loss"], rel=1e-5)

    fork = yard.train("r@2", "run.dir=fork", command="fork")
    assert_same_weights(fork.tensors(), whole.tensors())
    started = yard.train(*MODELS["dit"], "model.net.weights=r", "optimizer.main.lr=0")
    assert_same_weights(started.tensors(), run.tensors(), 0)
    longer = yard.train("r", "run.steps=5", "--ranks", 4, command="resume")
    assert "tensor = 2" in longer.log


def test_a_key_chooses_either_format(yard):
    words = [QUICKSTART, *BRIEF, SABOTEUR]  # Its kernels are stored channels last.
    whole = yard.train(*words, "run.dir=whole")
    words += ["checkpointer.main.host.sharded=true", "run.dir=r"]
    yard("run", *words, **stopped_at(2))
    assert "strides" in (Run(yard.folder / "r").checkpoint() / "manifest.json").read_text()
    assert_same_weights(yard.train(*words).tensors(), whole.tensors(), 0)

    run = yard.train(*LLAMA, *on_mesh(1, 1, 2), "checkpointer.main.host.sharded=false")
    assert set(run.saved_bytes()) == {"model.safetensors", "optimizer.safetensors"}
    assert run.tensors()["lm.model.embed_tokens.weight"].shape == (258, 32)


@pytest.mark.parametrize("place", [9, -1], ids=["header", "elements"])
def test_a_damaged_share_is_found_by_the_rank_that_reads_it(yard, place):
    words = [*LLAMA, SABOTEUR, "run.steps=6", *on_mesh(1, 1, 2)]
    unbroken = yard.train(*words, "run.dir=unbroken")
    yard("run", *words, "run.dir=r", **stopped_at(4))
    share = Run(yard.folder / "r").checkpoint() / "model-00001.safetensors"
    data = bytearray(share.read_bytes())
    data[place] ^= 1
    share.write_bytes(data)
    text = yard.fails("export", "r", "out.safetensors", status=1)
    assert "is damaged: model-00001.safetensors does not match its checksum" in text
    run = yard.train(*words, "run.dir=r")
    assert "set aside as damaged-step-00000004" in run.log and "from step 2" in run.log
    assert run.saved_bytes() == unbroken.saved_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*LLAMA, "run.mesh.tensor=3"], "heads"),
        ([*LLAMA, "run.mesh.tensor=8"], "kv_heads"),
        ([QUICKSTART, "run.mesh.tensor=2"], "split"),
        ([*LLAMA, "run.mesh={data=2,shard=2}", "--ranks", 6], "6"),
        ([*LLAMA, "run.mesh.tensor=2", "model.lm.lora.quantize=nf4"], "quantised matrices"),
    ],
)
def test_check_refuses_a_mesh_that_does_not_fit(yard, words, message):
    text = yard.fails("check", *words)
    assert message in text and "mesh" in text, text
