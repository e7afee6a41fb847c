"""Talking to a model, and exports that answer as it did: in transformers and in llama.cpp."""

import json
import subprocess

import gguf
import numpy as np
import pytest
import torch
import transformers as hf
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.chat.rigs import (
    CHATML,
    DPO,
    LORA,
    PROGRAMS,
    PUBLISHED,
    SFT,
    SPECIAL,
    TOOLS,
    call,
    on_all_rows,
    result,
    turns,
    write_model,
    write_tokenizer,
)
from tests.harness import ROOT
from tests.texts import BOOK, llama2_style

ROWS = [{"messages": turns("Name a bird.", "Wren.")}]
UNCHANGED = ["run.steps=1", "optimizer.main.lr=0", "run.batch_size=1"]


def greedy(model, tokenizer, messages, **options):
    inputs = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    ids = model.generate(**inputs, max_new_tokens=12, do_sample=False, **options)
    return tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :])


def test_generate_and_chat_answer_as_transformers_does(yard):
    model, tokenizer = write_model(yard.folder / "base", hidden_size=64)
    with (
        torch.no_grad()
    ):  # Only letters, so that an answer is the same tokens when it is read again.
        model.lm_head.weight[90:] = model.lm_head.weight[:64] = 0
    model.generation_config.repetition_penalty = 1.3
    model.save_pretrained(yard.folder / "base")
    system = [{"role": "system", "content": "Be brief."}]
    first = greedy(model, tokenizer, system + turns("Hi"))
    second = greedy(model, tokenizer, system + turns("Hi", first, "More?"))
    flags = ["--max-tokens", "12", "--system", "Be brief."]
    said = yard("generate", "base", "--prompt", "Hi", "--prompt", "Hi", *flags)
    assert said.stdout == f"{first}\n" * 2
    assert "the answer had not ended after 12 tokens" in said.stderr

    chat = yard.start("chat", SFT, "vars.model=base", *flags, stdin=subprocess.PIPE)
    for line, answer in (("Hi", first), ("More?", second), ("/reset\nHi", first)):
        print(line, file=chat.stdin, flush=True)
        assert chat.stdout.readline() == answer + "\n"
    assert chat.communicate()[0] == ""
    assert chat.returncode == 0

    ids = model.generate(**tokenizer("Hi", return_tensors="pt"), max_new_tokens=12, do_sample=False)
    raw = yard("generate", "base", "--prompt", "Hi", "--raw", *flags[:2]).stdout
    assert raw == tokenizer.decode(ids[0, 2:]) + "\n"
    assert "write hf:ORG/NAME" in yard.fails("chat", "org/name")


ROW = {
    "tools": TOOLS,
    "messages": [*turns("Q"), call(port="Cork"), result("6"), result("7"), *turns("", "A")[1:]],
}
GEMMA = ["<bos>", "<start_of_turn>", "<end_of_turn>", "<eos>"]


@pytest.mark.parametrize(
    ("template", "special", "words", "stops"),
    [
        (CHATML, SPECIAL, [], 258),
        ("gemma.jinja", GEMMA, [], [259, 258]),
        (
            "qwen3.jinja",
            SPECIAL,
            ["transform.conversation.template_variables.enable_thinking=false"],
            258,
        ),
        (None, SPECIAL[::-1], [], [258, 256]),
        (
            CHATML,
            SPECIAL,
            [
                ROOT / "configs/templates/llama2.toml",
                "transform.conversation.template=${vars.template}",
            ],
            258,
        ),
    ],
)
def test_an_export_has_the_template_and_the_stop_tokens_of_training(
    yard, template, special, words, stops
):
    source = (PUBLISHED / template).read_text() if str(template).endswith(".jinja") else template
    tokenizer = write_tokenizer(yard.folder / "base", source, special, bos_token=special[0])
    model, _ = write_model(yard.folder / "base", tokenizer=tokenizer)
    model.generation_config.update(do_sample=True, temperature=0.6)
    model.save_pretrained(yard.folder / "base")
    yard.train(SFT, *words, *on_all_rows(yard, [ROW]), *UNCHANGED)
    trained = json.loads(yard("predict", "run", "--dataset", "val", "--output", "batch.ids").stdout)
    yard("export", "run", "out")
    exported = hf.AutoTokenizer.from_pretrained(yard.folder / "out")
    assert exported.apply_chat_template(ROW["messages"], TOOLS)["input_ids"] == trained["batch.ids"]
    assert all(
        part in exported.decode(trained["batch.ids"]) for part in ("Cork", "High water", "7")
    )
    prompt = exported.apply_chat_template(turns("Q"), add_generation_prompt=True, tokenize=False)
    assert prompt.endswith("</think>\n\n") == (template == "qwen3.jinja")
    settings = hf.GenerationConfig.from_pretrained(yard.folder / "out")
    assert (settings.eos_token_id, settings.do_sample, settings.temperature) == (stops, True, 0.6)


def test_a_template_stays_as_it_is_when_no_row_has_tools(yard):
    write_model(yard.folder / "base")
    yard.train(SFT, *on_all_rows(yard, ROWS), *UNCHANGED)
    yard("export", "run", "out")
    assert hf.AutoTokenizer.from_pretrained(yard.folder / "out").chat_template == CHATML
    assert "it has no adapters" in yard.fails("export", "run", "no", "--format", "peft")
    assert "--dtype q8_0: expected float32" in yard.fails("export", "run", "no", "--dtype", "q8_0")
    assert "expected f16, bf16, q8_0" in yard.fails("export", "run", "no.gguf", "--dtype", "q4_0")
    assert not list(yard.folder.glob("no*"))


def llama_cpp(program, *words):
    command = [PROGRAMS / f"llama-{program}", *map(str, words)]
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def llama_cpp_odds(file, context):
    """The tokens of the book's first windows, and the log-probabilities in their second halves."""
    text, saved = file.with_suffix(".txt"), file.with_suffix(".logits")
    text.write_text(BOOK.read_text()[5000:5400])
    words = [
        "-c",
        context,
        "-b",
        context,
        "--chunks",
        1,
        "-t",
        1,
        "-ctk",
        "f32",
        "-ctv",
        "f32",
        "-fa",
        "off",
    ]
    llama_cpp("perplexity", "-m", file, "-f", text, "--kl-divergence-base", saved, *words)
    raw = saved.read_bytes()
    size = np.frombuffer(raw, np.int32, 1, 12)[0]
    ids = np.frombuffer(raw, np.int32, context, 20)
    rows = np.frombuffer(raw, np.uint16, offset=20 + 4 * context).reshape(context // 2 - 1, -1)
    scale, least = rows[:, :4].copy().view(np.float32).T[:, :, None]
    return torch.tensor(ids).long(), torch.tensor(rows[:, 4 : 4 + size] * scale + least)


def rope(kind, **options):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **options}}


LLAMA3 = rope(
    "llama3",
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=32,
)
YARN = rope("yarn", factor=4.0, original_max_position_embeddings=512)
LONG = rope("longrope", short_factor=[1.0, 1.5], long_factor=[2.0, 5.0], partial_rotary_factor=0.5)
WINDOW = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 7}
ROUTED = {"num_experts_per_tok": 2, "experts_implementation": "eager"}
ARCHITECTURES = [
    (
        "llama",
        "Llama",
        {"head_dim": 16, "tie_word_embeddings": True, "attention_bias": True, **LLAMA3},
    ),
    ("llama", "Mixtral", {"num_local_experts": 3, **ROUTED}),
    ("smollm3", "SmolLM3", {"num_hidden_layers": 4}),
    ("qwen2", "Qwen2", YARN | {"max_position_embeddings": 2048}),
    ("qwen3", "Qwen3", {"head_dim": 16}),
    (
        "qwen3moe",
        "Qwen3Moe",
        {"num_experts": 3, "moe_intermediate_size": 32, "norm_topk_prob": True, **ROUTED},
    ),
    ("olmo2", "Olmo2", {}),
    ("phi3", "Phi3", LONG | {"original_max_position_embeddings": 512}),
    ("gpt2", "GPT2", {"n_embd": 32, "n_layer": 2, "n_head": 2}),
    ("gemma2", "Gemma2", WINDOW | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    ("gemma3", "Gemma3", WINDOW | {"num_hidden_layers": 6}),
]


def export_gguf(yard, *flags):
    yard.train(SFT, *on_all_rows(yard, ROWS), *UNCHANGED)
    yard("export", "run", "model.gguf", *flags)
    return yard.folder / "model.gguf"


@pytest.mark.parametrize(
    ("architecture", "kind", "config"), ARCHITECTURES, ids=[a[1] for a in ARCHITECTURES]
)
def test_llama_cpp_computes_what_transformers_does(yard, architecture, kind, config):
    name = "GPT2LMHeadModel" if kind == "GPT2" else f"{kind}ForCausalLM"
    model, _ = write_model(yard.folder / "base", name, vocab_size=270, **config)
    file = export_gguf(yard, "--format", "gguf", "--dtype", "f32")
    assert gguf.GGUFReader(file).fields["general.architecture"].contents() == architecture
    ids, odds = llama_cpp_odds(file, 32)
    expected = model.eval()(ids[None]).logits[0, 16:-1].log_softmax(1)
    assert (odds - expected).abs().max() < 0.01


def test_each_type_has_the_bytes_of_the_gguf_library(yard):
    model, _ = write_model(yard.folder / "base", intermediate_size=40)
    weight = model.model.layers[0].mlp.up_proj.weight.detach().numpy()
    file = export_gguf(yard)
    for flag in ("f16", "bf16", "q8_0"):
        yard("export", "run", file, "--dtype", flag)
        kind = gguf.GGMLQuantizationType[flag.upper()]
        tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
        assert (
            tensors["blk.0.ffn_up.weight"].data.tobytes() == gguf.quantize(weight, kind).tobytes()
        )
        ids, odds = llama_cpp_odds(file, 32)
        assert (odds - model(ids[None]).logits[0, 16:-1].log_softmax(1)).abs().max() < 0.15


def test_a_model_that_llama_cpp_would_run_differently_is_refused(yard):
    write_model(yard.folder / "base", hidden_act="relu")
    yard.train(SFT, *on_all_rows(yard, ROWS), *UNCHANGED)
    assert "no architecture of llama.cpp computes" in yard.fails("export", "run", "model.gguf")


WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
WORDS += r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
SPLITS = {
    "gpt-2": [pre_tokenizers.ByteLevel(add_prefix_space=False)],
    "smollm": [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)],
    "qwen2": [pre_tokenizers.Split(Regex(WORDS % ""), "isolated"), BYTES],
    "llama-bpe": [pre_tokenizers.Split(Regex(WORDS % "{1,3}"), "isolated"), BYTES],
}


def learnt_tokenizer(name):
    if name == "default":
        return llama2_style()
    tokenizer = Tokenizer(models.BPE(ignore_merges=name == "llama-bpe"))
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        pre_tokenizers.Sequence(SPLITS[name]),
        decoders.ByteLevel(),
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=900, initial_alphabet=alphabet, special_tokens=["</s>"], show_progress=False
    )
    tokenizer.train_from_iterator([BOOK.read_text()[:40_000], "1234 1234 567" * 99], trainer)
    return tokenizer


@pytest.mark.parametrize("name", [*SPLITS, "default"])
def test_llama_cpp_makes_the_same_tokens(yard, name):
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=learnt_tokenizer(name), eos_token="</s>"
    )
    write_model(yard.folder / "base", tokenizer=tokenizer)
    file = export_gguf(yard)
    assert gguf.GGUFReader(file).fields["tokenizer.ggml.pre"].contents() == name
    text = BOOK.read_text()[9000:12000] + "</s>It's  1234567, é蝶😀\n\n end"
    words = ["-f", yard.write("text.txt", text), "--ids", "--no-bos", "--log-disable"]
    assert json.loads(llama_cpp("tokenize", "-m", file, *words)) == tokenizer.encode(
        text, add_special_tokens=False
    )


def test_a_later_stage_keeps_the_template_and_the_adapters_of_its_run(yard):
    write_model(yard.folder / "base")
    yard.write("mine.jinja", "{{ mood }}" + CHATML)
    words = ["transform.conversation={template_file='mine.jinja',template_variables.mood='Glad.'}"]
    first = yard.train(SFT, LORA, *on_all_rows(yard, [ROW]), *words, "model.lm.lora.alpha=64")
    again = json.loads(yard("eval", SFT, *on_all_rows(yard, [ROW], "run")).stdout)
    assert again["val/loss"] == first.result["val/loss"]

    pair = {"prompt": "Q", "chosen": "A", "rejected": "B"}
    words = [DPO, LORA, *on_all_rows(yard, [pair], "run"), "run.dir=later"]
    assert "trained its adapters with alpha = 64" in yard.fails("run", *words)
    yard.train(*words, "model.lm.lora.alpha=64")
    yard("export", "later", "out", "--format", "peft")
    text = hf.AutoTokenizer.from_pretrained(yard.folder / "out").apply_chat_template(
        turns("Q"), TOOLS, tokenize=False
    )
    assert text.startswith("Glad.")
    assert "High water" in text
    assert "nope does not exist" in yard.fails("run", *words, "vars.model=nope")
    words = ["generate", "later", "--prompt", "Q", "--max-tokens", 8]
    assert yard(*words).stdout != yard(*words, "--variables", '{"mood": "Very sad."}').stdout
