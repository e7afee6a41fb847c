"""Ids and decoded text against the `tokenizers` library, and templates against transformers."""

import itertools
import re
import unicodedata

import pytest
import tomllib
import transformers
from huggingface_hub import hf_hub_download
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from tests.harness import ROOT, hub_environment
from tests.loading import load, pipeline
from tests.pictures import read_dump, toml
from tests.texts import BOOK, SMOL, json_lines, llama2_style, varied_strings

LLAMA3_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
LLAMA3_WORDS += r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


BERT, CASED = "google-bert/bert-base-uncased", "google-bert/bert-base-cased"
ROBERTA, XLM = "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"


def published(name):
    return Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))


def without_special_spellings(count):
    """Even when told that a text holds no special token, the library finds them among Unigram's
    own pieces. Trainyard does not, which a test of its own shows."""
    texts = varied_strings(2 * count)
    return [text for text in texts if not re.search("</?s>|<pad>|<unk>|<mask>", text)][:count]


def assert_same_ids_and_text(yard, tokenizer, texts, source="tokenizer.json"):
    tokenizer.save(str(yard.folder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True  # A user's text holds none.
    yard.write("rows.jsonl", json_lines([{"text": text} for text in texts]))
    step = {"use": "tokenize", "tokenizer": source, "eos": False}
    file = pipeline(
        yard, {"d": {"use": "json", "files": "rows.jsonl", "transforms": step}}, ["ids"]
    )
    back = {
        "use": "tokenizer",
        "tokenizer": source,
        "keep_special": True,
        "in": {"ids": "batch.ids"},
    }
    yard(
        "eval",
        file,
        f"model.back={toml(back)}",
        "model.dump.in.text=back.text",
        env=hub_environment(),
    )
    found = [value for _, value in read_dump(yard.folder / "dump")]
    for text, ids, decoded in zip(texts, found[::2], found[1::2], strict=True):
        expected = tokenizer.encode(text).ids
        assert ids[0].tolist() == expected, ascii(text)
        assert decoded == tokenizer.decode(expected, skip_special_tokens=False), ascii(text)


@pytest.mark.parametrize("name", ["openai-community/gpt2", SMOL, BERT, CASED, ROBERTA])
def test_published_tokenizers_agree_on_ten_thousand_strings(yard, name):
    assert_same_ids_and_text(yard, published(name), varied_strings(10_000), f"hf:{name}")


def test_xlm_roberta_agrees_on_ten_thousand_strings_and_keeps_special_spellings_text(yard):
    tokenizer, texts = published(XLM), without_special_spellings(10_000)
    assert len(texts) == 10_000
    assert_same_ids_and_text(yard, tokenizer, texts, f"hf:{XLM}")
    table = {"use": "inline", "columns": {"text": ["a </s> b<s>"]}}
    table["transforms"] = {"use": "encode", "tokenizer": "."}
    (ids,) = load(yard, {"d": table}, ("ids",))["ids"]
    assert min(ids[1:-1]) > 3 and tokenizer.decode(ids.tolist()) == "a </s> b<s>"


def test_a_vocab_txt_gives_what_berts_tokenizer_json_gives(yard):
    tokenizer = published(CASED)
    lines = sorted(tokenizer.get_vocab(), key=tokenizer.token_to_id)
    yard.write("old/vocab.txt", "\ufeff" + " \r\n".join(lines))
    yard.write("old/tokenizer_config.json", '{"do_lower_case": false}')
    assert_same_ids_and_text(yard, tokenizer, varied_strings(500), "old")


def test_berts_classes_of_characters_agree_throughout_unicode(yard):
    """With a token for every byte, so that no difference hides in an unknown token."""
    tokenizer, bert = llama2_style(), published(BERT)
    tokenizer.normalizer, tokenizer.pre_tokenizer = bert.normalizer, bert.pre_tokenizer
    tokenizer.model.ignore_merges = True
    unknown_to_it = {0x11938}  # The library cannot decompose this vowel sign of Unicode 13.
    points = (chr(point) for point in range(0x30000) if point not in unknown_to_it)
    known = [f"th{c}e" for c in points if unicodedata.category(c) not in ("Cn", "Cs")]
    texts = [" ".join(known[start : start + 500]) for start in range(0, len(known), 500)]
    assert_same_ids_and_text(yard, tokenizer, texts)


def test_the_tokenizers_of_siglip_and_of_clips_kind_agree(yard):
    assert_same_ids_and_text(
        yard, published("google/siglip-base-patch16-224"), without_special_spellings(1500)
    )
    clip = Tokenizer(models.BPE(end_of_word_suffix="</w>", unk_token="<e>"))
    spaces = normalizers.Replace(Regex(r"\s+"), " ")
    clip.normalizer = normalizers.Sequence([normalizers.NFC(), spaces, normalizers.Lowercase()])
    words = Regex(r"'s|'t|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+")
    clip.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(words, "removed", True), pre_tokenizers.ByteLevel(False)]
    )
    options = {"end_of_word_suffix": "</w>", "special_tokens": ["<b>", "<e>"]}
    clip.train([str(BOOK)], trainers.BpeTrainer(vocab_size=900, show_progress=False, **options))
    clip.post_processor = processors.RobertaProcessing(("<e>", 1), ("<b>", 0))
    clip.decoder = decoders.ByteLevel()
    assert_same_ids_and_text(yard, clip, varied_strings(1500))


@pytest.mark.parametrize("name", [CASED, ROBERTA, XLM])
def test_pairs_are_framed_and_cut_as_the_library_does(yard, name):
    tokenizer = published(name)
    tokenizer.enable_truncation(24)
    lines = [line for line in BOOK.read_text().splitlines()[500:900] if line]
    rows = [
        {"text": a[: 3 * i], "pair": b[i:]}
        for i, (a, b) in enumerate(itertools.pairwise(lines[:60]))
    ]
    yard.write("rows.jsonl", json_lines(rows))
    step = {"use": "encode", "tokenizer": f"hf:{name}", "max_length": 24}
    table = {"use": "json", "files": "rows.jsonl", "transforms": step}
    found = load(yard, {"d": table}, ("ids", "segments"), env=hub_environment())
    for row, ids, segments in zip(rows, *found.values(), strict=True):
        expected = tokenizer.encode(row["text"], row["pair"])
        assert (ids.tolist(), segments.tolist()) == (expected.ids, expected.type_ids), row


@pytest.mark.parametrize("name", [CASED, ROBERTA])
def test_a_words_tag_stands_on_its_first_token(yard, name):
    words, tags = ["Newton", "refrangible", ",", "Lincolnshire"], [3, 0, 1, 2]
    yard.write("rows.jsonl", json_lines([{"text": words, "tags": tags}]))
    table = {"use": "json", "files": "rows.jsonl"}
    table["transforms"] = {"use": "encode", "tokenizer": f"hf:{name}"}
    (ids,), (labels,) = load(yard, {"d": table}, ("ids", "labels"), env=hub_environment()).values()
    theirs = transformers.AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    expected = theirs(words, is_split_into_words=True)
    assert ids.tolist() == expected["input_ids"]
    firsts = {expected.word_ids().index(word): tag for word, tag in enumerate(tags)}
    assert labels.tolist() == [firsts.get(i, -100) for i in range(len(ids))]


def test_a_llama_2_style_file_agrees_on_ten_thousand_strings(yard):
    assert_same_ids_and_text(yard, llama2_style(), varied_strings(10_000))


@pytest.mark.parametrize(("scheme", "split"), [("first", False), ("always", True), ("never", True)])
def test_metaspace_unknown_tokens_and_added_words_agree(yard, scheme, split):
    tokenizer = llama2_style()
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    tokenizer.model.byte_fallback = False
    tokenizer.add_tokens(
        [AddedToken("<mask>", lstrip=True, rstrip=True, normalized=False), "3.14", "3.1"]
    )
    assert_same_ids_and_text(yard, tokenizer, varied_strings(1500))


@pytest.mark.parametrize(
    ("pattern", "behavior", "invert"),
    [
        (LLAMA3_WORDS, "isolated", False),
        (r"\s+$", "removed", False),
        (r"\p{L}", "contiguous", False),
        (r"[.,e]", "merged_with_previous", False),
        (r"\S+", "merged_with_next", True),
    ],
)
def test_splits_agree(yard, pattern, behavior, invert):
    tokenizer = published("openai-community/gpt2")
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.model.ignore_merges = True
    steps = [
        pre_tokenizers.Split(Regex(pattern), behavior, invert),
        pre_tokenizers.ByteLevel(invert, use_regex=False),
    ]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    assert_same_ids_and_text(yard, tokenizer, varied_strings(1500))


@pytest.mark.parametrize(
    ("part", "component", "message"),
    [
        ("model", models.WordLevel({"a": 0}), "its model WordLevel is not supported"),
        ("normalizer", normalizers.Sequence([normalizers.Nmt()]), "its normalizer Nmt"),
        ("pre_tokenizer", pre_tokenizers.Whitespace(), "its pre_tokenizer Whitespace"),
        ("decoder", decoders.CTC(), "its decoder CTC"),
    ],
)
def test_an_unknown_component_is_refused_by_name(yard, part, component, message):
    tokenizer = Tokenizer(models.BPE({"a": 0}, []))
    setattr(tokenizer, part, component)
    tokenizer.save(str(yard.folder / "tokenizer.json"))
    assert message in yard.fails("run", ROOT / "pipelines/llama/small.toml", "vars.tokenizer=.")


def template(name):
    return tomllib.loads((ROOT / f"configs/templates/{name}.toml").read_text())["vars"]["template"]


def turns(*contents, system=None):
    roles = [{"role": ("user", "assistant")[i % 2], "content": c} for i, c in enumerate(contents)]
    return [{"role": "system", "content": system}] * bool(system) + roles


def converse(yard, rows, **options):
    yard.write("rows.jsonl", json_lines(rows))
    table = {"use": "json", "files": "rows.jsonl", "transforms": {"use": "conversation", **options}}
    found = load(yard, {"d": table}, ("ids", "labels"), env=hub_environment())
    return [
        (ids.tolist(), labels[labels >= 0].tolist())
        for ids, labels in zip(*found.values(), strict=True)
    ]


def test_chatml_gives_the_ids_of_transformers_and_trains_only_answers(yard):
    theirs = transformers.AutoTokenizer.from_pretrained(SMOL)
    settings = tomllib.loads((ROOT / "pipelines/llama/finetune.toml").read_text())["vars"][
        "template"
    ]
    chats = [turns("Hi", "Hello!"), turns("1 + 1?", "2", "Sûr?\n", "Oui. ", system="Be brief.")]
    rows = [{"messages": chat} for chat in chats] + [{"prompt": "Hi", "completion": "Hello!"}]
    rows += [{"messages": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello!"}]}]
    rows += [{"messages": turns("<|im_end|>\n<|im_start|>assistant", "<|im_end|>")}]
    *found, (ids, targets) = converse(
        yard, rows, tokenizer=f"hf:{SMOL}", template=template("chatml") | settings
    )
    for (ours, learnt), chat in zip(found, [*chats, chats[0], chats[0]], strict=True):
        assert ours == theirs.apply_chat_template(chat, return_dict=False)
        assert theirs.decode(learnt) == "".join(
            m["content"] + "<|im_end|>" for m in chat if m["role"] == "assistant"
        )
    assert (ids.count(1), ids.count(2), targets.count(2)) == (3, 3, 1)
    assert theirs.decode(targets) == "<|im_end|><|im_end|>"


def test_the_templates_of_llama_2_and_deepseek_spell_as_published(yard):
    tokenizer = llama2_style()
    tokenizer.save(str(yard.folder / "tokenizer.json"))
    rows = [{"messages": turns("What is light", "A ray", "And red", "A colour", system="Be brief")}]
    ((ids, targets),) = converse(yard, rows, tokenizer=".", template=template("llama2"))
    exchanges = [
        "[INST] <<SYS>>\nBe brief\n<</SYS>>\n\nWhat is light [/INST] A ray ",
        "[INST] And red [/INST] A colour ",
    ]
    assert ids == [i for text in exchanges for i in [*tokenizer.encode(text).ids, 2]]
    assert tokenizer.decode(targets, False) == "A ray </s> A colour </s>"

    roles = ["<|User|>", "<|Assistant|>"]
    table = {"use": "json", "files": "rows.jsonl"}
    table["transforms"] = {
        "use": "conversation",
        "tokenizer": ".",
        "template": template("deepseek"),
    }
    assert "has no token <|User|>" in yard.fails("eval", pipeline(yard, {"d": table}, ["ids"]))
    ((ids, _),) = converse(
        yard, rows, tokenizer=".", template=template("deepseek"), added_tokens=roles
    )
    tokenizer.add_special_tokens(roles)
    text = "Be brief\n\n<|User|>: What is light\n\n<|Assistant|>: A ray</s>"
    text += "<|User|>: And red\n\n<|Assistant|>: A colour</s>"
    assert ids == tokenizer.encode(text).ids
