"""The Jinja engine and the finding of answers, beside transformers."""

# A template is easier to read on one line, and DeepSeek's tokens have full-width bars.
# ruff: noqa: E501, RUF001

import datetime
import re

import pytest

from tests.chat.rigs import (
    CHATML,
    PUBLISHED,
    SFT,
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

SYSTEM = {"role": "system", "content": "Be brief."}
PLAIN = turns('What\'s 1 < 2 & "é"?', "Yes, 蝶.", " And then?\n", "Nothing.")
TOOL_USE = [PLAIN[0], call(port='Brest\'s "é"', depth=48.8583701), result("6:10"), PLAIN[3]]
THOUGHTFUL = [PLAIN[0], PLAIN[1] | {"reasoning_content": "Hm, so."}]
ROWS = {
    "plain": {"messages": PLAIN},
    "system": {"messages": [SYSTEM, *PLAIN]},
    "tools": {"messages": TOOL_USE, "tools": TOOLS},
    "all": {"messages": [SYSTEM, *TOOL_USE, *PLAIN[:2]], "tools": TOOLS},
    "reasoning": {"messages": THOUGHTFUL},
}
NEEDS = {"plain": ["蝶"], "system": ["Be brief", "蝶"], "reasoning": ["Hm, so"]}
NEEDS["tools"] = NEEDS["all"] = ["High water at", "name.", "48.8583701", "6:10", "Nothing"]
TOKEN = r"<\|[a-zA-Z_]+\|?>|<[a-z_]+\|>|<｜[^｜]+｜>|\[/?[A-Z_]{4,}\]|<(?:start|end)_of_\w+>"


def published(yard):
    """The templates that come with TRL, and a tokenizer with the special tokens of them all."""
    sources = {file: file.read_text() for file in sorted(PUBLISHED.glob("*.jinja"))}
    special = sorted({token for text in sources.values() for token in re.findall(TOKEN, text)})
    folder = yard.folder / "base"
    return sources, write_tokenizer(folder, None, [*special, "<s>", "</s>"], bos_token="<s>")


def applied(tokenizer, source, row):
    """None where the template refuses the row."""
    try:
        return tokenizer.apply_chat_template(
            row["messages"], row.get("tools"), chat_template=source, tokenize=False
        )
    except Exception:
        return None


def test_published_templates_render_as_in_transformers(yard):
    sources, tokenizer = published(yard)
    today = datetime.date.today().isoformat()
    groups, expected = [], {}
    for file, source in sources.items():
        texts = {name: applied(tokenizer, source, row) for name, row in ROWS.items()}
        # Where a template drops a part of the row, Trainyard adds it.
        kept = [name for name in ROWS if all(part in (texts[name] or "") for part in NEEDS[name])]
        kept = [name for name in kept if "{'port'" not in texts[name]]
        expected |= {(file.stem, name): texts[name] for name in kept}
        if kept:
            options = {"template_file": str(file), "template_date": today}
            groups.append((options, [ROWS[name] for name in kept]))
    texts, _ = rendered(yard, tokenizer, groups)
    got = dict(zip(expected, texts, strict=True))
    assert [key for key in expected if unmarked(got[key]) != expected[key]] == []
    originals = [name for name, row in expected if "training" not in name and row == "tools"]
    assert len(originals) >= 25
    assert len(groups) >= 100

    # Whatever the template, each answer is learnt, and nothing that another role wrote.
    for (name, row), text in got.items():
        learnt = "".join(re.findall("⟦(.*?)⟧", text, re.DOTALL))
        answers = {"tools": ["48.8583701", "Nothing."], "reasoning": ["蝶"]}
        assert all(part in learnt for part in answers.get(row, ["蝶", "Nothing."])), (name, text)
        assert not re.search("What's|And then|6:10|Be brief|High water", learnt), (name, text)


ANSWERS = {
    "llama3_1": "\n\n⟦Yes, 蝶.<|eot_id|>⟧<|start_header_id|>user",
    "qwen2_5": "assistant\n⟦Yes, 蝶.<|im_end|>⟧\n",
    # It writes an empty thought into the last answer only.
    "qwen3": "assistant\n⟦Yes, 蝶.<|im_end|>⟧\n<|im_start|>user\n And then?\n<|im_end|>\n"
    "<|im_start|>assistant\n⟦<think>\n\n</think>\n\nNothing.<|im_end|>⟧\n",
    "mistral": "[/INST]⟦ Yes, 蝶.</s>⟧ [INST]",
    # Its prompt opens a thought that its answers lack.
    "deepseek_r1_distill": "<｜Assistant｜>⟦Yes, 蝶.<｜end▁of▁sentence｜>⟧<｜User｜>",
    "gemma3": "model\n⟦Yes, 蝶.<end_of_turn>⟧\n",
    "phi3": "<|assistant|>\n⟦Yes, 蝶.<|end|>⟧\n<|user|>",
    "smollm2_training": "assistant\n⟦Yes, 蝶.<|im_end|>\n⟧<|im_start|>user",
}
# It moves the system message to the last question.
MOVING = """{% set system = messages[0].content if messages[0].role == 'system' %}
{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}
[INST]{{ system if loop.revindex < 3 }}{{ m.content }}[/INST]{% else %}{{ m.content }}</s>{% endif %}
{% endfor %}"""


def test_an_answer_runs_from_the_prompt_to_its_stop_token(yard):
    _, tokenizer = published(yard)
    unlearnt = {"messages": [SYSTEM, PLAIN[0], PLAIN[1] | {"weight": 0}, *PLAIN[2:]]}
    files = [{"template_file": str(PUBLISHED / f"{name}.jinja")} for name in ANSWERS]
    files.append({"template_file": yard.write("moving.jinja", MOVING).name})
    texts, _ = rendered(yard, tokenizer, [(file, [ROWS["system"], unlearnt]) for file in files])
    answers = [*ANSWERS.values(), "[/INST]⟦Yes, 蝶.</s>⟧[INST]Be brief."]
    for expected, whole, weighted in zip(answers, texts[::2], texts[1::2], strict=True):
        assert expected in whole
        assert weighted == whole.replace("⟦", "", 1).replace("⟧", "", 1)


SNIPPETS = [
    "{{ 7 // -2 }} {{ -7 % 3 }} {{ 2 ** 3 ** 2 }} {{ 1 / 4 }} {{ 1e16 }} {{ 1e-5 }} {{ 3.0 * 2 }}",
    "{{ [1, 'a\\'', none, true, (1,), {'k': '\\n\\u200b'}] }} {{ 'a' ~ 1 ~ none }} {{ 'ab' * 2 }}",
    "{{ 'héllo'[1] }} {{ 'héllo'[::-1] }} {{ [1, 2, 3][-2:] }} {{ 'é蝶' | length }} {{ [][0] }}|",
    "{{ ' a  b '.split() }} {{ 'a,b,c'.rsplit(',', 1) }} {{ 'aXbX'.replace('X', '-', 1) }}",
    "{{ 'xay'.strip('xy') }} {{ '\\u3000a\\x1f' | trim }} {{ 'éa b' | title }} {{ 'aB' | capitalize }}",
    "{{ 'ab'.startswith(('x', 'a')) }} {{ 'éab'.find('b') }} {{ '{} {{{x}}}'.format(1, x=2) }}",
    "{{ {'b': [1.5, {}], 'a': 'é\\t😀'} | tojson(indent=2, sort_keys=true) }}",
    "{{ {'a': 'é😀', 1: none} | tojson(ensure_ascii=true, separators=(',', ':')) }}",
    "{{ ['b', 'A', 'a'] | sort }} {{ ['b', 'B'] | unique | list }} {{ {'b': 1, 'A': 2} | dictsort }}",
    "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='role') | join('+') }}",
    "{{ [0, 1, 2] | reject('odd') | list }} {{ 'yes' if [] | select else 'no' }} {{ [3, 1] | min }}",
    "{{ x | default('d') }} {{ '' | default('e', true) }} {{ '3.7' | int }} {{ 'a\\nb' | indent(2) }}",
    "{{ '<' + '&' | safe }} {{ 1 < 2 < 2 }} {{ 1 not in [2] }} {{ x is not defined }} {{ 0 or 'z' }}",
    "{% set a = 1 %}{% for i in range(3) %}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}",
    "{% set n = namespace(v=0) %}{% for i in range(9, 0, -2) if i != 5 %}{% if i == 7 %}{% continue %}"
    "{% elif i == 1 %}{% break %}{% endif %}{% set n.v = n.v + i %}{{ loop.revindex }}{% endfor %}{{ n.v }}",
    "{% for k, v in {'a': 1}.items() %}{{ k }}{{ v }}{% endfor %}{% for i in x %}{% else %}e{% endfor %}",
    "{% macro m(a, b=2) %}{{ a }}{{ m(a - 1, b) if a else b }}{% endmacro %}{{ m(2) }}{{ m(0, b=5) }}",
    "{% set t | upper %}a{{ 1 }}{% endset %}{{ t }}{% filter trim %} b {% endfilter %}",
    "a\n  {% if true %}\n b \n  {%- endif %}\n  {#- c #}\n  {%+ if true +%}\n{{- ' d' -}} \r\n{% endif %}",
    "{{ {'items': 1}['items'] }} {{ {}.get('a') }} {{ {}.get('a', 3) }} {{ 'a' 'b' }} {{ none.x }}|",
    "{{ strftime_now('%Y') }} {{ eos_token }} {{ tools }} {{ documents is none }}",
]


def test_the_language_behaves_as_jinja_does(yard):
    tokenizer = write_tokenizer(yard.folder / "base")
    today = datetime.date.today().isoformat()
    files = [yard.write(f"{i}.jinja", text + CHATML) for i, text in enumerate(SNIPPETS)]
    groups = [({"template_file": f.name, "template_date": today}, [ROWS["plain"]]) for f in files]
    texts, _ = rendered(yard, tokenizer, groups)
    for snippet, text in zip(SNIPPETS, texts, strict=True):
        assert unmarked(text) == applied(tokenizer, snippet + CHATML, ROWS["plain"])


@pytest.mark.parametrize(
    ("snippet", "message"),
    [
        ("\n{% include 'x' %}", "line 2: the tag {% include %} is not supported"),
        ("{{ 'a' | wordwrap }}", "the filter 'wordwrap' is not supported"),
        ("{{ [].append(1) }}", "the method 'append' is not supported"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "long"),
        ("{{ 'abcdefgh' * 999 * 9999 }}", "its text grows beyond 32 MiB"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "call each other too deeply"),
        ("{% if true %}", "expected {% endif %}, got the end"),
    ],
)
def test_a_template_that_cannot_run_is_refused_with_its_cause(yard, snippet, message):
    write_model(yard.folder / "base")
    yard.write("mine.jinja", snippet + CHATML)
    words = [*on_all_rows(yard, [ROWS["plain"]]), "transform.conversation.template_file=mine.jinja"]
    said = yard.fails("run", SFT, *words)
    assert message in said
    assert "conversation.template_file" in said


def test_an_empty_answer_is_only_its_end(yard):
    _, tokenizer = published(yard)
    ends = {"qwen3_thinking_2507": "⟦<|im_end|>⟧", "deepseek_r1_distill": "⟦<｜end▁of▁sentence｜>⟧"}
    ends["gptoss"] = "⟦<|channel|>final<|message|><|end|>⟧"
    rows = [{"messages": turns("Q", "", "R", "<think>\nHm\n</think>\n\nA")}]
    groups = [({"template_file": str(PUBLISHED / f"{name}.jinja")}, rows) for name in ends]
    texts, warnings = rendered(yard, tokenizer, groups)
    assert [end in text for end, text in zip(ends.values(), texts, strict=True)] == [True] * 3
    # Only the second of these templates drops the thought.
    assert set(re.findall(r"(\d).jsonl:1 has some text", warnings)) == {"1"}
