"""The plugin `python`."""

import shutil
import subprocess

import pytest
import timm
from safetensors.torch import load_file

from tests.harness import BINARY, BRIEF, BUILD, QUICKSTART, ROOT, Run, assert_same_weights
from tests.parity.steps import overlay

HERE = str(ROOT / "tests/kit")
EXTRAS = {
    "callback.saboteur.use": "saboteur",
    "callback.ema": {"use": "ema", "decay": 0.5},
    "checkpointer.main": {"use": "safetensors", "every": 2},
}
TIMM = {"model_name": "resnet10t", "in_chans": 1, "num_classes": 10, "drop_rate": 0.2}


def timm_pipeline(yard):
    model = {"use": "python", "target": "timm:create_model", "arguments": TIMM, "outputs": "logits"}
    return [QUICKSTART, overlay(yard, EXTRAS | {"model.net": model}), *BRIEF]


def transformers_pipeline(yard):
    sizes = {
        "vocab_size": 16,
        "n_embd": 8,
        "n_layer": 1,
        "n_head": 2,
        "bos_token_id": 0,
        "eos_token_id": 0,
        "use_cache": False,
    }
    sizes |= dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.1)
    config = {"target": "transformers:GPT2Config", "arguments": sizes}
    tables = {
        "run": {"steps": 4, "batch_size": 7, "micro_batch_size": 4, "threads": 1},
        "dataset.train": {"use": "python", "target": "stages:Draws", "paths": HERE},
        "model.lm": {
            "use": "python",
            "target": "transformers:GPT2LMHeadModel",
            "arguments": {"config": config},
            "in": {"input_ids": "batch.ids"},
        },
        "loss.next": {
            "use": "python",
            "target": "stages:next_token",
            "paths": HERE,
            "in": {"logits": "lm.logits", "ids": "batch.ids"},
        },
        "optimizer.main": {"use": "sgd", "lr": 0.1, "momentum": 0.9},
    }
    return [overlay(yard, EXTRAS | tables)]


def assert_trained_alike(run, unbroken):
    assert "resuming" in run.log and "weights-ema.safetensors" in run.saved_bytes()
    assert run.saved_bytes() == unbroken.saved_bytes()
    early, late = unbroken.tensors(step=2), unbroken.tensors()
    assert all(
        (early[name] != late[name]).any()
        for name in late
        if name.endswith(("weight", "running_var"))
    )


# Each rank imports the model's library, which takes many seconds. So a few runs serve many checks.
def test_a_timm_model_trains_on_two_ranks_resumes_exactly_and_is_exported(yard):
    words = [*timm_pipeline(yard), "--ranks", 2]
    unbroken = yard.train(*words, "run.dir=unbroken")
    halfway = Run(shutil.copytree(unbroken.folder, yard.folder / "halfway"))
    shutil.rmtree(halfway.checkpoint(4))
    run = yard.train(*words, "run.dir=halfway")
    assert_trained_alike(run, unbroken)
    yard("export", run.folder, "net.safetensors", "--only", "net")
    timm.create_model(**TIMM).load_state_dict(load_file(yard.folder / "net.safetensors"))


def test_a_signal_workers_ranks_and_sharding_do_not_change_a_transformers_model(yard):
    words = transformers_pipeline(yard)
    spread = [*words, "run={workers=2,shard='parameters'}", "--ranks", 2]
    spread += ["model.lm={blocks='GPT2Block',recompute=true}"]
    unbroken = yard.train(*spread, "run.dir=unbroken")
    yard.fails("run", *spread, env={"PROBE_FAULT": "usr1@3"}, status=138)
    assert_trained_alike(yard.train(*spread), unbroken)
    alone = yard.train(*words, "run={workers=0,dir='alone'}")
    assert_same_weights(unbroken.tensors(), alone.tensors())


def test_declared_blocks_are_sharded_recomputed_and_compiled_without_changing_the_result(yard):
    net = {"use": "python", "target": "stages:Stack", "paths": HERE, "outputs": "logits"}
    words = [QUICKSTART, overlay(yard, {"model.net": net}), *BRIEF, "run.micro_batch_size=8"]
    words += ["optimizer.main={use='sgd',lr=0.1}"]
    plain = yard.train(*words, "run.dir=plain")
    words += ["model.net={blocks='Step',recompute=true}"]
    compiling = "model.net.compile={backend={target='stages:backend'}}"
    run = yard.train(*words, compiling, "run.shard=parameters", "--ranks", 2)
    assert_same_weights(run.tensors(), plain.tensors())
    assert "a graph is compiled" in run.log and "no model declares blocks" not in run.log
    assert "the first step has 0 bytes" in run.log and "has 0 bytes" not in plain.log

    text = yard.fails("run", *words, "model.net.arguments.cache=true", status=1)
    assert "the block steps.2 cannot be recomputed, because it was given a Cache" in text
    text = yard.fails("run", *words, "model.net.blocks=Stp", "run.dir=other", status=1)
    assert "`blocks` names Stp" in text and "ModuleList, Step" in text


def test_pytorchs_loss_equals_the_bundled_one(yard):
    wires = "in={input='net.logits',target='batch.label'}"
    theirs = yard.train(
        QUICKSTART,
        *BRIEF,
        "--unset",
        "loss.ce",
        f"loss.py={{use='python',target='torch.nn:CrossEntropyLoss',{wires}}}",
    )
    assert theirs.result["val/loss"] == pytest.approx(
        yard.train(QUICKSTART, *BRIEF).result["val/loss"], rel=1e-4
    )


def test_an_error_shows_its_stage_and_traceback(yard):
    text = yard.fails(
        "run",
        QUICKSTART,
        *BRIEF,
        f"loss.ce={{use='python',target='stages:broken',paths='{HERE}'}}",
        status=1,
    )
    assert "loss.ce" in text and 'stages.py", line' in text and "AttributeError" in text
    text = yard.fails(
        "run", QUICKSTART, *BRIEF, "model.net={use='python',target='absent:net'}", status=1
    )
    assert "model.net" in text and "No module named 'absent'" in text
    assert "MODULE:CALLABLE" in yard.fails(
        "check", QUICKSTART, "model.net={use='python',target='timm'}"
    )


def test_the_host_does_not_link_python():
    for file in (BINARY, BUILD / "lib/libtrainyard_runtime.so"):
        libraries = subprocess.check_output(["ldd", file], text=True)
        assert "libtorch_cpu" in libraries and "libpython" not in libraries
