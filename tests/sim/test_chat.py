"""Adapters, packing and preferences on the simulated GPU, alone and with sharded parameters."""

import pytest

from tests.chat.rigs import CHAT, DPO, LORA, QLORA, SFT, on_all_rows, write_model
from tests.harness import SIMULATED, assert_same_weights
from tests.texts import conversations

CHATS = conversations(8, (1, 6))
ROWS = [
    {"prompt": a[:1], "chosen": a[1:], "rejected": b[1:]}
    for a, b in zip(CHATS[:4], CHATS[4:], strict=True)
]
STEPS = ["run={steps=4,batch_size=4,log_every=[{every=1,until=2},100]}", "vars.max_length=200"]
STEPS += ["optimizer.main={use='sgd',lr=0.02}", "checkpointer.main.every=100", "run.eval_every=100"]
CASES = {
    "packed qlora": [SFT, QLORA, CHAT / "packed.toml", "model.lm.added_tokens=['e']"],
    "dora and a teacher": [
        SFT,
        LORA,
        CHAT / "distil.toml",
        "model.lm.lora.dora=true",
        "vars.teacher=base",
    ],
    "dpo": [DPO],
    "some of the joined matrices": [SFT, LORA, "model.lm.lora.targets=['v_proj','gate_proj']"],
}


@pytest.mark.parametrize("case", CASES)
def test_it_trains_as_on_the_cpu_and_never_waits(yard, case):
    write_model(yard.folder / "base")
    words = [*CASES[case], *on_all_rows(yard, ROWS), *STEPS]
    expected = yard.train(*words, "run.precision=fp32")
    for precision in ("bf16", "fp16"):
        run = yard.counted(*words, f"run={{precision='{precision}',dir='{precision}'}}")
        assert run.column("train/loss")[0] == pytest.approx(expected.column("train/loss")[0], 0.02)
        assert run.counts["syncs"] == run.counts["pageable_uploads"] == 0, run.counts["sites"]
        assert "variable-length flash attention" in run.counts["whole_run"]["kernels"]
        assert "kernel" not in run.log

    layout = "run={shard='parameters',precision='fp32',dir='sharded'}"
    sharded = yard.train(*words, layout, "--ranks", 2, env=SIMULATED)
    assert_same_weights(sharded.tensors(), expected.tensors(), 2e-5)


def test_a_model_answers_on_a_gpu_as_on_the_cpu(yard):
    write_model(yard.folder / "base")
    yard.train(SFT, QLORA, *on_all_rows(yard, ROWS), "run.steps=1", "run.precision=fp32")
    words = ["generate", "run", "--prompt", "Hi", "--max-tokens", 5]
    assert yard(*words, env=SIMULATED).stdout == yard(*words).stdout
