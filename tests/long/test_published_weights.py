"""Each model that the table of supported models calls tried, on its real weights."""

import diffusers
import pytest
import tomllib
import torch
import transformers as hf
from diffusers.image_processor import VaeImageProcessor
from PIL import Image

from tests.harness import ROOT, hub_environment
from tests.loading import save
from tests.parity.steps import assert_close, dumped, overlay
from tests.pictures import photo
from tests.texts import json_lines

TEXTS = ["Sir Isaac Newton of Cambridge wrote “Opticks” in 1704.", "A wonderful film!"]
ELSEWHERE = {
    "google/vit-base-patch16-224",
    "timm/resnet18.a1_in1k",
}  # tests/parity/test_published.py


def tried():
    for file in sorted((ROOT / "families").glob("*.toml")):
        for name in tomllib.loads(file.read_text()).get("tried", []):
            if name not in ELSEWHERE:
                yield file.stem, name


def ours(yard, data, model, ports):
    tables = {"run": {"batch_size": 2}, "dataset.val": data, "model.net": model}
    tables["model.dump"] = {"use": "dump", "in": ports}
    log = yard("eval", overlay(yard, tables), env=hub_environment(), seconds=900).stderr
    assert "warning" not in log, log
    return dumped(yard)


def text_outputs(yard, family, name):
    yard.write("rows.jsonl", json_lines([{"text": text} for text in TEXTS]))
    is_decoder = family in ("gpt2", "llama")
    step = {"use": "tokenize", "eos": False} if is_decoder else "encode"
    data = {"use": "json", "files": "rows.jsonl", "transforms": step, "collator": "pad"}
    model = {"use": "causal_lm", "logits": True} if is_decoder else {"use": "text_encoder"}
    model |= {"weights": f"hf:{name}", "in": {"ids": "batch.ids", "mask": "batch.mask"}}
    (kind,) = hf.AutoConfig.from_pretrained(name).architectures
    has_logits = is_decoder or "Classification" in kind
    port = "logits" if has_logits else "embedding" if family == "siglip_text" else "hidden"
    found = ours(
        yard, data, model, {"out": f"net.{port}", "ids": "batch.ids", "mask": "batch.mask"}
    )
    theirs = (getattr(hf, kind) if has_logits else hf.AutoModel).from_pretrained(
        name, dtype="float32"
    )
    # SigLIP's own class would need the sentencepiece package.
    reader = hf.PreTrainedTokenizerFast if family == "siglip_text" else hf.AutoTokenizer
    tokenizer = reader.from_pretrained(name)
    for text, out, ids, real in zip(TEXTS, found["out"], found["ids"], found["mask"], strict=True):
        assert ids[real].tolist() == tokenizer(text)["input_ids"]
        row = ids[real][None]
        if family == "siglip_text":
            yield (
                out,
                theirs.text_model(
                    torch.nn.functional.pad(row, (0, 64 - row.shape[1]), value=1)
                ).pooler_output[0],
            )
        else:
            out = out.mT if "ForToken" in kind else out
            yield out[real] if out.dim() == 2 else out, theirs(row)[0][0]


def image_outputs(yard, family, name):
    paths = [save(yard, f"d/{i}.png", photo(i, (224, 224))) for i in range(2)]
    data = {"use": "image_folder", "root": "d", "labels": False, "transforms": "normalize"}
    use, port, options = {
        "resnet": ("resnet", "logits", {"classes": 1000}),
        "autoencoder_kl": ("vae", "image", {"sample": False, "reconstruct": True}),
    }.get(family, ("vit", "features", {"classes": 0}))
    model = {"use": use, "weights": f"hf:{name}", "in": {"image": "batch.image"}, **options}
    found = ours(yard, data, model, {"out": f"net.{port}", "image": "batch.image"})
    images = [Image.open(path) for path in paths]
    if use == "vae":
        pixels = VaeImageProcessor().preprocess(images)
        yield found["out"], diffusers.AutoencoderKL.from_pretrained(name)(pixels).sample
        return
    processor = hf.AutoImageProcessor.from_pretrained(name)
    pixels = processor(images, do_resize=False, return_tensors="pt")["pixel_values"]
    yield found["image"], pixels
    if use == "resnet":
        yield found["out"], hf.AutoModelForImageClassification.from_pretrained(name)(pixels).logits
    else:
        theirs = hf.AutoModel.from_pretrained(name)
        yield found["out"], getattr(theirs, "vision_model", theirs)(pixels).pooler_output


@pytest.mark.parametrize(("family", "name"), list(tried()))
@torch.no_grad()
def test_outputs_match_on_real_weights(yard, family, name):
    takes_images = family in ("autoencoder_kl", "dinov2", "resnet", "siglip_vision")
    pairs = list((image_outputs if takes_images else text_outputs)(yard, family, name))
    gap = max((a - b).abs().max() / b.abs().max() for a, b in pairs)
    print(f"\n{name}: within {gap:.1e} of the largest value")
    for a, b in pairs:
        assert_close(a, b)
