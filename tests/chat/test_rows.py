"""Conversations in the forms that people keep them in, and what is said about them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.chat.rigs import (
    DPO,
    PUBLISHED,
    SFT,
    TIDES,
    TOOLS,
    call,
    on_all_rows,
    rendered,
    result,
    turns,
    unmarked,
    write_model,
    write_tokenizer,
)
from tests.harness import ROOT

QWEN = {"template_file": str(PUBLISHED / "qwen2_5.jinja")}
USER, ANSWER = "<|im_start|>user\n{}<|im_end|>\n", "<|im_start|>assistant\n⟦{}<|im_end|>⟧\n"
SIMPLE = USER.format("Q") + ANSWER.format("A")
LATER = unmarked(SIMPLE) + USER.format("R") + ANSWER.format("B")
PARTS = [{"type": "text", "text": "Q"}, {"type": "text", "text": ""}]
SHAREGPT = [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]
FORMS = [
    ({"messages": turns("Q", "A")}, SIMPLE),
    ({"messages": json.dumps(turns("Q", "A"))}, SIMPLE),
    ({"messages": turns(PARTS, ["A"])}, SIMPLE),
    ({"conversations": SHAREGPT, "system": None, "tools": ""}, SIMPLE),
    ({"prompt": "Q", "completion": "A"}, SIMPLE),
    ({"instruction": "Q", "input": "", "output": "A"}, SIMPLE),
    ({"instruction": "Q", "input": "I", "output": "A"}, SIMPLE.replace("Q", "Q\n\nI")),
    ({"instruction": "R", "output": "B", "history": [["Q", "A"]]}, LATER),
    ({"prompt": turns("Q", "A", "R"), "completion": turns("", "B")[1:]}, LATER),
    ({"messages": [m | {"weight": int(m["content"] == "B")} for m in turns(*"QARB")]}, LATER),
    (
        {"system": "S", "prompt": "Q", "completion": "A"},
        "<|im_start|>system\nS<|im_end|>\n" + SIMPLE,
    ),
]
PAIRS = [
    {"messages": turns("Q", "A"), "chosen": "A", "rejected": "B"},
    {"prompt": "Q", "chosen": turns("Q", "A"), "rejected": "B"},
    {"prompt": "Q", "chosen": "A", "rejected": "B"},
    {"prompt": turns("Q"), "chosen": turns("", "A")[1:], "rejected": turns("", "B")[1:]},
    {
        "prompt": "Q",
        "chosen": turns("Q", "A"),
        "rejected": turns("Q", "B"),
        "messages": turns(*"QA"),
    },
    {
        "conversations": SHAREGPT[:1],
        "chosen": SHAREGPT[1],
        "rejected": {"from": "gpt", "value": "B"},
    },
]


def test_each_form_of_a_row_gives_the_same_tokens_and_no_warning(yard):
    tokenizer = write_tokenizer(yard.folder / "base")
    shared = {"chosen": turns(*"QARB"), "rejected": turns(*"QARC")}
    groups = [({}, [row for row, _ in FORMS]), ({"use": "preference"}, [*PAIRS, shared])]
    texts, warnings = rendered(yard, tokenizer, groups)
    pairs = [SIMPLE + SIMPLE.replace("⟦A", "⟦B")] * len(PAIRS) + [LATER + LATER.replace("B", "C")]
    assert texts == [text for _, text in FORMS] + pairs
    assert "warning" not in warnings


ARGUMENTS = {"port": "Cork", "depth": 48.8583701, "when": None, "days": [1, 2.5, True]}
WITH_TOOLS = {
    "tools": TOOLS,
    "messages": [*turns("Q"), call(**ARGUMENTS), result("6"), *turns("", "A")[1:]],
}


def test_tool_calls_keep_every_digit_in_each_form(yard):
    tokenizer = write_tokenizer(yard.folder / "base")
    question, _, answer, last = WITH_TOOLS["messages"]
    function = {"name": "tide_table", "arguments": json.dumps(ARGUMENTS)}
    calls = [{"id": "x", "type": "function", "function": function}]
    others = [{"name": "tide_table", "args": ARGUMENTS}]
    shared = [
        ("human", "Q"),
        ("function_call", json.dumps(function)),
        ("observation", "6"),
        ("gpt", "A"),
    ]
    rows = [
        WITH_TOOLS,
        {"tools": TOOLS, "messages": [question, call() | {"tool_calls": others}, answer, last]},
        {
            "tools": TOOLS,
            "messages": [
                question,
                {"role": "assistant", "content": None, "tool_calls": calls},
                answer,
                last,
            ],
        },
        {
            "functions": [TIDES],
            "messages": [
                question,
                {"role": "assistant", "function_call": function},
                answer | {"role": "function", "content": 6},
                last,
            ],
        },
        {
            "tools": json.dumps([TIDES]),
            "conversations": [{"from": a, "value": b} for a, b in shared],
        },
    ]
    texts, warnings = rendered(yard, tokenizer, [(QWEN, rows), ({}, rows)])
    source = (PUBLISHED / "qwen2_5.jinja").read_text()
    theirs = tokenizer.apply_chat_template(
        WITH_TOOLS["messages"], TOOLS, chat_template=source, tokenize=False
    )
    assert [unmarked(text) for text in texts[:5]] == [theirs] * 5
    # The model's own template knows nothing of tools, so they are written into the messages.
    spelt = json.dumps({"name": "tide_table", "arguments": ARGUMENTS})
    for text in texts:
        assert ANSWER.format(f"<tool_call>\n{spelt}\n</tool_call>") in text
        assert text.count("⟦") == 2
        assert json.dumps(TOOLS[0]) in text
    assert "warning" not in warnings


def test_parquet_gives_the_calls_that_were_put_into_it(yard):
    write_model(yard.folder / "base")
    rows = [
        {"messages": [*turns("Q"), call(**given)]}
        for given in ({"depth": 48.8583701}, {"port": "Cork"})
    ]
    pq.write_table(pa.Table.from_pylist(rows), yard.folder / "rows.parquet")
    words = [*on_all_rows(yard, []), "vars.reader=parquet", "vars.data=rows.parquet"]
    shown = yard("check", SFT, "--data", *words).stdout
    assert '"arguments": {"depth": 48.8583701}}' in shown
    assert '"arguments": {"port": "Cork"}}' in shown


def test_what_does_not_reach_the_tokens_is_counted(yard):
    tokenizer = write_tokenizer(yard.folder / "base")
    question, answer = turns([*PARTS, {"type": "image_url", "image_url": {"url": "x"}}], "A")
    row = {
        "messages": [question | {"name": "Al"}, answer | {"reasoning": "Hm", "score": 2}],
        "id": 1,
    }
    thinking = {"messages": turns("Q", "<think>Hm</think>A", "R", "B")}
    groups = [
        ({}, [row, FORMS[0][0], row]),
        ({"template_file": str(PUBLISHED / "qwen3.jinja")}, [thinking]),
    ]
    groups += [({"ignore": ["id", "name", "reasoning", "score", "image_url"]}, [row])]
    _, warnings = rendered(yard, tokenizer, groups)
    lost = ["the column 'id'", "a part of the type 'image_url'"]
    for what in [*lost, *(f"a message's '{key}'" for key in ("name", "reasoning", "score"))]:
        assert f"0.jsonl:1 has {what}, which does not reach the tokens" in warnings
        assert f"2 of the rows that this process read had {what}" in warnings
    assert "1.jsonl:1 has some text in a message's 'content'" in warnings
    assert "dataset.d2" not in warnings


def test_a_special_token_in_a_message_stays_text_unless_it_is_meant(yard):
    tokenizer = write_tokenizer(yard.folder / "base")
    tokenizer.add_tokens(["<mood>"], special_tokens=True)
    rows = [{"prompt": "Q", "completion": "<mood><|im_start|>"}]
    added = {"added_tokens": ["<mood>", "<|im_start|>"]}
    tokenizer.decode = lambda ids: " ".join(tokenizer.convert_ids_to_tokens(ids))
    groups = [({}, rows), (added, rows), (added | {"special_tokens_in_text": True}, rows)]
    texts, warnings = rendered(yard, tokenizer, groups)
    starts = ["⟦< m o o d > < | i m", "⟦<mood> < | i m", "⟦<mood> <|im_start|> <|im_end|>⟧"]
    assert all(start in text for start, text in zip(starts, texts, strict=True))
    assert "0.jsonl:1 spells the special token <|im_start|>, which stays plain text" in warnings
    assert "dataset.d2" not in warnings


def test_a_corpus_may_divide_its_documents_by_a_special_token(yard):
    yard.write("tales.txt", "A mole.\n</s>\nA crab.</s>An owl.")
    words = ["vars.data=tales.txt", "vars.length=64", "run.steps=1", "model.lm.depth=1"]
    words += [
        "--unset",
        "dataset.train.split",
        "--unset",
        "dataset.val.split",
        "callback.samples.enabled=false",
    ]
    run = yard.train(
        ROOT / "pipelines/llama/small.toml", *words, "dataset.val.special_tokens_in_text=true"
    )
    assert "dataset.train: " in run.log
    assert "tales.txt:2 spells the special token </s>" in run.log
    labels = yard("predict", run.folder, "--dataset", "val", "--output", "batch.labels").stdout
    assert json.loads(labels)["batch.labels"].count(257) == 3


BAD = [
    ({"text": "Q"}, "it has no 'messages', nor 'prompt' and 'completion'"),
    ({"messages": [{"role": "narrator", "content": "Q"}]}, "message 1: its role is 'narrator'"),
    ({"messages": turns("Q", None)}, "message 2: expected an object with text"),
    (
        {"messages": turns("Q", {"a": 1})},
        "message 2: its content should be text or a list of parts",
    ),
    (
        {"messages": [*turns("Q"), call() | {"weight": 0.5}]},
        "message 2: its weight is 0.5; write 1",
    ),
    (
        {"messages": [call() | {"tool_calls": [{"name": "f", "arguments": "{"}]}]},
        "message 1: a tool call's arguments are not JSON",
    ),
    ({"messages": turns("Q", "A"), "tools": [{"description": "x"}]}, "a tool needs a 'name'"),
]


def test_check_shows_the_targets_the_lengths_and_each_bad_row(yard):
    write_model(yard.folder / "base")
    rows = [{"messages": turns("Q" * size, "A")} for size in range(1, 12)] + [row for row, _ in BAD]
    checked = yard("check", SFT, "--data", *on_all_rows(yard, rows), status=1)
    assert f"rows.jsonl:1\n{SIMPLE}" in checked.stdout
    assert checked.stdout.count("⟦A") == 3
    assert "at least 23, median 28, 90% up to 32, 99% up to 33, at most 33" in checked.stdout
    assert "22 of 308 tokens are targets" in checked.stdout
    for line, (_, message) in enumerate(BAD, 12):
        assert f"rows.jsonl:{line}: {message}" in checked.stdout
    assert "no stop token" not in checked.stderr


@pytest.mark.parametrize(("pipeline", "row"), [(SFT, FORMS[0][0]), (DPO, PAIRS[0])])
def test_check_warns_if_the_model_would_never_learn_to_stop(yard, pipeline, row):
    write_model(yard.folder / "base")
    checked = yard("check", pipeline, "--data", *on_all_rows(yard, [row]), "vars.max_length=21")
    assert "no stop token, such as <|im_end|>, is ever a target" in checked.stderr
