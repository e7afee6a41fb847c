"""Preferences beside TRL, distillation beside PyTorch, and packing beside unpacked rows."""

import copy
import json

import datasets
import peft
import pytest
import torch
import trl
from trl.experimental import cpo, orpo

from tests.chat.rigs import CHAT, CHATML, DPO, LORA, SFT, on_all_rows, write_model, write_tokenizer
from tests.harness import assert_same_weights, stopped_at
from tests.texts import chat_batch, conversations

CHATS = conversations(12, (1, 12))
PAIRS = [
    {"prompt": a[:1], "chosen": a[1:], "rejected": b[1:]}
    for a, b in zip(CHATS[:4], CHATS[4:8], strict=True)
]
ROWS = [{"messages": chat} for chat in CHATS]
STEADY = ["optimizer.main.lr=0.002", "optimizer.main.schedule={use='constant'}", "run.batch_size=4"]
TRL = {"learning_rate": 0.002, "lr_scheduler_type": "constant", "per_device_train_batch_size": 4}
TRL |= {"max_steps": 10, "logging_steps": 1, "save_strategy": "no", "report_to": [], "bf16": False}
TRL |= {"use_cpu": True, "gradient_checkpointing": False, "disable_tqdm": True}
SIMPO = {"loss_type": "simpo", "cpo_alpha": 0.0, "beta": 2.0, "simpo_gamma": 1.0}


def write_policy(yard):
    """TRL learns all that follows the prompt, so here nothing follows the stop token."""
    tokenizer = write_tokenizer(yard.folder / "base", CHATML.replace("<|im_end|>\n", "<|im_end|>"))
    return write_model(yard.folder / "base", tokenizer=tokenizer)


def trl_log(yard, trainer, config, model, tokenizer, **others):
    arguments = config(output_dir=str(yard.folder / "trl"), **TRL)
    rows = datasets.Dataset.from_list(PAIRS)
    made = trainer(
        model=model, args=arguments, train_dataset=rows, processing_class=tokenizer, **others
    )
    made.train()
    return made.state.log_history[:10]


@pytest.mark.parametrize("reference", ["copy", "initial", "base"])
def test_ten_steps_of_dpo_follow_trl(yard, reference):
    model, tokenizer = write_policy(yard)
    words, others = [], {"ref_model": copy.deepcopy(model)}
    if reference != "copy":
        model = peft.get_peft_model(
            model, peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
        )
        model.save_pretrained(yard.folder / "start")
        words, others = (
            [
                LORA,
                'model.lm.weights=["base","start"]',
                f"model.initial.host.weight_set={reference}",
            ],
            {},
        )
    theirs = trl_log(yard, trl.DPOTrainer, trl.DPOConfig, model, tokenizer, **others)
    run = yard.train(
        DPO, *words, *on_all_rows(yard, PAIRS), *STEADY, "run.epochs=10", "model.policy.chunk=9000"
    )
    for ours, key in (("loss", "loss"), ("reward_margin", "rewards/margins")):
        assert run.column(f"train/{ours}") == pytest.approx(
            [step[key] for step in theirs], 2e-3, 2e-4
        )
    assert run.column("train/reward_accuracy")[1:] == [
        step["rewards/accuracies"] for step in theirs[1:]
    ]
    assert json.loads(yard("eval", "run").stdout)["val/loss"] == run.result["val/loss"]


def test_simpo_follows_trl(yard):
    model, tokenizer = write_policy(yard)
    theirs = trl_log(
        yard, cpo.CPOTrainer, lambda **given: cpo.CPOConfig(**SIMPO, **given), model, tokenizer
    )
    run = yard.train(DPO, CHAT / "simpo.toml", *on_all_rows(yard, PAIRS), *STEADY, "run.epochs=10")
    assert run.column("train/loss") == pytest.approx([step["loss"] for step in theirs], 2e-3, 2e-4)


def test_orpo_adds_trls_odds_ratio_to_the_chosen_answers_loss(yard):
    model, tokenizer = write_policy(yard)
    first = trl_log(yard, orpo.ORPOTrainer, orpo.ORPOConfig, model, tokenizer)[0]
    figures = json.loads(yard("eval", DPO, CHAT / "orpo.toml", *on_all_rows(yard, PAIRS)).stdout)
    assert figures["val/loss"] == pytest.approx(
        -first["logps/chosen"] - 0.1 * first["log_odds_ratio"], 1e-5
    )
    assert figures["val/reward_margin"] == pytest.approx(first["rewards/margins"], abs=1e-5)


@pytest.mark.parametrize("reverse", [False, True])
def test_distillation_has_the_gradient_of_the_whole_logits(yard, reverse):
    student, tokenizer = write_model(
        yard.folder / "base", "Gemma2ForCausalLM", head_dim=8, final_logit_softcapping=2.0
    )
    teacher, _ = write_model(yard.folder / "teacher", seed=1, hidden_size=48, vocab_size=264)
    batch = chat_batch(tokenizer, CHATS[:4])
    counts = batch["labels"][:, 1:] >= 0
    out = student(**batch)
    ours, theirs = (
        (x.logits[:, :-1, :259][counts] / 2).log_softmax(1)
        for x in (out, teacher(batch["input_ids"]))
    )
    pair = (theirs.detach(), ours) if reverse else (ours, theirs.detach())
    loss = 0.5 * out.loss + 0.5 * 4 * torch.nn.functional.kl_div(
        *pair, reduction="batchmean", log_target=True
    )
    loss.backward()

    words = [
        *on_all_rows(yard, ROWS[:4]),
        "vars.teacher=teacher",
        "run.steps=1",
        "run.clip_grad_norm=1e9",
    ]
    words += [
        "optimizer.main={use='sgd',lr=1}",
        f"loss.distil={{temperature=2,chunk=2000,reverse={reverse}}}".lower(),
    ]
    assert "set vocab_size = 259" in yard.fails("eval", SFT, CHAT / "distil.toml", *words, status=1)
    run = yard.train(SFT, CHAT / "distil.toml", *words, "loss.distil.vocab_size=259")
    assert run.column("train/loss") == pytest.approx([loss.item()], 1e-5)
    stepped = {
        f"lm.{name}": (p - p.grad).detach().numpy() for name, p in student.named_parameters()
    }
    assert_same_weights(
        {name: x for name, x in run.tensors().items() if name.startswith("lm.")}, stepped
    )


LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [3.0] * 4}


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("LlamaForCausalLM", {}),
        ("MistralForCausalLM", {"sliding_window": 30}),
        ("Phi3ForCausalLM", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 90}),
        (
            "GPT2LMHeadModel",
            {
                "n_embd": 16,
                "n_layer": 1,
                "n_head": 2,
                "n_positions": 200,
                "resid_pdrop": 0.0,
                "embd_pdrop": 0.0,
                "attn_pdrop": 0.0,
            },
        ),
    ],
)
def test_packed_rows_give_the_update_of_unpacked_ones(yard, kind, config):
    write_model(yard.folder / "base", kind, **config)
    words = [
        *on_all_rows(yard, ROWS),
        "run.steps=1",
        "run.batch_size=12",
        "optimizer.main={use='sgd',lr=1}",
        "vars.max_length=300",
    ]
    plain = yard.train(SFT, *words)
    packed = yard.train(
        SFT, CHAT / "packed.toml", *words, "run.dir=packed", "run.micro_batch_size=2"
    )
    assert "12 samples fill 4 rows" in packed.log
    assert packed.column("train/loss") == pytest.approx(plain.column("train/loss"), 1e-6)
    assert_same_weights(packed.tensors(), plain.tensors())


def test_packing_is_a_function_of_the_position(yard):
    write_model(yard.folder / "base")
    rows = [*ROWS, {"messages": "none"}]
    words = [
        SFT,
        CHAT / "packed.toml",
        LORA,
        *on_all_rows(yard, rows),
        "vars.max_length=200",
        "run.validate=[]",
    ]
    words += [
        "--unset",
        "checkpointer.main.best",
        "dataset.packed.max_bad_samples=1",
        "run.epochs=2",
    ]
    words += ['callback.upset={use="saboteur"}']
    whole = yard.train(*words)
    assert "rows.jsonl:13" in whole.log
    yard("run", *words, "run.dir=other", "run.workers=2", **stopped_at(3))
    assert yard.train(*words, "run.dir=other", "run.workers=2").saved_bytes() == whole.saved_bytes()


def test_a_teacher_with_other_tokens_is_refused(yard):
    write_model(yard.folder / "base")
    write_model(
        yard.folder / "teacher",
        tokenizer=write_tokenizer(yard.folder / "teacher", special=["<a>", "<b>", "<c>"]),
    )
    said = yard.fails(
        "run", SFT, CHAT / "distil.toml", *on_all_rows(yard, ROWS), "vars.teacher=teacher"
    )
    assert 'model.teacher gives it "a vocabulary of 259 tokens' in said
