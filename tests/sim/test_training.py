"""What training on a GPU costs and says, seen through the simulator."""

import json

import numpy as np
import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from tests.gpu.small import PIPELINES, command
from tests.harness import BRIEF, QUICKSTART, SIMULATED, assert_same_weights

BF16 = "run.precision=bf16"
ORDINARY = "run={steps=3,log_every=100}"
LLAMA = [PIPELINES / "llama/small.toml", "callback.samples.enabled=false", "dataset.val.limit=2"]
LLAMA += ["run={steps=3,batch_size=2}", "vars.length=32"]


@pytest.mark.parametrize("side", ["right", "left"])
def test_padded_rows_take_flash_attention_and_leave_padding_out(yard, side):
    collator = f"dataset.train.collator={{use='pad',side='{side}'}}"
    words = [*command(yard, "lora"), collator, "run.steps=4", "callback.samples.enabled=false"]
    expected = yard.train(*words, "run={device='cpu',precision='fp32',dir='cpu'}")
    run = yard.counted(*words, BF16)
    assert run.counts["kernels"] == {"variable-length flash attention": 2 * 2}
    assert not any("cudnn" in kernel for kernel in run.counts["whole_run"]["kernels"])
    assert run.column("grad_norm") == pytest.approx(expected.column("grad_norm"), rel=0.05)


def test_a_large_vocabulary_is_one_chunk_and_keeps_its_small_gradients_in_fp16(yard):
    words = [*LLAMA, "model.lm={vocab_size=128256,width=8,heads=1,kv_heads=1,depth=1,tied=false}"]
    words += ["vars.length=64", "run.steps=2", "optimizer.main={use='sgd',lr=1,weight_decay=0}"]
    words += ["optimizer.main.groups=[]", "run.validate=[]", "--unset", "checkpointer.main.best"]
    start = yard.train(*words, "optimizer.main.lr=0").tensors()["lm.lm_head.weight"]
    exact = yard.train(*words).tensors()["lm.lm_head.weight"] - start
    run = yard.counted(*words, "run.precision=fp16")
    assert sum(n for site, n in run.counts["sites"]["ops"].items() if "CrossEntropy" in site) == 1
    unseen = slice(1000, None)  # Tokens that are never a label, each with a probability of 1e-5.
    gap = (run.tensors()["lm.lm_head.weight"] - start - exact)[unseen]
    assert np.linalg.norm(gap) < 0.01 * np.linalg.norm(exact[unseen])


@pytest.mark.parametrize("frozen", ["lora={rank=1}", "freeze=['model.layers']"])
def test_frozen_weights_never_reach_the_device_in_float32(yard, frozen):
    words = [*LLAMA, "vars.length=2", f"model.lm={{depth=12,width=256,{frozen}}}", BF16]
    run = yard.counted(*words, "run.cast_frozen=true", "optimizer.main.groups=[]")
    in_16_bits = 2 * int(run.log.split(" frozen")[0].split()[-1].replace(",", ""))
    assert in_16_bits < run.counts["whole_run"]["peak_bytes"] < 1.25 * in_16_bits


def test_the_host_does_not_launch_or_wait_for_each_tensor(yard):
    def costs(layers):
        words = [
            QUICKSTART,
            *BRIEF,
            ORDINARY,
            "callback.ema.use=ema",
            "optimizer.main.offload=true",
        ]
        counts = yard.counted(*words, f"model.net={{use='mlp',hidden={[8] * layers}}}").counts
        own = ("Ema::", "Gradients::store", "Snapshot")
        launches = [n for site, n in counts["sites"]["ops"].items() if any(x in site for x in own)]
        waits = counts["whole_run"]["sites"]["syncs"]
        saving = sum(n for site, n in waits.items() if "or saving" in site)
        return sum(launches), counts["syncs"], counts["pageable_uploads"], saving

    few, many = costs(2), costs(20)
    assert few == many and many[1:3] == (1, 0) and 0 < many[3] < 12


@pytest.mark.parametrize(
    ("settings", "kernel"),
    [
        ("precision='fp32'", "convolution, autotuned"),
        ("precision='tf32',deterministic=true", "convolution, TF32 allowed"),
    ],
)
def test_cudnn_follows_the_precision_and_determinism(yard, settings, kernel):
    run = yard.counted(QUICKSTART, *BRIEF, ORDINARY, f"run={{{settings}}}")
    assert run.counts["kernels"] == {kernel: 2}


def test_deterministic_padding_and_resizing_compute_the_same(yard):
    words = [*command(yard, "phileo"), "run.steps=1", "optimizer.main={use='sgd',lr=0.1}"]
    expected = yard.train(*words, "run.dir=cpu")
    run = yard.train(*words, "run.deterministic=true", env=SIMULATED)
    assert_same_weights(run.tensors(), expected.tensors())


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("quickstart", "model.net.classes=3", "The logits have 3 classes; give the model more"),
        ("llama", "model.lm.vocab_size=50", "but vocab_size is 50"),
        ("dit", "model.net.classes=2", "is out of the range 0 to 1"),
    ],
)
def test_a_label_out_of_range_is_explained(yard, name, change, message):
    assert message in yard.fails("run", *command(yard, name), change, env=SIMULATED, status=1)


@pytest.mark.parametrize(
    ("megabytes", "changes", "place"),
    [
        (0.1, [], "model.net: "),
        (2, [], "optimizer.main: "),
        (20, ["run.batch_size=512", "dataset.train.limit=512"], "model.net (given image"),
        (
            100,
            ["model.last={use='greedy',in={x='net.logits'}}", "loss.ce.in.logits=last.y"],
            "the backward pass of model.last: ",
        ),
    ],
)
def test_running_out_of_memory_names_the_node_and_the_remedies(yard, megabytes, changes, place):
    env = SIMULATED | {"TRAINYARD_SIM_MEMORY": str(megabytes * 1e6)}
    text = yard.fails("run", QUICKSTART, *BRIEF, *changes, env=env, status=1)
    assert f"error: {place}" in text and "out of memory" in text
    assert "run.micro_batch_size" in text and "run.shard" in text


def pytorch_flops():
    """Of one update of LLAMA. PyTorch counts all of a causal attention, and Trainyard half."""
    sizes = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 4}
    sizes |= {"vocab_size": 258, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, attn_implementation="eager")
    ids = torch.zeros(2, 32, dtype=torch.long)
    with FlopCounterMode(display=False) as counter:
        transformers.LlamaForCausalLM(config)(ids, labels=ids).loss.backward()
    return counter.get_total_flops() - counter.get_flop_counts()["Global"][torch.ops.aten.bmm] / 2


@pytest.mark.parametrize("extra", ["model.lm.recompute=false", "model.lm.recompute=true"])
def test_tokens_memory_and_the_share_of_the_peak_are_logged_and_shown(yard, extra):
    run = yard.counted(*LLAMA, BF16, extra, "model.lm.vocab_size=258")
    last = run.result
    assert last["time/tokens_per_second"] == pytest.approx(32 * last["time/samples_per_second"])
    assert last["time/device_peak_bytes"] == run.counts["whole_run"]["peak_bytes"]
    flops = 1e12 * last["time/tflops"] / last["time/steps_per_second"]
    assert flops == pytest.approx(pytorch_flops(), rel=0.01)
    assert last["time/mfu"] == pytest.approx(last["time/tflops"] / 989)
    assert " tokens/s  0.0" in run.log and " GB  MFU 0%" in run.log


def test_convolutions_count_and_a_peak_can_be_given(yard):
    last = yard.train(QUICKSTART, *BRIEF, "run.peak_tflops=0.5", env=SIMULATED).result
    first, second, dense = 28 * 28 * 16 * 9, 14 * 14 * 32 * 16 * 9, 7 * 7 * 32 * 128 + 128 * 10
    flops = 1e12 * last["time/tflops"] / last["time/samples_per_second"]
    assert flops == pytest.approx(2 * (2 * first + 3 * second + 3 * dense))
    assert last["time/mfu"] == pytest.approx(2 * last["time/tflops"])
    assert "time/tokens_per_second" not in json.dumps(last)


def test_a_run_on_the_cpus_of_a_gpu_machine_says_so(yard):
    yard.write("bin/nvidia-smi", "#!/bin/sh\necho GPU 0").chmod(0o755)
    driver = {"PATH": str(yard.folder / "bin")}
    words = [QUICKSTART, *BRIEF]
    assert "TRAINYARD_TORCH=cuda" in yard.train(*words, env=driver).log
    hidden = driver | SIMULATED | {"TRAINYARD_SIM_DEVICES": "0"}
    assert "CUDA_VISIBLE_DEVICES" in yard.train(*words, env=hidden).log
    assert "GPU" not in yard.train(*words, "run.device=cpu", env=driver).log
    assert "GPU" not in yard.train(*words, env={"PATH": str(yard.folder)}).log
